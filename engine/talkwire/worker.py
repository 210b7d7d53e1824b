"""Some of a graph's nodes, on one thread."""

import logging
import math
import time
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec
import zmq

from talkwire import messages as m
from talkwire.config import MAIN
from talkwire.errors import TalkwireError
from talkwire.feed import Feed, StreamIds
from talkwire.frames import Batch
from talkwire.graph import Graph
from talkwire.host import Host, Item
from talkwire.links import Links, Network
from talkwire.node import Source
from talkwire.pump import Pump
from talkwire.sockets import Bell
from talkwire.wiring import Edge, Port

log = logging.getLogger(__name__)
PULSE_S = 1.0
SILENCE_LIMIT_S = 10.0
"""Main takes a worker for dead after this, and so does an external worker main."""


def checksum(graph: Graph) -> int:
    placement = {name: graph.worker_of(name) for name in graph.nodes}
    return zlib.crc32(msgspec.json.encode([placement, graph.edges, list(graph.workers)]))


class Worker:
    """Builds its nodes at once. `turn` then does whatever is due, and `serve` turns until told to quit."""

    def __init__(
        self, graph: Graph, name: str, network: Network, on_bound: Callable[["Worker"], None] | None = None
    ) -> None:
        self.graph, self.name = graph, name
        self.hosts: dict[str, Host] = {}
        self.feeds: dict[int, Feed] = {}
        self.pumps: list[Pump] = []
        self.on_message: Callable[[m.AnyMessage], None] = lambda message: None
        """Takes the messages that are not the worker's own business."""
        self.quitting = False
        self._queue: deque[tuple[Host, int, Item]] = deque()
        self._held_ticks: dict[int, dict[int, m.Tick]] = {}
        """Of each origin that has yet to account for what this worker may have missed."""
        self._next_pulse = 0.0
        self._poller = zmq.Poller()
        self._watched: dict[Any, Callable[[], None]] = {}
        self.links, self.bell = Links(name, network), Bell()
        self.watch(self.links.inbox, self._receive)
        self.watch(self.bell.fileno(), self.bell.clear)
        try:
            if on_bound:
                on_bound(self)
            self._build()
        except BaseException:
            self.close()
            raise

    def watch(self, readable: Any, on_readable: Callable[[], None]) -> None:
        self._poller.register(readable, zmq.POLLIN)
        self._watched[readable] = on_readable

    def unwatch(self, readable: Any) -> None:
        self._poller.unregister(readable)
        del self._watched[readable]

    def announce(self) -> None:
        """Tell main that this worker is ready, and knows nothing of what was sent to it before."""
        self._held_ticks = {i: {} for i, route in enumerate(self.graph.routes) if self._is_on(route)}
        self.tell(MAIN, m.Ready(self.name, checksum(self.graph)))

    def serve(self) -> None:
        self.announce()
        while not self.quitting:
            self.turn()

    def turn(self, timeout_s: float = 1.0) -> None:
        self.links.flush()
        wait_s = max(0.0, min(timeout_s, self._next_pulse - time.monotonic()))
        for readable, _ in self._poller.poll(math.ceil(wait_s * 1000)):
            self._watched[readable]()
        for pump in self.pumps:
            if pump.step():
                self.settle()
                self.bell.ring()
            if pump.finished:
                self.tell(MAIN, m.Finished(pump.name))
        self.pumps = [pump for pump in self.pumps if not pump.finished]
        if time.monotonic() >= self._next_pulse:
            self._next_pulse = time.monotonic() + PULSE_S
            self.links.keep_reachable()
            self.tell(MAIN, m.Pulse(self.name, {name: host.busy_s for name, host in self.hosts.items()}))
            for feed in self.feeds.values():
                feed.nudge()
        self.settle()

    def settle(self) -> None:
        """Run the nodes until nothing waits for any of them here."""
        self.links.flush()
        self._run_nodes()
        self.links.flush()

    def close(self) -> None:
        parts: list[Any] = [*self.pumps, *self.hosts.values(), self.links, self.bell]
        for part in parts:
            part.close()

    def tell(self, worker: str, message: m.AnyMessage) -> None:
        if worker == self.name:
            self._handle(message)
        else:
            self.links.post(worker, message)

    def tell_origin(self, message: m.Ack | m.Recover) -> None:
        self.tell(self.graph.worker_of(self.graph.origins[message.origin].node), message)

    def stream_failed(self, node: str, stream: int, error: Exception) -> None:
        """One client's stream must not take the others down. Any other graph stops."""
        if not self.graph.serves_clients:
            raise error
        self.tell(MAIN, m.Failed(self.name, str(m.node_failure(node, error)), stream))

    def sender(self, port: Port) -> Callable[[Item], None]:
        edges = [(i, edge.target.node) for i, edge in enumerate(self.graph.edges) if edge.source == port]
        near = [(i, node) for i, node in edges if self.graph.worker_of(node) == self.name]
        far = [(i, self.graph.worker_of(node)) for i, node in edges if (i, node) not in near]

        def send(item: Item) -> None:
            for edge, node in near:
                self._queue.append((self.hosts[node], edge, item))
            for edge, worker in far:
                self.links.post(
                    worker, m.OnEdge(edge, m.Blocks.pack(item) if isinstance(item, Batch) else item)
                )

        return send

    def _run_nodes(self) -> None:
        while self._queue:
            host, edge, item = self._queue.popleft()
            host.deliver(edge, item)

    def _is_on(self, route: list[Edge]) -> bool:
        return any(self.graph.worker_of(edge.target.node) == self.name for edge in route)

    def _build(self) -> None:
        graph = self.graph
        for name, spec in graph.nodes.items():
            if spec.placement.worker != self.name:
                continue
            if name not in graph.sources:
                self.hosts[name] = Host(name, self)
                continue
            ids = StreamIds(graph.sources.index(name), len(graph.sources))
            for index, origin in enumerate(graph.origins):
                if origin.node == name:
                    feed = self.feeds[index] = Feed(graph, index, ids, self.sender(origin))
                    if issubclass(spec.type, Source):
                        self.pumps.append(Pump(spec, feed, self.bell.ring))

    def _receive(self) -> None:
        try:
            for messages, after_loss in self.links.receive():
                if after_loss:
                    log.warning("a link to worker '%s' lost messages", self.name)
                    self.announce()
                for message in messages:
                    self._handle(message)
                    self._run_nodes()
                self.links.flush()
        except (ValueError, LookupError) as error:
            raise TalkwireError(f"worker '{self.name}' was sent a malformed message: {error}") from error

    def _handle(self, message: m.AnyMessage) -> None:
        match message:
            case m.OnEdge(edge, item):
                self._take(edge, item)
            case m.Ack(origin, serial, node):
                self.feeds[origin].ack(node, serial)
            case m.Recover(origin, stream):
                self.feeds[origin].recover(stream)
            case m.Resume(workers):
                self._resume(workers)
            case m.Resumed(origin):
                for edge, tick in self._held_ticks.pop(origin, {}).items():
                    self._take(edge, tick)
            case m.Stop():
                for pump in self.pumps:
                    pump.stop()
            case m.Quit():
                self.quitting = True
            case _:
                self.on_message(message)

    def _take(self, edge: int, item: m.Blocks | m.Mark | m.Tick) -> None:
        target = self.graph.edges[edge].target
        host = self.hosts[target.node]
        if isinstance(item, m.Blocks):
            batch = item.unpack(self.graph.nodes[target.node].type.inputs[target.name].kind)
            if known := _of_streams(batch, host.origin_of):
                self._queue.append((host, edge, known))
        elif isinstance(item, m.Tick) and item.origin in self._held_ticks:
            self._held_ticks[item.origin][edge] = item
        else:
            self._queue.append((host, edge, item))

    def _resume(self, workers: list[str]) -> None:
        for origin, feed in self.feeds.items():
            for worker in (waiting := feed.workers.intersection(workers)):
                self.tell(worker, m.Resumed(origin))
            if waiting:
                feed.resume()
        for pump in self.pumps:
            pump.start()


def _of_streams(batch: Batch, streams: dict[int, int]) -> Batch | None:
    """The blocks of those streams. A restarted worker is sent others, which are reported as a gap."""
    ids = batch.streams.tolist()
    if len(streams.keys() & ids) == len(ids):
        return batch
    known = {stream: block for stream, block in batch.blocks() if stream in streams}
    return Batch.join(list(known), list(known.values())) if known else None
