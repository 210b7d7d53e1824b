"""The loop of one thread of a graph: it waits for messages and sources, and has its nodes run."""

import gc
import logging
import math
import time
import zlib
from collections.abc import Callable
from typing import Any

import msgspec
import zmq

from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.graph.config import MAIN
from talkwire.node import Source
from talkwire.protocol.sockets import Waker
from talkwire.runtime import messages as m
from talkwire.runtime.flow_control import FlowControl, StreamIds
from talkwire.runtime.links import Links, Network
from talkwire.runtime.router import Router
from talkwire.runtime.source_reader import SourceReader

log = logging.getLogger(__name__)
PULSE_S = 1.0
SILENCE_LIMIT_S = 10.0
"""After this much silence, main takes a worker for dead, and an external worker does the same for main."""

_YOUNG_OBJECTS = 20_000
"""More than a large batch makes and frees again, so that batches set off no collections."""


def checksum(graph: Graph) -> int:
    """Shows whether a worker that was started by hand was given the same graph."""
    placement = {name: graph.worker_of(name) for name in graph.nodes}
    return zlib.crc32(msgspec.json.encode([placement, graph.edges, list(graph.workers)]))


def freeze_heap() -> None:
    """Once the nodes are built. A full collection, through all that numba has made, would miss a deadline."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)


class Worker:
    """Builds its nodes at once. `turn` then does whatever is due, and `serve` turns until told to quit.

    `on_bound` is called once other workers can reach this one, and before the slow work of building nodes.
    """

    def __init__(
        self, graph: Graph, name: str, network: Network, on_bound: Callable[["Worker"], None] | None = None
    ) -> None:
        self.graph, self.name = graph, name
        self.router = Router(graph, name, self.tell)
        self.flow_controls: dict[int, FlowControl] = {}
        self._readers: list[SourceReader] = []
        self.on_message: Callable[[m.AnyMessage], None] = lambda message: None
        """Takes the messages that are not the worker's own business."""
        self.quitting = False
        self._next_pulse = 0.0
        self._poller = zmq.Poller()
        self._watched: dict[Any, Callable[[], float | None]] = {}
        self._resting: dict[Any, float] = {}
        """What is watched but not polled, and until when."""
        self.links, self.waker = Links(name, network), Waker()
        self.watch(self.links.inbox, self._receive)
        self.watch(self.waker.fileno(), self.waker.clear)
        try:
            if on_bound:
                on_bound(self)
            self._build_sources()
            self.router.build_nodes()
        except BaseException:
            self.close()
            raise

    def watch(self, readable: Any, on_readable: Callable[[], float | None]) -> None:
        """Have `turn` call `on_readable` whenever this socket or descriptor has something to read.

        It may return a time of the monotonic clock, and is then not called again before that.
        """
        self._poller.register(readable, zmq.POLLIN)
        self._watched[readable] = on_readable

    def unwatch(self, readable: Any) -> None:
        self._poller.modify(readable, 0)
        self._resting.pop(readable, None)
        del self._watched[readable]

    def announce(self) -> None:
        """Tell main that this worker is ready, and knows nothing of what was sent to it before."""
        self.router.hold_ticks()
        self.tell(MAIN, m.Ready(self.name, checksum(self.graph)))

    def serve(self) -> None:
        self.announce()
        while not self.quitting:
            self.turn()

    def quit(self) -> None:
        """Make `serve` return. Safe in any thread."""
        self.quitting = True
        self.waker.wake()

    def turn(self, timeout_s: float = 1.0) -> None:
        """Wait up to `timeout_s` for something to do, and do all that is due."""
        self.links.flush()
        wait_s = min(timeout_s, min([self._next_pulse, *self._resting.values()]) - time.monotonic())
        ready = [readable for readable, _ in self._poller.poll(max(0, math.ceil(wait_s * 1000)))]
        if self._resting:
            ready += self._end_rests()
        for readable in ready:
            if (until := self._watched[readable]()) and until > time.monotonic():
                self._poller.unregister(readable)
                self._resting[readable] = until
        self._step_readers()
        if time.monotonic() >= self._next_pulse:
            self._pulse()
        self.settle()

    def settle(self) -> None:
        """Run the nodes until nothing waits for any of them here."""
        self.links.flush()
        self.router.run_nodes()
        self.links.flush()

    def close(self) -> None:
        parts: list[Any] = [*self._readers, *self.router.runners.values(), self.links, self.waker]
        for part in parts:
            part.close()

    def tell(self, worker: str, message: m.AnyMessage) -> None:
        if worker == self.name:
            self._handle(message)
        else:
            self.links.post(worker, message)

    def _end_rests(self) -> list[Any]:
        rested = [readable for readable, until in self._resting.items() if until <= time.monotonic()]
        for readable in rested:
            del self._resting[readable]
            self._poller.register(readable, zmq.POLLIN)
        return rested

    def _build_sources(self) -> None:
        graph = self.graph
        for index, name in enumerate(graph.sources):
            if graph.worker_of(name) != self.name:
                continue
            ids, spec = StreamIds(index, len(graph.sources)), graph.nodes[name]
            for origin, port in enumerate(graph.origins):
                if port.node == name:
                    self.flow_controls[origin] = FlowControl(graph, origin, ids, self.router.sender(port))
                    if issubclass(spec.type, Source):
                        self._readers.append(SourceReader(spec, self.flow_controls[origin], self.waker.wake))

    def _step_readers(self) -> None:
        for reader in self._readers:
            if reader.step():
                self.settle()
                self.waker.wake()  # more may be waiting, so the next turn must not sleep
            if reader.finished:
                self.tell(MAIN, m.Finished(reader.name))
        self._readers = [reader for reader in self._readers if not reader.finished]

    def _pulse(self) -> None:
        self._next_pulse = time.monotonic() + PULSE_S
        self.links.keep_reachable()
        runners = self.router.runners.items()
        busy_s = {name: runner.busy_s for name, runner in runners}
        self.tell(MAIN, m.Pulse(self.name, busy_s, {name: runner.node.status() for name, runner in runners}))
        for flow_control in self.flow_controls.values():
            flow_control.repeat_tick()

    def _receive(self) -> None:
        try:
            for messages, after_loss in self.links.receive():
                if after_loss:
                    log.warning("a link to worker '%s' lost messages", self.name)
                    self.announce()
                for message in messages:
                    self._handle(message)
                    self.router.run_nodes()
                self.links.flush()
        except (ValueError, LookupError) as error:
            raise TalkwireError(f"worker '{self.name}' was sent a malformed message: {error}") from error

    def _handle(self, message: m.AnyMessage) -> None:
        match message:
            case m.OnEdge(edge, item):
                self.router.receive(edge, item)
            case m.Ack(origin, serial, node):
                self.flow_controls[origin].ack(node, serial)
            case m.Recover(origin, stream):
                self.flow_controls[origin].recover(stream)
            case m.Resume(workers):
                self._resume(workers)
            case m.Resumed(origin):
                self.router.release_ticks(origin)
            case m.Stop():
                for reader in self._readers:
                    reader.stop()
            case m.Quit():
                self.quitting = True
            case _:
                self.on_message(message)

    def _resume(self, workers: list[str]) -> None:
        """`workers` have just started, or missed messages: report what was on its way to them as lost."""
        for origin, flow_control in self.flow_controls.items():
            for worker in (waiting := flow_control.workers.intersection(workers)):
                self.tell(worker, m.Resumed(origin))
            if waiting:
                flow_control.resume()
        for reader in self._readers:
            reader.start()
