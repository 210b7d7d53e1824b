"""One run of a graph: starts its workers, watches them, and yields its results."""

import logging
import secrets
import shutil
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Self

from talkwire import messages as m
from talkwire.config import MAIN
from talkwire.errors import TalkwireError
from talkwire.frames import Event, Stream
from talkwire.graph import Graph
from talkwire.launch import WorkerProcess, WorkerThread
from talkwire.links import Network
from talkwire.report import Output, ReportNode
from talkwire.socket_folder import create_folder
from talkwire.watchdog import Watchdog
from talkwire.worker import PULSE_S, SILENCE_LIMIT_S, Worker, checksum

log = logging.getLogger(__name__)
DRAIN_LIMIT_S = 10.0
_MAX_RESTARTS_A_MINUTE = 5
_STARTING_LIMIT_S = 60.0
"""The silence allowed to a process until its nodes are built, since loading a library can hold it up."""
_STALLED_S = 3 * PULSE_S


class Run:
    """Iterate over `events()` or `outputs()`. The graph's main worker runs on the thread that does.

    With `restart`, a worker process that dies or hangs is started again and its streams get a gap; without,
    the run fails. A worker that holds a source cannot be restarted.
    """

    def __init__(self, graph: Graph, restart: bool = False) -> None:
        self.graph, self._restart = graph, restart
        self.waiting: deque[Output] = deque()
        self.busy_s: dict[str, float] = dict.fromkeys(graph.nodes, 0.0)
        self.loads: dict[str, float] = {}
        """The share of the latest second that each worker spent in its nodes."""
        self.restarts = 0
        self.on_stream_failed: Callable[[int, str], None] = lambda stream, reason: None
        self._id = secrets.token_hex(8)
        self._children: dict[str, WorkerThread | WorkerProcess] = {}
        self._not_ready = set(graph.workers)
        self._unfinished = set(graph.sources)
        self._watchdog = Watchdog()
        self._restarted_at: deque[float] = deque(maxlen=_MAX_RESTARTS_A_MINUTE)
        self._drain_deadline: float | None = None
        self._network: Network | None = None
        self._prepared = self._started = self._stopping = False

    @property
    def finished(self) -> bool:
        return not self._unfinished

    @property
    def stalled_s(self) -> dict[str, float]:
        """The workers that have missed several pulses, and for how long each has been silent."""
        return {name: silent_s for name, silent_s in self._watchdog.silent_s.items() if silent_s > _STALLED_S}

    def events(self) -> Iterator[Event]:
        """The events that reach `report` nodes. If the graph has several sources, each names its `stream`."""
        for stream, port, block in self.outputs():
            if port == "events":
                named = len(self.graph.sources) > 1
                yield from ({**event, "stream": stream.name} if named else event for event in block.data)

    def outputs(self) -> Generator[Output, None, None]:
        """Every block that reaches a `report` node, until all sources have ended."""
        with self:
            self.start()
            while self.waiting or not self.finished:
                if self.waiting:
                    yield self.waiting.popleft()
                else:
                    self.turn()

    def stop(self) -> None:
        """End the sources' streams; the run ends once they have drained. Safe in any thread or handler."""
        self._stopping = True
        if hasattr(self, "main"):
            self.main.bell.ring()

    def recover(self, stream: Stream) -> None:
        """Have the encoders of a reported stream send a point from which it can be decoded exactly."""
        for host in self.main.hosts.values():
            if isinstance(host.node, ReportNode) and stream.id in host.origin_of:
                host.node.ask_recovery(stream.id)

    def prepare(self) -> None:
        """Start the workers and wait until their nodes are built. No source is opened yet."""
        if self._prepared:
            return
        self.graph.check_nodes()
        workers = self.graph.workers
        has_processes = any(worker.kind == "process" for worker in workers.values())
        folder = create_folder() if has_processes else None
        try:
            self._network = Network.create(workers, folder)
            self.main = Worker(self.graph, MAIN, self._network, self._spawn_all)
            self.main.on_message = self._handle
            for host in self.main.hosts.values():
                if isinstance(host.node, ReportNode):
                    host.node.outputs_waiting = self.waiting
            self.main.announce()
            while self._not_ready and not self._stopping:
                self.turn()
        except BaseException:
            self.close()
            raise
        self._prepared = True

    def start(self) -> None:
        self.prepare()
        if self._started:
            return
        if self._not_ready:  # it was stopped while its workers were starting
            self._unfinished.clear()
        else:
            self._started = True
            self._tell_sources(m.Resume(list(self.graph.workers)))

    def turn(self, timeout_s: float = 1.0) -> None:
        if self._stopping and self._started and self._drain_deadline is None:
            self._drain_deadline = time.monotonic() + DRAIN_LIMIT_S
            self._tell_sources(m.Stop())
            timeout_s = 0
        self.main.turn(timeout_s)
        for name, child in self._children.items():
            if child.reason:
                self._lost(name, child.reason)
        if self._drain_deadline and time.monotonic() > self._drain_deadline:
            raise TalkwireError(f"the streams did not drain within {DRAIN_LIMIT_S:g} s of the stop")

    def close(self) -> None:
        network, self._network = self._network, None
        if network is None:
            return
        for child in self._children.values():
            child.quit()
        try:
            if hasattr(self, "main"):
                for name in self._joined_externals():
                    self.main.tell(name, m.Quit())
                self.main.close()
        finally:
            all_ended = all([child.wait(DRAIN_LIMIT_S / 2) for child in self._children.values()])  # noqa: C419
            if all_ended:
                network.context.term()
            if network.folder:
                shutil.rmtree(network.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        self.prepare()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spawn_all(self, main: Worker) -> None:
        for name, worker in self.graph.workers.items():
            if worker.kind == "external":
                log.info("waiting for worker '%s' at %s", name, worker.address)
            elif name != MAIN:
                self._spawn(name, main)

    def _spawn(self, name: str, main: Worker) -> None:
        assert self._network
        kind = WorkerProcess if self.graph.workers[name].kind == "process" else WorkerThread
        self._children[name] = kind(self.graph, name, self._network, main)
        self._not_ready.add(name)
        if kind is WorkerProcess:
            self._watchdog.expect(name, _STARTING_LIMIT_S)

    def _tell_sources(self, message: m.AnyMessage) -> None:
        for worker in {self.graph.worker_of(source) for source in self.graph.sources}:
            self.main.tell(worker, message)

    def _handle(self, message: m.AnyMessage) -> None:
        match message:
            case m.Ready(worker, graph_checksum):
                if graph_checksum != checksum(self.graph):
                    raise TalkwireError(f"worker '{worker}' has another graph; give it the same config")
                self._not_ready.discard(worker)
                if self.graph.workers[worker].kind == "process":
                    self._watchdog.expect(worker, SILENCE_LIMIT_S)
                if self._started:
                    self._check_restartable(worker, f"worker '{worker}' lost its state", counts=False)
                    self._tell_sources(m.Resume([worker]))
            case m.Pulse(worker, busy_s):
                self.loads[worker] = sum(spent - self.busy_s[node] for node, spent in busy_s.items())
                self.busy_s |= busy_s
                self._note_pulse(worker)
            case m.Heartbeat(worker) if worker in self._not_ready:
                self._watchdog.expect(worker, _STARTING_LIMIT_S)
            case m.Heartbeat(worker) if not self.graph.serves_clients:
                self._watchdog.expect(worker, SILENCE_LIMIT_S)
            case m.Finished(source):
                self._unfinished.discard(source)
            case m.Log(logger, level, text):
                logging.getLogger(logger).log(level, "%s", text)
            case m.Failed(worker, reason, None):
                self._lost(worker, reason)
            case m.Failed(_, reason, int(stream)):
                self.on_stream_failed(stream, reason)

    def _note_pulse(self, worker: str) -> None:
        """A node that blocks stops its worker's pulse. That is a hang in a daemon, where others wait for it.

        Elsewhere a node may well wait, for a loudspeaker or a pipe, and only a process's heartbeat counts.
        """
        if worker == MAIN:
            self._check_on_workers()
        elif worker in self._not_ready and worker in self._children:
            pass  # the last word of the process that this one replaces
        elif self.graph.serves_clients or self.graph.workers[worker].kind == "external":
            self._watchdog.expect(worker, SILENCE_LIMIT_S)

    def _check_on_workers(self) -> None:
        for name in self._joined_externals():
            self.main.tell(name, m.Alive(self._id))
        for name, limit_s in self._watchdog.overdue().items():
            if isinstance(child := self._children.get(name), WorkerProcess):
                child.process.kill()
            self._lost(name, f"worker '{name}' has been silent for {limit_s:g} s")

    def _joined_externals(self) -> list[str]:
        return [name for name in self._watchdog.silent_s if self.graph.workers[name].kind == "external"]

    def _check_restartable(self, worker: str, reason: str, counts: bool = True) -> None:
        holds_source = worker in map(self.graph.worker_of, self.graph.sources)
        in_process = self.graph.workers[worker].kind == "thread"
        if not (self._restart and self._started) or (counts and (holds_source or in_process)):
            raise TalkwireError(reason)
        recent = [then for then in self._restarted_at if time.monotonic() - then < 60]
        if counts and len(recent) == _MAX_RESTARTS_A_MINUTE:
            raise TalkwireError(f"{reason}; giving up after {len(recent)} restarts in a minute")

    def _lost(self, worker: str, reason: str) -> None:
        self._check_restartable(worker, reason)
        self._restarted_at.append(time.monotonic())
        self.restarts += 1
        self.main.links.forget(worker)
        if child := self._children.get(worker):
            log.warning("%s; starting it again", reason)
            child.quit()
            child.wait(1.0)
            self._spawn(worker, self.main)
        else:
            log.warning("%s; waiting for it to come back", reason)
