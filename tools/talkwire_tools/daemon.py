"""The daemon, joined to the speaker store."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.server.daemon import Daemon
from talkwire.server.speaker_requests import SpeakerService
from talkwire_tools.runs import load_graph, scorer_tables
from talkwire_tools.speaker_service import StoreProcess


def new_daemon(graph: Graph) -> Daemon:
    return Daemon(graph, _speaker_service)


def _speaker_service(graph: Graph) -> SpeakerService | None:
    tables = scorer_tables(graph.tables["nodes"])
    return StoreProcess(tables[0].get("speakers")) if tables else None


def _if_free(port: int | None) -> int | str:
    with suppress(OSError):
        if port:
            socket.create_server(("127.0.0.1", port)).close()
            return port
    return "*"


@contextmanager
def local_daemon(
    speakers: str | Path | None = None, on_failure: Callable[[], None] = lambda: None, port: int | None = None
) -> Iterator[str]:
    """Runs the `server` config on a free loopback port for as long as the block lasts. Yields its address.

    `speakers` is the file of its store, and your default one unless given. It takes `port` if that is free.
    If the daemon fails, its thread calls `on_failure`, and the end of the block raises the cause.
    """
    failures: list[Exception] = []
    daemon = new_daemon(load_graph("server", speakers, bind=f"tcp://127.0.0.1:{_if_free(port)}"))

    def serve() -> None:
        try:
            daemon.serve()
        except Exception as error:
            if daemon.url.done():
                failures.append(error)
                on_failure()
            else:
                daemon.url.set_exception(TalkwireError(str(error)))

    thread = threading.Thread(target=serve, name="talkwire-daemon", daemon=True)
    thread.start()
    try:
        yield daemon.url.result()
    finally:
        daemon.stop()
        thread.join()
        if failures:
            raise TalkwireError(f"the private daemon has failed: {failures[0]}") from failures[0]
