"""A worker on a thread, in a child process, or started by hand on another machine."""

import os
import pickle
import signal
import subprocess
import sys
import threading

from talkwire import messages as m
from talkwire.config import MAIN
from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.links import Network
from talkwire.signals import stop_signals_blocked
from talkwire.watchdog import Watchdog
from talkwire.worker import SILENCE_LIMIT_S, Worker


class WorkerThread:
    def __init__(self, graph: Graph, name: str, network: Network, main: Worker) -> None:
        self.reason: str | None = None
        """Why it ended, once it has."""
        self._worker: Worker | None = None
        self._cancelled = False
        self._thread = threading.Thread(
            target=self._work, args=(graph, name, network, main), name=f"talkwire-{name}", daemon=True
        )
        self._thread.start()

    def _work(self, graph: Graph, name: str, network: Network, main: Worker) -> None:
        try:
            worker = self._worker = Worker(graph, name, network)
            try:
                worker.quitting = self._cancelled
                worker.serve()
            finally:
                worker.close()
        except Exception as error:
            self.reason = str(error) if isinstance(error, TalkwireError) else f"worker '{name}': {error!r}"
        main.bell.ring()

    def quit(self) -> None:
        self._cancelled = True
        if self._worker:
            self._worker.quitting = True
            self._worker.bell.ring()

    def wait(self, timeout_s: float) -> bool:
        self._thread.join(timeout_s)
        return not self._thread.is_alive()


class WorkerProcess:
    """The child holds the reading end of a pipe from its parent, and leaves when that closes."""

    def __init__(self, graph: Graph, name: str, network: Network, main: Worker) -> None:
        lifeline, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb", buffering=0)
        self._name = name
        command = [sys.executable, "-P", "-m", "talkwire.child", name, str(network.folder), str(lifeline)]
        search_path = os.pathsep.join(filter(None, sys.path))
        with stop_signals_blocked():
            self.process = subprocess.Popen(
                command, pass_fds=[lifeline], env=os.environ | {"PYTHONPATH": search_path}
            )
        os.close(lifeline)
        self._lifeline.write(pickle.dumps(dict(graph.tables)))  # JSON cannot hold every file name
        threading.Thread(target=self._ring_at_exit, args=(main,), daemon=True).start()

    def _ring_at_exit(self, main: Worker) -> None:
        self.process.wait()
        main.bell.ring()

    @property
    def reason(self) -> str | None:
        status = self.process.returncode
        if status is None:
            return None
        how = (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        return f"worker '{self._name}' {how}"

    def quit(self) -> None:
        self._lifeline.close()

    def wait(self, timeout_s: float) -> bool:
        try:
            self.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        return True


def serve_external(graph: Graph, name: str) -> None:
    """Run one of the graph's external workers, until the run that it joins has ended."""
    if name not in graph.workers or graph.workers[name].kind != "external":
        raise TalkwireError(f"the config has no external worker '{name}'")
    graph.check_nodes(name)
    network = Network.create(graph.workers, None)
    run, watchdog = None, Watchdog()

    def note_main(message: m.AnyMessage) -> None:
        nonlocal run
        if isinstance(message, m.Alive):
            if run not in (None, message.run):
                raise TalkwireError("the main worker began another run; start this worker again")
            run = message.run
            watchdog.expect(MAIN, SILENCE_LIMIT_S)

    try:
        worker = Worker(graph, name, network)
        worker.on_message = note_main
        try:
            worker.announce()
            while not worker.quitting:
                worker.turn()
                if watchdog.overdue():
                    raise TalkwireError(f"the main worker has been silent for {SILENCE_LIMIT_S:g} s")
        except TalkwireError as error:
            worker.tell(MAIN, m.Failed(name, str(error)))
            raise
        finally:
            worker.close()
    finally:
        network.context.term()
