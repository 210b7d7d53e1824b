"""A bridge's private daemon. It has its own process, as two busy loops would wait for each other's GIL."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from talkwire.errors import TalkwireError
from talkwire.runtime.child_process import ChildProcess, open_lifeline

_DRAIN_S = 30


@contextmanager
def private_daemon(speakers: Path | None, on_failure: Callable[[], None], port: int | None) -> Iterator[str]:
    """As `local_daemon`. The child sends its log, its address, and at last None or its failure."""
    child, url, ended = ChildProcess(__name__), Future[str](), Future[None]()

    def follow() -> None:
        try:
            while isinstance(message := child.lifeline.recv(), str | logging.LogRecord):
                if isinstance(message, str):
                    url.set_result(message)
                else:
                    logging.getLogger(message.name).handle(message)
        except (EOFError, OSError):
            message = TalkwireError("the private daemon has failed: its process died")
        if message is None:
            ended.set_result(None)
        else:
            (ended if url.done() else url).set_exception(message)
            on_failure()

    child.lifeline.send((speakers, port))
    (follower := threading.Thread(target=follow, name="talkwire-private-daemon", daemon=True)).start()
    try:
        yield url.result()
    finally:
        with suppress(OSError):
            child.lifeline.send(None)
        child.wait(_DRAIN_S if url.done() else 0)
        follower.join()
        child.quit()
    ended.result()


def _serve(lifeline: Connection, messages: "SimpleQueue[Any]") -> None:
    from talkwire_tools.daemon import local_daemon

    (speakers, port), stop = lifeline.recv(), threading.Event()

    def await_stop() -> None:
        lifeline.poll(None)  # also if the bridge has died
        stop.set()

    threading.Thread(target=await_stop, daemon=True).start()
    try:
        with local_daemon(speakers, stop.set, port) as url:
            messages.put(url)
            stop.wait()
    except Exception as error:
        messages.put(TalkwireError(str(error)))
    else:
        messages.put(None)


if __name__ == "__main__":
    lifeline, messages = open_lifeline(), SimpleQueue[Any]()
    for package in ("talkwire", "talkwire_nodes", "talkwire_tools"):
        logging.getLogger(package).addHandler(QueueHandler(messages))
        logging.getLogger(package).setLevel(logging.INFO)
    threading.Thread(target=_serve, args=(lifeline, messages)).start()
    with suppress(OSError):
        while True:
            lifeline.send(message := messages.get())
            if not isinstance(message, str | logging.LogRecord):
                break
