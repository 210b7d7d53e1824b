"""Carries out what clients ask of a running graph, and hands them its results."""

import functools
import logging
import math
import secrets
import time
from collections import defaultdict

from talkwire import protocol as p
from talkwire.errors import Refused
from talkwire.frames import Block, Event
from talkwire.runtime.flow_control import Flow, Receipt
from talkwire.runtime.run import Run
from talkwire.server.admission import ALWAYS_ADMITTED, Probation
from talkwire.server.client_stream import ClientStream, Input
from talkwire.server.clients_node import clients_settings
from talkwire.server.input_queue import InputQueue
from talkwire.server.metrics import Metrics
from talkwire.server.scheduler import Scheduler
from talkwire.server.session import Session
from talkwire.server.speaker_requests import SpeakerRequests
from talkwire.server.subscriber import Subscriber
from talkwire.server.transport import Transport

log = logging.getLogger(__name__)
_MAX_LISTED = 200
"""Keeps the answer to `status` small and quick, however many streams are open."""
_FILES_SEEN_S = 2.0
"""Load is reported each second, so it holds the work on a file for up to two."""

_GATHERING_S_A_CONNECTION, _MOST_GATHERING_S, _MOST_GATHERING_SHARE = 25e-6, 0.004, 0.2
"""Nothing below 40 connections with live streams, and never more than that share of the deadline."""


class Gateway:
    def __init__(self, run: Run, transport: Transport, metrics: Metrics, requests: SpeakerRequests) -> None:
        self._run, self._transport, self._metrics, self._requests = run, transport, metrics, requests
        settings = clients_settings(run.graph)
        self._limit, self._listener_patience_s = settings.max_streams, settings.listener_patience_s
        self.streams: dict[ClientStream, None] = {}
        self._named: dict[str, ClientStream] = {}
        self._waiting: dict[str, list[Subscriber]] = defaultdict(list)
        """Listeners, by the name of a stream that has yet to begin."""
        self._inputs: dict[int, Input] = {}
        """By the id that the graph knows each by."""
        self.listeners = self._live = 0
        self._gathered_s = 0.0
        """How long the socket was last left alone. It counts as latency."""
        self._probation = Probation[ClientStream](run.graph.deadline_s)
        self._schedulers: dict[str, Scheduler] = {}
        """By output of the `clients` node."""
        for origin, flow_control in run.main.flow_controls.items():
            on_done = functools.partial(self._done, origin)
            self._schedulers[run.graph.origins[origin].name] = Scheduler(flow_control, on_done)
            flow_control.on_gap, flow_control.on_recover = self._gap, lambda flow: flow.owner.stream.recover()
        run.on_stream_failed = self._stream_failed

    @property
    def has_work(self) -> bool:
        return any(scheduler.has_work for scheduler in self._schedulers.values())

    def read(self) -> float:
        """Carry out the messages that wait at the socket. Returns the time at which to read again."""
        began, is_idle = time.monotonic(), True
        for session, message in self._transport.receive():
            is_idle = False
            try:
                if type(message) is p.Blocks:
                    self._take(session, message.blocks)
                else:
                    self._handle(session, message)
            except Refused as error:
                self._transport.refusals += 1
                session.refuse(getattr(message, "id", None), error)
        for scheduler in self._schedulers.values():
            if scheduler.since is None and scheduler.ready:
                scheduler.since = began - self._gathered_s
        self._gathered_s = self._gathering_s if self._transport.is_drained and not is_idle else 0.0
        return began + self._gathered_s

    @property
    def _gathering_s(self) -> float:
        """How long blocks are left to gather. With many connections, a batch for each would fill the CPU."""
        wanted_s = min(self._live, len(self._transport.sessions)) * _GATHERING_S_A_CONNECTION
        wanted_s = min(wanted_s, _MOST_GATHERING_S, _MOST_GATHERING_SHARE * self._run.graph.deadline_s)
        return math.floor(1000 * wanted_s) / 1000  # as a poll waits for whole milliseconds

    def work(self) -> None:
        """Once a turn: let audio into the graph, and send clients what has come out of it."""
        self._clear_dropped()
        for scheduler in self._schedulers.values():
            if scheduler.has_work:
                scheduler.has_live_streams = self._live > 0
                scheduler.dispatch()
        self._run.main.settle()
        self._deliver()
        self._shed_load()
        self._requests.answer()
        self._transport.flush()

    def sweep(self) -> None:
        """About once a second: files go on without the listeners that have stalled or left."""
        for stream in self.streams:
            if not stream.live and stream.acknowledged < stream.received:
                for subscriber in stream.subscribers:
                    subscriber.check_progress(self._listener_patience_s)
                stream.acknowledge()

    def end_all(self) -> None:
        """The streams are to go on in another run or another daemon, so none is told that it has ended."""
        for stream in self.streams:
            stream.end(None)

    def _take(self, session: Session, blocks: list[p.WireBlock]) -> None:
        handles, unknown = session.handles, None
        for handle, position, data in blocks:
            stream = handles.get(handle)
            if type(stream) is not ClientStream:
                unknown = handle
                continue
            try:
                stream.take(position, data)
            except Refused as error:
                self._refuse_stream(stream, error)
        if unknown is not None:
            session.refuse(unknown, Refused("no_stream", f"no stream is open with the id {unknown}"))

    def _shed_load(self) -> None:
        for stream in self._probation.review():
            if not stream.ended:
                error = Refused("capacity", "the daemon cannot carry this stream and keep others on time")
                self._refuse_stream(stream, error)

    def _refuse_stream(self, stream: ClientStream, error: Refused) -> None:
        self._transport.refusals += 1
        stream.session.refuse(stream.id, error)
        del stream.session.handles[stream.id]
        stream.end({"reason": f"refused: {error}"})

    def _handle(self, session: Session, message: p.FromClient) -> None:
        match message:
            case p.Open():
                self._open(session, message)
            case p.Listen():
                self._listen(session, message)
            case p.End(handle):
                self._end(session, handle, {})
            case p.Heard(handle, samples):
                if isinstance(subscriber := session.handles.get(handle), Subscriber):
                    subscriber.note_heard(samples)
                    if subscriber.stream:
                        subscriber.stream.acknowledge()
            case p.Status(handle):
                session.send(p.Reply(handle, self.status("listen" in session.rights)))
            case p.Hello():
                raise Refused("malformed", "this connection has already said hello")
            case p.Bye():
                self._transport.drop(session)
            case _ if isinstance(message, p.Clip | p.StoreRequest):
                self._requests.take(session, message)

    def _open(self, session: Session, request: p.Open) -> None:
        _check_handle(session, request)
        if request.rate not in p.RATES:
            raise Refused("format", f"the rate must be one of {', '.join(map(str, p.RATES))}")
        if request.coding and request.encoding != "packets":
            raise Refused("format", "only packets have a coding")
        holder = self._named.get(request.name or "")
        if holder and not holder.ended and not secrets.compare_digest(holder.token, request.token or b""):
            holder.session.send(p.Ping())  # shows at once whether its client has died
            if not holder.session.closed:
                raise Refused("name_taken", f"a stream called '{request.name}' is open; choose another name")
        if not holder:
            self._admit()
        stream = session.handles[request.id] = ClientStream(session, request, self._schedulers)
        if holder:
            holder.end(None if holder.token == stream.token else {"reason": "its sender has gone"})
        self.streams[stream] = None
        self._live += stream.live
        if stream.live:
            self._probation.add(stream)
        self._metrics.streams_opened += 1
        session.send(p.Opened(request.id, stream.window))
        self._note_inputs(stream)
        if request.name:
            self._named[request.name] = stream
            self._wake_listeners(request.name)

    def _admit(self) -> None:
        """Raises Refused unless there is room for another stream. Load counts only without files."""
        if len(self.streams) >= self._limit:
            raise Refused("capacity", f"the daemon has its limit of {self._limit} streams")
        files_at = max(scheduler.quota_used_at for scheduler in self._schedulers.values())
        has_files = time.monotonic() - files_at < _FILES_SEEN_S
        live_load = 0.0 if has_files else max(self._run.loads.values(), default=0.0)
        if len(self.streams) >= ALWAYS_ADMITTED and self._metrics.near_capacity(live_load, self._gathering_s):
            raise Refused("capacity", "another stream would make those that are running late")

    def _listen(self, session: Session, request: p.Listen) -> None:
        session.require("listen")
        _check_handle(session, request)
        if self.listeners >= self._limit:
            raise Refused("capacity", f"the daemon has its limit of {self._limit} listeners")
        stream, subscriber = self._named.get(request.name), Subscriber(session, request)
        if stream and not stream.ended:
            self._join(stream, subscriber)
        elif request.wait:
            self._waiting[request.name].append(subscriber)
            session.send(p.Reply(request.id))
        else:
            raise Refused("no_stream", f"no stream is called '{request.name}'")
        session.handles[request.id] = subscriber
        self.listeners += 1

    def _join(self, stream: ClientStream, subscriber: Subscriber) -> None:
        stream.check_receiver(subscriber.request)
        serial = p.serial_of(stream.token)
        subscriber.session.send(
            p.Listening(subscriber.id, stream.format.rate, stream.received, serial, stream.live)
        )
        stream.join(subscriber)
        self._note_inputs(stream)

    def _wake_listeners(self, name: str) -> None:
        stream = self._named.get(name)
        if not stream or stream.ended:
            return
        for subscriber in self._waiting.pop(name, ()):
            try:
                self._join(stream, subscriber)
            except Refused as error:
                subscriber.session.refuse(subscriber.id, error)
                self._forget(subscriber)

    def _end(self, session: Session, handle: int, fields: dict[str, str]) -> None:
        held = session.handles.get(handle)
        if isinstance(held, ClientStream):
            held.end(fields)
        elif isinstance(held, Subscriber):
            if held.stream:
                held.stream.leave(held)
            elif name := held.request.name:
                self._waiting[name].remove(held)
                if not self._waiting[name]:
                    del self._waiting[name]
            self._forget(held)

    def _forget(self, subscriber: Subscriber) -> None:
        del subscriber.session.handles[subscriber.id]
        self.listeners -= 1

    def _clear_dropped(self) -> None:
        while self._transport.dropped:
            session = self._transport.dropped.pop()
            self._requests.forget(session)
            for handle in list(session.handles):
                self._end(session, handle, {"reason": "its sender has gone"})

    def _note_inputs(self, stream: ClientStream) -> None:
        self._inputs |= {queue.flow.stream.id: queue.flow.owner for queue in stream.queues}

    def _deliver(self) -> None:
        waiting = self._run.waiting
        while waiting:
            output = waiting.popleft()
            stream, queue = self._inputs[output.stream.id]
            form = None if output.port == "events" else queue.reported[output.port]
            stream.deliver(queue, form, output.block)

    def _done(self, origin: int, receipt: Receipt) -> None:
        """A batch has been through every node."""
        self._deliver()  # before any stream's id is used again
        if receipt.since is not None and receipt.live_blocks:
            latency_s = time.monotonic() - receipt.since
            self._metrics.add_latency(latency_s, receipt.live_blocks)
            self._probation.count_blocks(origin, receipt.live_blocks, latency_s)
        gone = []
        for flow in receipt.flows:
            stream, queue = flow.owner
            stream.acknowledge()
            has_left = flow.end_serial and flow.stream.id not in queue.flow_control.flows
            if has_left and self._inputs.get(flow.stream.id) is flow.owner:
                gone.append(self._inputs.pop(flow.stream.id))
        for stream, queue in gone:  # only now, as a listener that this wakes may take one of their ids
            self._retire(stream, queue)

    def _retire(self, stream: ClientStream, queue: InputQueue) -> None:
        """The queue's end has passed through every node. With its last queue, the stream is over."""
        stream.queues.remove(queue)
        if stream.queues:
            return
        stream.finish()
        del self.streams[stream]
        self._live -= stream.live
        self._probation.discard(stream)
        if stream.session.handles.get(stream.id) is stream:
            del stream.session.handles[stream.id]
        if self._named.get(name := stream.name or "") is stream:
            del self._named[name]
        for subscriber in stream.subscribers:
            if subscriber.is_listener and stream.end_fields is None:
                self._waiting[name].append(subscriber)
            elif subscriber.is_listener:
                self._forget(subscriber)
        self._wake_listeners(name)

    def _gap(self, flow: Flow, gap: Event) -> None:
        self._metrics.add_gap(gap)
        stream, queue = flow.owner
        if not queue.reported:  # or else a report node passes it on
            stream.deliver(queue, None, Block(flow.position, [gap]))

    def _stream_failed(self, stream_id: int, reason: str) -> None:
        log.warning("%s", reason)
        if stream_id in self._inputs:
            stream, queue = self._inputs[stream_id]
            stream.tell({"type": "error", "time": queue.flow.done / stream.format.rate, "message": reason})

    def status(self, with_streams: bool) -> dict[str, object]:
        status = self._metrics.snapshot(self._run, self._transport, len(self.streams), self.listeners)
        if with_streams:
            listed = list(self.streams)[:_MAX_LISTED]
            status["open_streams"] = [stream.describe() for stream in listed]
        return status


def _check_handle(session: Session, request: p.Open | p.Listen) -> None:
    if request.id in session.handles:
        raise Refused("id_taken", f"this connection already uses the id {request.id}")
    if request.name is not None and not 0 < len(request.name) <= p.MAX_NAME_CHARACTERS:
        raise Refused("name", f"a name has from 1 to {p.MAX_NAME_CHARACTERS} characters")
