"""Starts a run's workers, listens for their signs of life, and starts again those that die or hang."""

import logging
import secrets
import time
from collections import deque

from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.graph.config import MAIN
from talkwire.runtime import messages as m
from talkwire.runtime.launch import WorkerProcess, WorkerThread
from talkwire.runtime.links import Network
from talkwire.runtime.watchdog import Watchdog
from talkwire.runtime.worker import PULSE_S, SILENCE_LIMIT_S, Worker, checksum

log = logging.getLogger(__name__)
_MAX_RESTARTS_A_MINUTE = 5
"""A worker that dies more often has a fault that starting it again will not mend."""
_STARTING_LIMIT_S = 60.0
"""The silence allowed to a process until its nodes are built, since loading a library can hold it up."""
_STALLED_S = 3 * PULSE_S
"""One late pulse is no news."""


class Supervisor:
    """It runs on main's thread, and raises TalkwireError for a loss that the run cannot survive."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._run_id = graph, secrets.token_hex(8)
        self.may_restart = False
        self.not_ready = set(graph.workers)
        self.restarts = 0
        self._children: dict[str, WorkerThread | WorkerProcess] = {}
        self._watchdog = Watchdog()
        self._restarted_at: deque[float] = deque(maxlen=_MAX_RESTARTS_A_MINUTE)

    @property
    def stalled_s(self) -> dict[str, float]:
        """The workers that have missed several pulses, and for how long each has been silent."""
        return {name: silent_s for name, silent_s in self._watchdog.silent_s.items() if silent_s > _STALLED_S}

    def start_workers(self, network: Network, main: Worker) -> None:
        self._network, self._main = network, main
        for name, worker in self._graph.workers.items():
            if worker.kind == "external":
                log.info("waiting for worker '%s' at %s", name, worker.address)
            elif name != MAIN:
                self._spawn(name)

    def dismiss_workers(self) -> None:
        for child in self._children.values():
            child.quit()
        for name in self._joined_externals():
            self._main.tell(name, m.Quit())

    def wait_for_workers(self, timeout_s: float) -> bool:
        """False if a thread is still running after this long."""
        return all([child.wait(timeout_s) for child in self._children.values()])  # noqa: C419

    def check_exits(self) -> None:
        for name, child in self._children.items():
            if child.reason:
                self.on_lost(name, child.reason)

    def on_ready(self, worker: str, graph_checksum: int) -> None:
        if graph_checksum != checksum(self._graph):
            raise TalkwireError(f"worker '{worker}' has another graph; give it the same config")
        self.not_ready.discard(worker)
        if self._kind(worker) == "process":
            self._watchdog.expect(worker, SILENCE_LIMIT_S)

    def on_heartbeat(self, worker: str) -> None:
        if worker in self.not_ready:
            self._watchdog.expect(worker, _STARTING_LIMIT_S)
        elif not self._graph.serves_clients:
            self._watchdog.expect(worker, SILENCE_LIMIT_S)

    def on_pulse(self, worker: str) -> None:
        """A node that blocks stops its worker's pulse. That is a hang in a daemon, where others wait for it.

        Elsewhere a node may well wait, for a loudspeaker or a pipe, and only a process's heartbeat counts.
        """
        if worker == MAIN:
            self._check_silences()
        elif worker in self.not_ready and worker in self._children:
            pass  # the last word of the process that this one replaces
        elif self._graph.serves_clients or self._kind(worker) == "external":
            self._watchdog.expect(worker, SILENCE_LIMIT_S)

    def on_lost(self, worker: str, reason: str) -> None:
        holds_source = worker in map(self._graph.worker_of, self._graph.sources)
        if not self.may_restart or holds_source or self._kind(worker) == "thread":
            raise TalkwireError(reason)
        if sum(time.monotonic() - then < 60 for then in self._restarted_at) == _MAX_RESTARTS_A_MINUTE:
            raise TalkwireError(f"{reason}; giving up after {_MAX_RESTARTS_A_MINUTE} restarts in a minute")
        self._restarted_at.append(time.monotonic())
        self.restarts += 1
        self._main.links.forget(worker)
        if child := self._children.get(worker):
            log.warning("%s; starting it again", reason)
            child.quit()
            child.wait(1.0)
            self._spawn(worker)
        else:
            log.warning("%s; waiting for it to come back", reason)

    def _kind(self, worker: str) -> str:
        return self._graph.workers[worker].kind

    def _spawn(self, name: str) -> None:
        launch = WorkerProcess if self._kind(name) == "process" else WorkerThread
        self._children[name] = launch(self._graph, name, self._network, self._main.waker.wake)
        self.not_ready.add(name)
        if launch is WorkerProcess:
            self._watchdog.expect(name, _STARTING_LIMIT_S)

    def _check_silences(self) -> None:
        for name in self._joined_externals():
            self._main.tell(name, m.Alive(self._run_id))
        for name, limit_s in self._watchdog.overdue().items():
            if isinstance(child := self._children.get(name), WorkerProcess):
                child.process.kill()
            self.on_lost(name, f"worker '{name}' has been silent for {limit_s:g} s")

    def _joined_externals(self) -> list[str]:
        return [name for name in self._watchdog.silent_s if self._kind(name) == "external"]
