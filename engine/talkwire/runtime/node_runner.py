"""One node inside a worker: its open streams, and the control messages that pass through it."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from talkwire.errors import node_failure
from talkwire.frames import EVENTS, Batch
from talkwire.graph import Graph
from talkwire.graph.config import MAIN
from talkwire.node import BatchNode, Node
from talkwire.per_stream import PerStream
from talkwire.runtime.messages import Ack, AnyMessage, Control, Failed, Recover, Tick
from talkwire.utterance import Utterance

Item = Batch | Control | Tick
Tell = Callable[[str, AnyMessage], None]
"""Sends a message to the worker of that name."""


class _Join:
    """Where paths meet, holds an origin's control messages and ticks until each has come by every path."""

    def __init__(self, edge_count: int) -> None:
        self._edge_count = edge_count
        self._reached: dict[int, int] = {}
        self._held: dict[int, Control | Tick] = {}
        self._released = 0

    def arrive(self, edge: int, item: Control | Tick) -> list[Control | Tick]:
        self._reached[edge] = max(item.serial, self._reached.get(edge, 0))
        if item.serial > self._released:
            self._held[item.serial] = item
        if len(self._reached) < self._edge_count or min(self._reached.values()) == self._released:
            return []
        self._released = min(self._reached.values())
        return [self._held.pop(serial) for serial in sorted(self._held) if serial <= self._released]


class NodeRunner:
    def __init__(
        self, graph: Graph, name: str, senders: Mapping[str, Callable[[Item], None]], tell: Tell
    ) -> None:
        """`senders` has a function for each output, which passes an item along the edges that leave it."""
        self._graph, self.name, self._senders, self._tell = graph, name, senders, tell
        spec = graph.nodes[name]
        self.busy_s = 0.0
        self.origin_of: dict[int, int] = {}
        """Of each open stream."""
        self._is_last = not any(edge.source.node == name for edge in self._graph.edges)
        event_ports = [port for port, form in spec.type.inputs.items() if form.kind == EVENTS.kind]
        self._notice_port = event_ports[0] if event_ports and not spec.type.outputs else None
        """A node at the end of a route is given the `gap` and `end` events on this input."""
        self._utterances: dict[int, dict[int, Utterance]] = {
            index: defaultdict(Utterance)
            for index, edge in enumerate(self._graph.edges)
            if edge.target.node == name and edge.target.name in event_ports
        }
        """By each edge that brings events, and then by stream."""
        arrivals = Counter(
            i for i, route in enumerate(self._graph.routes) for e in route if e.target.node == name
        )
        self._joins = {origin: _Join(count) for origin, count in arrivals.items() if count > 1}
        try:
            spec.type.prepare(spec.settings)
            self.node: BatchNode = (
                PerStream(spec.type, spec.settings, self._emit, self._stream_failed)
                if issubclass(spec.type, Node)
                else spec.type(spec.settings, self._emit)
            )
        except Exception as error:
            raise node_failure(name, error) from error
        self.node.ask_recovery = lambda stream: self._tell_origin(Recover(self.origin_of[stream], stream))

    def deliver(self, edge: int, item: Item) -> None:
        began = time.perf_counter()
        try:
            if isinstance(item, Batch):
                self._process(edge, item)
            else:
                self._pass_control(edge, item)
        except Exception as error:
            raise node_failure(self.name, error) from error
        self.busy_s += time.perf_counter() - began

    def close(self) -> None:
        """Streams are still open only after a failure. Their files are finalised all the same."""
        self._senders = dict.fromkeys(self._senders, lambda item: None)
        for stream in self.origin_of:
            with contextlib.suppress(Exception):
                self.node.flush(stream)
        self.node.close()

    def _emit(self, port: str, batch: Batch) -> None:
        if len(batch.streams):
            self._senders[port](batch)

    def _stream_failed(self, stream: int, error: Exception) -> None:
        """One client's stream must not take the others down. Any other graph stops."""
        if not self._graph.serves_clients:
            raise error
        reason = str(node_failure(self.name, error))
        self._tell(MAIN, Failed(self._graph.worker_of(self.name), reason, stream))

    def _tell_origin(self, message: Ack | Recover) -> None:
        self._tell(self._graph.worker_of(self._graph.origins[message.origin].node), message)

    def _process(self, edge: int, batch: Batch) -> None:
        if edge in self._utterances and len(batch.data):
            for index in np.flatnonzero(np.diff(batch.bounds)).tolist():
                utterance = self._utterances[edge][int(batch.streams[index])]
                for event in batch.data[batch.bounds[index] : batch.bounds[index + 1]]:
                    utterance.see(event)
        self.node.process(self._graph.edges[edge].target.name, batch)

    def _close_utterance(self, edge: int, control: Control) -> None:
        """A scorer closes its own before it passes a gap or an end on, unless it died with its worker."""
        utterance = self._utterances[edge].pop(control.stream.id, None)
        lost = next((event for event in control.events if event.get("cause") == "worker"), None)
        if utterance and lost and (events := utterance.close(lost["time"])):
            port = self._graph.edges[edge].target.name
            rate = self._graph.hops(control.origin, control.stream.format)[self.name].formats[port].rate
            self.node.process(port, Batch.one(control.stream.id, int(lost["time"] * rate), events))

    def _pass_control(self, edge: int, item: Control | Tick) -> None:
        if isinstance(item, Control):
            if item.kind in ("gap", "end") and edge in self._utterances:
                self._close_utterance(edge, item)
            # A gap opens the stream too, in a worker that has been restarted.
            if item.kind in ("open", "gap") and item.stream.id not in self.origin_of:
                self.origin_of[item.stream.id] = item.origin
                self._forward(msgspec.structs.replace(item, kind="open"))
                self.node.start(self._graph.arriving(item.origin, item.stream, self.name))
            if item.kind == "open":
                return
        join = self._joins.get(item.origin)
        for released in join.arrive(edge, item) if join else (item,):
            if isinstance(released, Tick) and self._is_last:
                self._tell_origin(Ack(released.origin, released.serial, self.name))
            elif isinstance(released, Control) and released.stream.id in self.origin_of:
                self._apply(released)
            self._forward(released)

    def _apply(self, control: Control) -> None:
        stream = self._graph.arriving(control.origin, control.stream, self.name)
        if control.events and self._notice_port:
            self.node.process(self._notice_port, Batch.one(stream.id, stream.start, control.events))
        if control.kind == "gap":
            self.node.gap(stream)
        elif control.kind == "recover":
            self.node.recover(stream.id)
        else:
            del self.origin_of[stream.id]
            self.node.flush(stream.id)

    def _forward(self, item: Control | Tick) -> None:
        for send in self._senders.values():
            send(item)
