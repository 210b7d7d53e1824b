"""The program of a worker process: `python -m talkwire.runtime.worker_process WORKER FOLDER LIFELINE`."""

import logging
import os
import shutil
import sys
import threading
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.graph.config import MAIN
from talkwire.runtime import messages as m
from talkwire.runtime.child_process import GRACE_S, exit_after, open_lifeline
from talkwire.runtime.links import Network, Outboxes
from talkwire.runtime.worker import PULSE_S, Worker, freeze_heap


class _LogToMain(logging.Handler):
    """Has a socket of its own, under the handler's lock, as any thread may log."""

    def __init__(self, worker: str, network: Network) -> None:
        super().__init__()
        self._outboxes = Outboxes(f"{worker} log", False, network)

    def emit(self, record: logging.LogRecord) -> None:
        self._outboxes.post(
            MAIN, getattr(record, "relay", m.Log(record.name, record.levelno, record.getMessage()))
        )
        self._outboxes.flush()


class _WorkerProgram:
    def __init__(self, name: str, folder: Path, lifeline: Connection) -> None:
        self._name, self._folder, self._parent = name, folder, os.getppid()
        self._lifeline, self._tables = lifeline, lifeline.recv()
        self._worker: Worker | None = None
        self._closed = threading.Event()

    def run(self) -> None:
        watcher = exit_after(self._wait_for_release)
        graph = Graph(self._tables)
        network = Network.create(graph.workers, self._folder)
        threading.Thread(target=self._beat, args=(network,), daemon=True).start()
        logging.basicConfig(handlers=[_LogToMain(self._name, network)])
        for package in ("talkwire", "talkwire_nodes"):
            logging.getLogger(package).setLevel(logging.INFO)
        try:
            with closing(Worker(graph, self._name, network)) as self._worker:
                freeze_heap()
                self._worker.serve()
        except TalkwireError as error:
            logging.error("", extra={"relay": m.Failed(self._name, str(error))})
        self._closed.set()
        watcher.join()

    def _beat(self, network: Network) -> None:
        outboxes = Outboxes(f"{self._name} heartbeat", False, network)
        while True:
            outboxes.post(MAIN, m.Heartbeat(self._name))
            outboxes.flush()
            time.sleep(PULSE_S)

    def _wait_for_release(self) -> None:
        """Returns once the lifeline has closed, and the nodes have had their chance to finish."""
        self._lifeline.poll(None)
        if self._worker:
            self._worker.quit()
            self._closed.wait(GRACE_S)
        if os.getppid() != self._parent:  # it was killed, and cannot remove the sockets itself
            shutil.rmtree(self._folder, ignore_errors=True)


if __name__ == "__main__":
    lifeline = open_lifeline()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _WorkerProgram(sys.argv[1], Path(sys.argv[2]), lifeline).run()
