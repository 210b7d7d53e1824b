"""One run of a graph, from the start of its sources to the last of its results."""

import functools
import logging
import shutil
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Self

from talkwire.errors import TalkwireError
from talkwire.frames import Event, Stream
from talkwire.graph import Graph
from talkwire.graph.config import MAIN
from talkwire.report import Output, ReportNode
from talkwire.runtime import messages as m
from talkwire.runtime.links import Network
from talkwire.runtime.socket_folder import create_folder
from talkwire.runtime.supervisor import Supervisor
from talkwire.runtime.worker import Worker

DRAIN_LIMIT_S = 10.0
"""How long the streams have to finish after a stop. Only a node that hangs needs more."""


class Run:
    """Runs `graph` while you iterate over `events()` or `outputs()`. Its main worker uses your thread.

    With `restart`, a worker process that dies or hangs is started again and its streams get a gap; without,
    the run fails. A worker that holds a source cannot be restarted.
    """

    def __init__(self, graph: Graph, restart: bool = False) -> None:
        self.graph, self._restart = graph, restart
        self.waiting: deque[Output] = deque()
        """What has reached `report` nodes, and has yet to be taken."""
        self.busy_s: dict[str, float] = dict.fromkeys(graph.nodes, 0.0)
        self.loads: dict[str, float] = {}
        """The share of the latest second that each worker spent in its nodes."""
        self.node_status: dict[str, dict[str, float | bool]] = {}
        """What each node's `status` gave, about a second ago at most."""
        self.supervisor = Supervisor(graph)
        self.on_stream_failed: Callable[[int, str], None] = lambda stream, reason: None
        self._unfinished = set(graph.sources)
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
            self.main.waker.wake()

    def recover(self, stream: Stream) -> None:
        """Have the encoders of a reported `stream` send a point from which it can be decoded exactly."""
        for runner in self.main.router.runners.values():
            if isinstance(runner.node, ReportNode) and stream.id in runner.origin_of:
                runner.node.ask_recovery(stream.id)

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
            start_others = functools.partial(self.supervisor.start_workers, self._network)
            self.main = Worker(self.graph, MAIN, self._network, start_others)
            self.main.on_message = self._handle
            for runner in self.main.router.runners.values():
                if isinstance(runner.node, ReportNode):
                    runner.node.outputs_waiting = self.waiting
            self.main.announce()
            while self.supervisor.not_ready and not self._stopping:
                self.turn()
        except BaseException:
            self.close()
            raise
        self._prepared = True

    def start(self) -> None:
        """Open the sources. `events` and `outputs` do this for you."""
        self.prepare()
        if self._started:
            return
        if self.supervisor.not_ready:  # it was stopped while its workers were starting
            self._unfinished.clear()
        else:
            self._started, self.supervisor.may_restart = True, self._restart
            self._tell_sources(m.Resume(list(self.graph.workers)))

    def turn(self, timeout_s: float = 1.0) -> None:
        """Do what is due on the main worker, after waiting up to `timeout_s` for something to be."""
        if self._stopping and self._started and self._drain_deadline is None:
            self._drain_deadline = time.monotonic() + DRAIN_LIMIT_S
            self._tell_sources(m.Stop())
            timeout_s = 0
        self.main.turn(timeout_s)
        self.supervisor.check_exits()
        if self._drain_deadline and time.monotonic() > self._drain_deadline:
            raise TalkwireError(f"the streams did not drain within {DRAIN_LIMIT_S:g} s of the stop")

    def close(self) -> None:
        """Stop the workers at once. Files that are being written are finalised."""
        network, self._network = self._network, None
        if network is None:
            return
        try:
            self.supervisor.dismiss_workers()
            if hasattr(self, "main"):
                self.main.close()
        finally:
            if self.supervisor.wait_for_workers(DRAIN_LIMIT_S / 2):
                network.close()
            if network.folder:
                shutil.rmtree(network.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        self.prepare()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _tell_sources(self, message: m.AnyMessage) -> None:
        for worker in {self.graph.worker_of(source) for source in self.graph.sources}:
            self.main.tell(worker, message)

    def _handle(self, message: m.AnyMessage) -> None:
        match message:
            case m.Ready(worker, graph_checksum):
                self.supervisor.on_ready(worker, graph_checksum)
                if self._started:
                    if not self._restart:
                        raise TalkwireError(f"worker '{worker}' lost its state")
                    self._tell_sources(m.Resume([worker]))
            case m.Pulse(worker, busy_s, status):
                self.loads[worker] = sum(spent - self.busy_s[node] for node, spent in busy_s.items())
                self.busy_s |= busy_s
                self.node_status |= status
                self.supervisor.on_pulse(worker)
            case m.Heartbeat(worker):
                self.supervisor.on_heartbeat(worker)
            case m.Finished(source):
                self._unfinished.discard(source)
            case m.Log(logger, level, text):
                logging.getLogger(logger).log(level, "%s", text)
            case m.Failed(worker, reason, None):
                self.supervisor.on_lost(worker, reason)
            case m.Failed(_, reason, int(stream)):
                self.on_stream_failed(stream, reason)
