"""A source's end of a route: it opens streams, sends their blocks, and learns how far they have come."""

import heapq
import itertools
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from talkwire.frames import Batch, Event, Format, Stream, gap_event
from talkwire.graph import Graph
from talkwire.messages import Mark, Tick
from talkwire.report import ReportNode


class StreamIds:
    """Hands out the smallest free id. Each source has every `step`-th, so that none clash."""

    def __init__(self, first: int, step: int) -> None:
        self._fresh = itertools.count(first, step)
        self._freed: list[int] = []

    def take(self) -> int:
        return heapq.heappop(self._freed) if self._freed else next(self._fresh)

    def free(self, stream: int) -> None:
        heapq.heappush(self._freed, stream)


class Flow:
    """One stream's progress through the graph."""

    __slots__ = ("done", "end_serial", "frame_samples", "last_events", "owner", "position", "stream")

    def __init__(self, stream: Stream) -> None:
        self.stream, self.frame_samples = stream, stream.format.frame_samples
        self.position = stream.start
        """Of the next sample to send."""
        self.done = stream.start
        """Every node has dealt with the samples before this."""
        self.end_serial = 0
        self.last_events: list[Event] = []
        self.owner: Any = None


class Receipt(NamedTuple):
    """What one tick covers."""

    serial: int
    flows: list[Flow]
    positions: list[int]
    since: float | None
    """When the oldest of its live blocks arrived, by the monotonic clock."""
    live_blocks: int


class Feed:
    def __init__(self, graph: Graph, origin: int, ids: StreamIds, send: Callable[[Any], None]) -> None:
        self._graph, self.origin, self._ids, self._send = graph, origin, ids, send
        route = graph.routes[origin]
        self.workers = {graph.worker_of(edge.target.node) for edge in route}
        last_nodes = {edge.target.node for edge in route} - {edge.source.node for edge in route}
        self._acked = dict.fromkeys(last_nodes, 0)
        self._serials = itertools.count(1)
        self._moved: list[Flow] = []
        self._ticked_at = 0.0
        self.last_serial = 0
        """Of the latest receipt asked for."""
        self.flows: dict[int, Flow] = {}
        """Until their end has passed through every node."""
        self.in_flight: deque[Receipt] = deque()
        self.on_done: Callable[[Receipt], None] = lambda receipt: None
        self.on_gap: Callable[[Flow, Event], None] = lambda flow, event: None
        self.on_recover: Callable[[Flow], None] = lambda flow: None

    def open(self, name: str, form: Format, start: int, live: bool, options: dict[str, Any]) -> Flow:
        """Raises TalkwireError if a node on the route cannot take this format."""
        self._graph.hops(self.origin, form)
        flow = Flow(Stream(self._ids.take(), name, form, start, options, live))
        self.flows[flow.stream.id] = flow
        self._mark("open", flow, [])
        return flow

    def reported(self, form: Format) -> dict[str, Format]:
        """What reaches report nodes from a stream of this format, by port. Raises TalkwireError as `open`."""
        hops, nodes = self._graph.hops(self.origin, form), self._graph.nodes
        reports = (hop for name, hop in hops.items() if issubclass(nodes[name].type, ReportNode))
        return {port: found for hop in reports for port, found in hop.formats.items()}

    def push(self, flows: list[Flow], counts: list[int], frames: Any) -> None:
        """Send the next `counts[i]` frames of each flow, which lie end to end in `frames`."""
        header = [flow.stream.id for flow in flows] + [flow.position for flow in flows]
        array, n = np.array([*header, 0, *itertools.accumulate(counts)], np.int64), len(flows)
        for flow, count in zip(flows, counts, strict=True):
            flow.position += count * flow.frame_samples
        self._moved += flows
        self._send(Batch(array[:n], array[n : 2 * n], array[2 * n :], frames))

    def skip(self, flow: Flow, position: int, cause: str) -> None:
        """Go on at `position`, after a gap."""
        lost_from, flow.position = flow.position, position
        self._mark("gap", flow, [self._gap(flow, lost_from, cause)])

    def recover(self, stream: int) -> None:
        if (flow := self.flows.get(stream)) and not flow.end_serial:
            self._mark("recover", flow, [])
            self.on_recover(flow)

    def end(self, flow: Flow, events: list[Event]) -> None:
        flow.last_events = events
        flow.end_serial = self._mark("end", flow, events)

    def tick(self, since: float | None = None, live_blocks: int = 0) -> None:
        """Ask for a receipt for everything sent so far."""
        moved, self._moved, self._ticked_at = self._moved, [], time.monotonic()
        self.last_serial, positions = next(self._serials), [flow.position for flow in moved]
        self.in_flight.append(Receipt(self.last_serial, moved, positions, since, live_blocks))
        self._send(Tick(self.origin, self.last_serial))

    def ack(self, node: str, serial: int) -> None:
        self._acked[node] = max(serial, self._acked[node])
        reached = min(self._acked.values())
        while self.in_flight and self.in_flight[0].serial <= reached:
            receipt = self.in_flight.popleft()
            for flow, position in zip(receipt.flows, receipt.positions, strict=True):
                flow.done = position
                if 0 < flow.end_serial < receipt.serial and self.flows.get(flow.stream.id) is flow:
                    del self.flows[flow.stream.id]
                    self._ids.free(flow.stream.id)
            self.on_done(receipt)

    def nudge(self) -> None:
        """Tick again if an answer is long in coming, which shows up a link that lost the last one."""
        if self.in_flight and time.monotonic() - self._ticked_at > 1:
            self._send(Tick(self.origin, next(self._serials)))

    def resume(self) -> None:
        """A worker on the route has lost its state, and whatever was on its way."""
        for flow in list(self.flows.values()):
            lost = self._gap(flow, flow.done, "worker")
            if flow.end_serial:
                self.end(flow, [lost, *flow.last_events])
            else:
                self._mark("gap", flow, [lost])
        self.tick()

    def _gap(self, flow: Flow, lost_from: int, cause: str) -> Event:
        event = gap_event(lost_from, flow.position, flow.stream.format.rate, cause)
        self.on_gap(flow, event)
        return event

    def _mark(self, kind: Literal["open", "gap", "recover", "end"], flow: Flow, events: list[Event]) -> int:
        serial = next(self._serials)
        if kind != "recover":
            self._moved.append(flow)
        self._send(
            Mark(self.origin, serial, kind, msgspec.structs.replace(flow.stream, start=flow.position), events)
        )
        return serial
