"""The process that works on uploads. It is sent a job's name and the open file, and knows no other path."""

import logging
import os
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from talkwire.errors import TalkwireError
from talkwire.runtime.child_process import open_lifeline


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.said: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.said.append(record.getMessage())


def _work_on_next(lifeline: Connection, warnings: _Warnings) -> None:
    """Answers with the job's result, its warnings, and the code and message of a refusal or None."""
    from talkwire_tools.web import upload_jobs

    job, arguments = lifeline.recv()
    descriptor = recv_handle(lifeline)
    path, result, refusal = f"/dev/fd/{descriptor}", None, None
    warnings.said.clear()
    try:
        result = getattr(upload_jobs, job)(path, *arguments)
    except TalkwireError as error:
        refusal = getattr(error, "code", "audio"), str(error).replace(path, "the upload")
    finally:
        os.close(descriptor)
    lifeline.send((result, [text.replace(path, "the upload") for text in warnings.said], refusal))


if __name__ == "__main__":
    lifeline = open_lifeline()
    os.nice(19)
    logging.getLogger().addHandler(warnings := _Warnings())
    try:
        while True:
            _work_on_next(lifeline, warnings)
    except (EOFError, ConnectionError):  # the lifeline has closed
        os._exit(0)
