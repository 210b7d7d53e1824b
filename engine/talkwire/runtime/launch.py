"""A worker on a thread, in a child process, or started by hand on another machine."""

import signal
import threading
from collections.abc import Callable
from contextlib import closing

from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.graph.config import MAIN
from talkwire.runtime import messages as m
from talkwire.runtime.child_process import ChildProcess
from talkwire.runtime.links import Network
from talkwire.runtime.watchdog import Watchdog
from talkwire.runtime.worker import SILENCE_LIMIT_S, Worker


class WorkerThread:
    def __init__(self, graph: Graph, name: str, network: Network, on_exit: Callable[[], None]) -> None:
        self.reason: str | None = None
        """Why it ended, once it has."""
        self._worker: Worker | None = None
        self._cancelled = False
        self._thread = threading.Thread(
            target=self._work, args=(graph, name, network, on_exit), name=f"talkwire-{name}", daemon=True
        )
        self._thread.start()

    def _work(self, graph: Graph, name: str, network: Network, on_exit: Callable[[], None]) -> None:
        try:
            with closing(Worker(graph, name, network)) as self._worker:
                if not self._cancelled:
                    self._worker.serve()
        except Exception as error:
            self.reason = str(error) if isinstance(error, TalkwireError) else f"worker '{name}': {error!r}"
        on_exit()

    def quit(self) -> None:
        self._cancelled = True
        if self._worker:
            self._worker.quit()

    def wait(self, timeout_s: float) -> bool:
        self._thread.join(timeout_s)
        return not self._thread.is_alive()


class WorkerProcess(ChildProcess):
    def __init__(self, graph: Graph, name: str, network: Network, on_exit: Callable[[], None]) -> None:
        super().__init__("talkwire.runtime.worker_process", name, str(network.folder))
        self._name = name
        self.lifeline.send(dict(graph.tables))
        threading.Thread(target=self._report_exit, args=(on_exit,), daemon=True).start()

    def _report_exit(self, on_exit: Callable[[], None]) -> None:
        self.process.wait()
        on_exit()

    @property
    def reason(self) -> str | None:
        status = self.process.returncode
        if status is None:
            return None
        how = (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        return f"worker '{self._name}' {how}"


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

    with closing(network), closing(Worker(graph, name, network)) as worker:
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
