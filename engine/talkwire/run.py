"""One run of a graph: starts its workers, watches them, and yields its results."""

import logging
import secrets
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Self

from talkwire import messages as m
from talkwire.config import MAIN
from talkwire.errors import TalkwireError
from talkwire.frames import Event, Stream
from talkwire.graph import Graph
from talkwire.launch import WorkerProcess, WorkerThread
from talkwire.links import Network
from talkwire.report import Output, ReportNode
from talkwire.worker import SILENCE_LIMIT_S, Worker, checksum

log = logging.getLogger(__name__)
DRAIN_LIMIT_S = 10.0
_MAX_RESTARTS_A_MINUTE = 5


class Run:
    """Iterate over `events()` or `outputs()`. The graph's main worker runs on the thread that does.

    With `restart`, a worker process that dies is started again and its streams get a gap; without, the run
    fails. A worker that holds a source cannot be restarted.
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
        self._heard_at: dict[str, float] = {}
        self._restarted_at: deque[float] = deque(maxlen=_MAX_RESTARTS_A_MINUTE)
        self._drain_deadline: float | None = None
        self._network: Network | None = None
        self._prepared = self._started = self._stopping = False

    @property
    def finished(self) -> bool:
        return not self._unfinished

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
        workers = self.graph.workers
        has_processes = any(worker.kind == "process" for worker in workers.values())
        folder = Path(tempfile.mkdtemp(prefix="talkwire-")) if has_processes else None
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
        if self._not_ready:
            self._unfinished.clear()
        elif not self._started:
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
                for name in self._heard_at:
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

    def _tell_sources(self, message: m.AnyMessage) -> None:
        for worker in {self.graph.worker_of(source) for source in self.graph.sources}:
            self.main.tell(worker, message)

    def _handle(self, message: m.AnyMessage) -> None:
        match message:
            case m.Ready(worker, graph_checksum):
                if graph_checksum != checksum(self.graph):
                    raise TalkwireError(f"worker '{worker}' has another graph; give it the same config")
                self._not_ready.discard(worker)
                if self._started:
                    self._check_restartable(worker, f"worker '{worker}' lost its state", counts=False)
                    self._tell_sources(m.Resume([worker]))
            case m.Pulse(worker, busy_s):
                self.loads[worker] = sum(spent - self.busy_s[node] for node, spent in busy_s.items())
                self.busy_s |= busy_s
                self._note_pulse(worker)
            case m.Finished(source):
                self._unfinished.discard(source)
            case m.Log(logger, level, text):
                logging.getLogger(logger).log(level, "%s", text)
            case m.Failed(worker, reason, None):
                self._lost(worker, reason)
            case m.Failed(_, reason, int(stream)):
                self.on_stream_failed(stream, reason)

    def _note_pulse(self, worker: str) -> None:
        if self.graph.workers[worker].kind == "external":
            self._heard_at[worker] = time.monotonic()
        elif worker == MAIN:
            for name, heard_at in list(self._heard_at.items()):
                self.main.tell(name, m.Alive(self._id))
                if time.monotonic() - heard_at > SILENCE_LIMIT_S:
                    del self._heard_at[name]
                    self._lost(name, f"worker '{name}' has been silent for {SILENCE_LIMIT_S:g} s")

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
