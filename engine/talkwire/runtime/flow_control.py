"""A source's end of a route: it opens streams, sends their blocks, and learns how far they have come.

After some blocks it sends a tick, which every node at the end of the route answers. A source limits how much
it has unanswered, and so no queue along the route needs a limit of its own.
"""

import heapq
import itertools
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from talkwire.frames import Batch, Block, Event, Format, Stream, end_event, gap_event
from talkwire.graph import Graph
from talkwire.per_stream import as_frames
from talkwire.report import ReportNode
from talkwire.runtime.messages import Control, Tick

_TICK_AGAIN_S = 1.0
"""Far longer than an answer takes, so that a healthy link carries no extra ticks."""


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
        """Of the control message that ended the stream, or 0 while it is open."""
        self.last_events: list[Event] = []
        self.owner: Any = None
        """For the use of whoever opened the stream."""


class Receipt(NamedTuple):
    """What one tick covers."""

    serial: int
    flows: list[Flow]
    positions: list[int]
    since: float | None
    """When the oldest of its live blocks arrived, by the monotonic clock."""
    live_blocks: int


class FlowControl:
    """Of one origin, which is one output of a source."""

    def __init__(self, graph: Graph, origin: int, ids: StreamIds, send: Callable[[Any], None]) -> None:
        self._graph, self.origin, self._ids, self._send = graph, origin, ids, send
        route = graph.routes[origin]
        self.workers = {graph.worker_of(edge.target.node) for edge in route}
        last_nodes = {edge.target.node for edge in route} - {edge.source.node for edge in route}
        self._acked = dict.fromkeys(last_nodes, 0)
        self._serials = itertools.count(1)
        self._moved: list[Flow] = []
        """The flows that have sent something since the last tick."""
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
        self._send_control("open", flow, [])
        return flow

    def reported(self, form: Format) -> dict[str, Format]:
        """What reaches report nodes from a stream of this format, by port. Raises TalkwireError as `open`."""
        hops, nodes = self._graph.hops(self.origin, form), self._graph.nodes
        reports = (hop for name, hop in hops.items() if issubclass(nodes[name].type, ReportNode))
        return {port: found for hop in reports for port, found in hop.formats.items()}

    def push(self, flows: list[Flow], counts: list[int], frames: Any) -> None:
        """Send the next `counts[i]` frames of each flow, which lie end to end in `frames`."""
        streams = np.array([flow.stream.id for flow in flows], np.int64)
        positions = np.array([flow.position for flow in flows], np.int64)
        bounds = np.array([0, *itertools.accumulate(counts)], np.int64)
        for flow, count in zip(flows, counts, strict=True):
            flow.position += count * flow.frame_samples
        self._moved += flows
        self._send(Batch(streams, positions, bounds, frames))

    def push_block(self, flow: Flow, block: Block, gap_cause: str) -> None:
        """Send one block, after a gap if it begins beyond the flow's position."""
        if block.position < flow.position:
            raise ValueError(f"its position went back from {flow.position} to {block.position}")
        if block.position > flow.position:
            self.skip(flow, block.position, gap_cause)
        self.push([flow], [len(block.data)], as_frames(flow.stream.format.kind, block.data))

    def skip(self, flow: Flow, position: int, cause: str) -> None:
        """Go on at `position`, after a gap."""
        lost_from, flow.position = flow.position, position
        self._send_control("gap", flow, [self._gap(flow, lost_from, cause)])

    def recover(self, stream: int) -> None:
        if (flow := self.flows.get(stream)) and not flow.end_serial:
            self._send_control("recover", flow, [])
            self.on_recover(flow)

    def end(self, flow: Flow) -> None:
        self._send_end(flow, [end_event(flow.position, flow.stream.format.rate)])

    def tick(self, since: float | None = None, live_blocks: int = 0) -> None:
        """Ask for a receipt for everything sent so far."""
        moved, self._moved, self._ticked_at = self._moved, [], time.monotonic()
        self.last_serial, positions = next(self._serials), [flow.position for flow in moved]
        self.in_flight.append(Receipt(self.last_serial, moved, positions, since, live_blocks))
        self._send(Tick(self.origin, self.last_serial))

    def ack(self, node: str, serial: int) -> None:
        """A `node` at the end of the route has answered a tick. Once all have, its receipt is done."""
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

    def repeat_tick(self) -> None:
        """Tick again if an answer is long in coming, which shows up a link that lost the last one."""
        if self.in_flight and time.monotonic() - self._ticked_at > _TICK_AGAIN_S:
            self._send(Tick(self.origin, next(self._serials)))

    def resume(self) -> None:
        """A worker on the route has lost its state, and whatever was on its way."""
        for flow in list(self.flows.values()):
            lost = self._gap(flow, flow.done, "worker")
            if flow.end_serial:
                self._send_end(flow, [lost, *flow.last_events])
            else:
                self._send_control("gap", flow, [lost])
        self.tick()

    def _send_end(self, flow: Flow, events: list[Event]) -> None:
        flow.last_events = events
        flow.end_serial = self._send_control("end", flow, events)

    def _gap(self, flow: Flow, lost_from: int, cause: str) -> Event:
        event = gap_event(lost_from, flow.position, flow.stream.format.rate, cause)
        self.on_gap(flow, event)
        return event

    def _send_control(
        self, kind: Literal["open", "gap", "recover", "end"], flow: Flow, events: list[Event]
    ) -> int:
        serial = next(self._serials)
        if kind != "recover":
            self._moved.append(flow)
        stream = msgspec.structs.replace(flow.stream, start=flow.position)
        self._send(Control(self.origin, serial, kind, stream, events))
        return serial
