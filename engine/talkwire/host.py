"""One node inside a worker: its open streams, and the marks that pass through it."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Protocol

import msgspec
import numpy as np

from talkwire.frames import EVENTS, Batch
from talkwire.graph import Graph
from talkwire.messages import Ack, Mark, Recover, Tick, node_failure
from talkwire.node import BatchNode, Node
from talkwire.per_stream import PerStream
from talkwire.utterance import Utterance
from talkwire.wiring import Port

Item = Batch | Mark | Tick


class Surroundings(Protocol):
    graph: Graph

    def sender(self, port: Port) -> Callable[[Item], None]: ...
    def tell_origin(self, message: Ack | Recover) -> None: ...
    def stream_failed(self, node: str, stream: int, error: Exception) -> None: ...


class _Join:
    """Holds each mark of one origin until every edge that carries that origin has passed it."""

    def __init__(self, edge_count: int) -> None:
        self._edge_count = edge_count
        self._reached: dict[int, int] = {}
        self._held: dict[int, Mark | Tick] = {}
        self._released = 0

    def arrive(self, edge: int, item: Mark | Tick) -> list[Mark | Tick]:
        self._reached[edge] = max(item.serial, self._reached.get(edge, 0))
        if item.serial > self._released:
            self._held[item.serial] = item
        if len(self._reached) < self._edge_count or min(self._reached.values()) == self._released:
            return []
        self._released = min(self._reached.values())
        return [self._held.pop(serial) for serial in sorted(self._held) if serial <= self._released]


class Host:
    def __init__(self, name: str, worker: Surroundings) -> None:
        self.name, self._worker, self._graph = name, worker, worker.graph
        spec = self._graph.nodes[name]
        self.busy_s = 0.0
        self.origin_of: dict[int, int] = {}
        """Of each open stream."""
        self._senders = {port: worker.sender(Port(name, port)) for port in spec.type.outputs}
        self._is_last = not any(edge.source.node == name for edge in self._graph.edges)
        event_ports = [port for port, form in spec.type.inputs.items() if form.kind == EVENTS.kind]
        self._notice_port = event_ports[0] if event_ports and not spec.type.outputs else None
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
        self.node.ask_recovery = lambda stream: worker.tell_origin(Recover(self.origin_of[stream], stream))

    def deliver(self, edge: int, item: Item) -> None:
        began = time.perf_counter()
        try:
            if isinstance(item, Batch):
                self._process(edge, item)
            else:
                self._pass_mark(edge, item)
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
        self._worker.stream_failed(self.name, stream, error)

    def _process(self, edge: int, batch: Batch) -> None:
        if edge in self._utterances and len(batch.data):
            for index in np.flatnonzero(np.diff(batch.bounds)).tolist():
                utterance = self._utterances[edge][int(batch.streams[index])]
                for event in batch.data[batch.bounds[index] : batch.bounds[index + 1]]:
                    utterance.see(event)
        self.node.process(self._graph.edges[edge].target.name, batch)

    def _close_utterance(self, edge: int, mark: Mark) -> None:
        """A scorer closes its own before it passes a gap or an end on, unless it died with its worker."""
        utterance = self._utterances[edge].pop(mark.stream.id, None)
        lost = next((event for event in mark.events if event.get("cause") == "worker"), None)
        if utterance and lost and (events := utterance.close(lost["time"])):
            port = self._graph.edges[edge].target.name
            rate = self._graph.hops(mark.origin, mark.stream.format)[self.name].formats[port].rate
            self.node.process(port, Batch.one(mark.stream.id, int(lost["time"] * rate), events))

    def _pass_mark(self, edge: int, item: Mark | Tick) -> None:
        if isinstance(item, Mark):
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
                self._worker.tell_origin(Ack(released.origin, released.serial, self.name))
            elif isinstance(released, Mark) and released.stream.id in self.origin_of:
                self._apply(released)
            self._forward(released)

    def _apply(self, mark: Mark) -> None:
        stream = self._graph.arriving(mark.origin, mark.stream, self.name)
        if mark.events and self._notice_port:
            self.node.process(self._notice_port, Batch.one(stream.id, stream.start, mark.events))
        if mark.kind == "gap":
            self.node.gap(stream)
        elif mark.kind == "recover":
            self.node.recover(stream.id)
        else:
            del self.origin_of[stream.id]
            self.node.flush(stream.id)

    def _forward(self, item: Mark | Tick) -> None:
        for send in self._senders.values():
            send(item)
