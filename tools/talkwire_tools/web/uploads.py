"""Takes uploaded recordings, and has them read in processes of low priority, so that no stream waits."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from multiprocessing.reduction import send_handle
from typing import IO, Any

from starlette.requests import Request

from talkwire.errors import Refused
from talkwire.runtime.child_process import ChildProcess
from talkwire_tools.web import upload_worker

_WORKERS = 2
"""So that a short recording need not wait for a long one."""
_LARGEST_AT_ONCE = 4
"""All uploads together may take the room of this many of the largest."""
_Workers = asyncio.LifoQueue[ChildProcess | None]
"""Those that are idle. None stands for one that starts when it is needed."""


class Upload:
    def __init__(self, file: IO[bytes], workers: _Workers) -> None:
        self._file, self._workers = file, workers
        self._warnings: list[str] = []

    def with_warnings(self, answer: dict[str, Any]) -> dict[str, Any]:
        return answer | {"warnings": list(dict.fromkeys(self._warnings))} if self._warnings else answer

    async def work(self, job: str, *arguments: Any) -> Any:
        """The result of that function of `upload_jobs`. Cancelling this ends the work."""
        worker = await self._workers.get()
        try:
            if worker is None or worker.process.poll() is not None:
                worker = ChildProcess(upload_worker.__name__)
            worker.lifeline.send((job, arguments))
            send_handle(worker.lifeline, self._file.fileno(), worker.process.pid)
            result, warnings, refusal = await asyncio.to_thread(worker.lifeline.recv)
        except BaseException as error:
            if worker:
                worker.process.kill()
                worker = None
            if isinstance(error, EOFError | OSError):
                raise Refused("unavailable", "the process that reads uploads died; try again") from None
            raise
        finally:
            self._workers.put_nowait(worker)
        if refusal:
            raise Refused(*refusal)
        self._warnings += warnings
        return result


class Uploads:
    def __init__(self, most_bytes: int, timeout_s: float) -> None:
        self.most_bytes, self._timeout_s = most_bytes, timeout_s
        self._held_bytes = 0
        self._idle = _Workers()
        for _ in range(_WORKERS):
            self._idle.put_nowait(None)

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[Upload]:
        """The body, in a file that has no name, so that nothing is left of it however the bridge ends."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise Refused("multipart", "send the file itself as the body, as `curl --data-binary @FILE` does")
        self._check_size(int(request.headers.get("content-length", 0)))
        size, pieces = 0, request.stream()
        try:
            with tempfile.TemporaryFile() as file:
                while piece := await self._next_piece(pieces):
                    size += len(piece)
                    self._held_bytes += len(piece)
                    self._check_size(size)
                    if self._held_bytes > _LARGEST_AT_ONCE * self.most_bytes:
                        raise Refused("capacity", "too many uploads are waiting; try again soon")
                    file.write(piece)
                file.flush()
                yield Upload(file, self._idle)
        except OSError as error:
            raise Refused("capacity", f"the upload cannot be kept: {error.strerror}") from error
        finally:
            self._held_bytes -= size

    async def _next_piece(self, pieces: AsyncIterator[bytes]) -> bytes:
        try:
            async with asyncio.timeout(self._timeout_s):
                return await anext(pieces, b"")
        except TimeoutError:
            raise Refused("timeout", f"the upload stood still for {self._timeout_s:g} s") from None

    def _check_size(self, size: int) -> None:
        if size > self.most_bytes:
            raise Refused("too_large", f"an upload may have {self.most_bytes / 1e6:g} MB; see --max-upload")

    def close(self) -> None:
        while not self._idle.empty():
            if worker := self._idle.get_nowait():
                worker.quit()
                worker.wait()
