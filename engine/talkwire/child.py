"""The program of a worker process: `python -m talkwire.child WORKER FOLDER LIFELINE`."""

import gc
import logging
import os
import pickle
import shutil
import sys
import threading
import time
from pathlib import Path

from talkwire import messages as m
from talkwire.config import MAIN
from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.links import Network, Outboxes
from talkwire.signals import ignore_stop_signals
from talkwire.worker import PULSE_S, Worker

_GRACE_S = 3.0
"""For finalising files once the lifeline has closed."""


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


class Child:
    def __init__(self, name: str, folder: Path, lifeline: int) -> None:
        self._name, self._folder, self._parent = name, folder, os.getppid()
        self._lifeline = os.fdopen(lifeline, "rb")
        self._tables = pickle.load(self._lifeline)
        self._worker: Worker | None = None
        self._closed = threading.Event()

    def run(self) -> None:
        watcher = threading.Thread(target=self._leave_when_released, daemon=True)
        watcher.start()
        graph = Graph(self._tables)
        network = Network.create(graph.workers, self._folder)
        threading.Thread(target=self._beat, args=(network,), daemon=True).start()
        logging.basicConfig(handlers=[_LogToMain(self._name, network)])
        for package in ("talkwire", "talkwire_nodes"):
            logging.getLogger(package).setLevel(logging.INFO)
        try:
            self._worker = Worker(graph, self._name, network)
            gc.collect()
            gc.freeze()  # or a full collection, through all that numba has made, would miss a deadline
            try:
                self._worker.serve()
            finally:
                self._worker.close()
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

    def _leave_when_released(self) -> None:
        self._lifeline.read()
        if self._worker:
            self._worker.quitting = True
            self._worker.bell.ring()
            self._closed.wait(_GRACE_S)
        if os.getppid() != self._parent:
            shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    ignore_stop_signals()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    Child(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])).run()
