"""Carries out what clients ask of a running graph, and hands them its results."""

import logging
import secrets
import time
from collections import defaultdict

from talkwire import protocol as p
from talkwire.errors import Refused
from talkwire.feed import Flow, Receipt
from talkwire.frames import Block, Event
from talkwire.run import Run
from talkwire.server.admission import ALWAYS_ADMITTED, Probation
from talkwire.server.channel import Channel
from talkwire.server.door import Door, Session
from talkwire.server.inlet import clients_settings
from talkwire.server.intake import Intake, Leg
from talkwire.server.metrics import Metrics
from talkwire.server.requests import Requests
from talkwire.server.taker import Taker

log = logging.getLogger(__name__)
_MOST_LISTED = 200


class Gateway:
    def __init__(self, run: Run, door: Door, metrics: Metrics, requests: Requests) -> None:
        self._run, self._door, self._metrics, self._requests = run, door, metrics, requests
        settings = clients_settings(run.graph)
        self._limit, self._listener_patience_s = settings.max_streams, settings.listener_patience_s
        self.channels: dict[Channel, None] = {}
        self._named: dict[str, Channel] = {}
        self._waiting: dict[str, list[Taker]] = defaultdict(list)
        self._legs: dict[int, Leg] = {}
        self.listeners = self._live = 0
        self._probation = Probation[Channel]()
        self._intakes: dict[str, Intake] = {}
        for origin, feed in run.main.feeds.items():
            self._intakes[run.graph.origins[origin].name] = Intake(feed, self._done)
            feed.on_gap, feed.on_recover = self._gap, lambda flow: flow.owner.channel.recover()
        run.on_stream_failed = self._stream_failed

    @property
    def has_work(self) -> bool:
        return any(intake.has_work for intake in self._intakes.values())

    def read(self) -> None:
        for session, message in self._door.receive():
            try:
                if type(message) is p.Blocks:
                    self._take(session, message.blocks)
                else:
                    self._handle(session, message)
            except Refused as error:
                self._door.refusals += 1
                session.refuse(getattr(message, "id", None), error)

    def work(self) -> None:
        """Once a turn."""
        self._clear_dropped()
        for intake in self._intakes.values():
            if intake.has_work:
                intake.hurried = self._live > 0
                intake.dispatch()
        self._run.main.settle()
        self._deliver()
        self._shed_load()
        self._requests.answer()
        self._door.flush()

    def sweep(self) -> None:
        """About once a second: files go on without the listeners that have stalled or left."""
        for channel in self.channels:
            if not channel.live and channel.acknowledged < channel.received:
                for taker in channel.takers:
                    taker.check_progress(self._listener_patience_s)
                channel.acknowledge()

    def end_all(self) -> None:
        """The streams are to go on in another run or another daemon, so none is told that it has ended."""
        for channel in self.channels:
            channel.end(None)

    def _take(self, session: Session, blocks: list[p.WireBlock]) -> None:
        handles, unknown = session.handles, None
        for handle, position, data in blocks:
            channel = handles.get(handle)
            if type(channel) is not Channel:
                unknown = handle
                continue
            try:
                channel.take(position, data)
            except Refused as error:
                self._refuse_stream(channel, error)
        for intake in self._intakes.values():
            if intake.since is None and intake.ready:
                intake.since = session.heard_at
        if unknown is not None:
            session.refuse(unknown, Refused("no_stream", f"no stream is open with the id {unknown}"))

    def _shed_load(self) -> None:
        for channel in self._probation.review():
            if not channel.ended:
                error = Refused("capacity", "the daemon cannot carry this stream and keep others on time")
                self._refuse_stream(channel, error)

    def _refuse_stream(self, channel: Channel, error: Refused) -> None:
        self._door.refusals += 1
        channel.session.refuse(channel.id, error)
        del channel.session.handles[channel.id]
        channel.end({"reason": f"refused: {error}"})

    def _handle(self, session: Session, message: p.FromClient) -> None:
        match message:
            case p.Open():
                self._open(session, message)
            case p.Listen():
                self._listen(session, message)
            case p.End(handle):
                self._end(session, handle, {})
            case p.Heard(handle, samples):
                if isinstance(taker := session.handles.get(handle), Taker):
                    taker.note_heard(samples)
                    if taker.channel:
                        taker.channel.acknowledge()
            case p.Status(handle):
                session.send(p.Reply(handle, self.status("listen" in session.rights)))
            case p.Hello():
                raise Refused("malformed", "this connection has already said hello")
            case p.Bye():
                self._door.drop(session)
            case p.Clip() | p.Speakers() | p.Enroll() | p.Remove() | p.Rename():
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
        channel = session.handles[request.id] = Channel(session, request, self._intakes)
        if holder:
            holder.end(None if holder.token == channel.token else {"reason": "its sender has gone"})
        self.channels[channel] = None
        self._live += channel.live
        if channel.live:
            self._probation.add(channel)
        self._metrics.streams_opened += 1
        session.send(p.Opened(request.id, channel.window))
        self._note_legs(channel)
        if request.name:
            self._named[request.name] = channel
            self._wake_listeners(request.name)

    def _admit(self) -> None:
        if len(self.channels) >= self._limit:
            raise Refused("capacity", f"the daemon has its limit of {self._limit} streams")
        files = any(time.monotonic() - intake.rationed_at < 2 for intake in self._intakes.values())
        live_load = 0.0 if files else max(self._run.loads.values(), default=0.0)
        if len(self.channels) >= ALWAYS_ADMITTED and self._metrics.near_capacity(live_load):
            raise Refused("capacity", "another stream would make those that are running late")

    def _listen(self, session: Session, request: p.Listen) -> None:
        session.require("listen")
        _check_handle(session, request)
        if self.listeners >= self._limit:
            raise Refused("capacity", f"the daemon has its limit of {self._limit} listeners")
        channel, taker = self._named.get(request.name), Taker(session, request)
        if channel and not channel.ended:
            self._join(channel, taker)
        elif request.wait:
            self._waiting[request.name].append(taker)
            session.send(p.Reply(request.id))
        else:
            raise Refused("no_stream", f"no stream is called '{request.name}'")
        session.handles[request.id] = taker
        self.listeners += 1

    def _join(self, channel: Channel, taker: Taker) -> None:
        channel.check_receiver(taker.request)
        place = channel.format.rate, channel.received
        taker.session.send(p.Listening(taker.id, *place, p.serial_of(channel.token), channel.live))
        channel.join(taker)
        self._note_legs(channel)

    def _wake_listeners(self, name: str) -> None:
        channel = self._named.get(name)
        for taker in self._waiting.pop(name, ()) if channel and not channel.ended else ():
            try:
                self._join(self._named[name], taker)
            except Refused as error:
                taker.session.refuse(taker.id, error)
                self._forget(taker)

    def _end(self, session: Session, handle: int, fields: dict[str, str]) -> None:
        held = session.handles.get(handle)
        if isinstance(held, Channel):
            held.end(fields)
        elif isinstance(held, Taker):
            if held.channel:
                held.channel.leave(held)
            elif name := held.request.name:
                self._waiting[name].remove(held)
                if not self._waiting[name]:
                    del self._waiting[name]
            self._forget(held)

    def _forget(self, taker: Taker) -> None:
        del taker.session.handles[taker.id]
        self.listeners -= 1

    def _clear_dropped(self) -> None:
        while self._door.dropped:
            session = self._door.dropped.pop()
            self._requests.forget(session)
            for handle in list(session.handles):
                self._end(session, handle, {"reason": "its sender has gone"})

    def _note_legs(self, channel: Channel) -> None:
        self._legs |= {leg.flow.stream.id: leg for leg in channel.legs}

    def _deliver(self) -> None:
        waiting = self._run.waiting
        while waiting:
            stream, port, block = waiting.popleft()
            leg = self._legs[stream.id]
            leg.channel.deliver(leg, None if port == "events" else leg.reported[port], block)

    def _done(self, receipt: Receipt) -> None:
        self._deliver()  # before any stream's id is used again
        if receipt.since is not None and receipt.live_blocks:
            latency_s = time.monotonic() - receipt.since
            self._metrics.add_latency(latency_s, receipt.live_blocks)
            self._probation.count_blocks(receipt.live_blocks, late=latency_s > self._run.graph.deadline_s)
        gone = []
        for flow in receipt.flows:
            leg: Leg = flow.owner
            leg.channel.acknowledge()
            stream = flow.stream.id
            if flow.end_serial and stream not in leg.intake.feed.flows and self._legs.get(stream) is leg:
                gone.append(self._legs.pop(stream))
        for leg in gone:  # only now, as a listener that this wakes may open a leg under one of their ids
            self._retire(leg)

    def _retire(self, leg: Leg) -> None:
        channel = leg.channel
        channel.legs.remove(leg)
        if channel.legs:
            return
        channel.finish()
        del self.channels[channel]
        self._live -= channel.live
        self._probation.discard(channel)
        if channel.session.handles.get(channel.id) is channel:
            del channel.session.handles[channel.id]
        if self._named.get(name := channel.name or "") is channel:
            del self._named[name]
        for taker in channel.takers:
            if taker.is_listener and channel.end_fields is None:
                self._waiting[name].append(taker)
            elif taker.is_listener:
                self._forget(taker)
        self._wake_listeners(name)

    def _gap(self, flow: Flow, gap: Event) -> None:
        self._metrics.add_gap(gap)
        if not flow.owner.reported:  # or else a report node passes it on
            flow.owner.channel.deliver(flow.owner, None, Block(flow.position, [gap]))

    def _stream_failed(self, stream: int, reason: str) -> None:
        log.warning("%s", reason)
        if leg := self._legs.get(stream):
            time_s = leg.flow.done / leg.flow.stream.format.rate
            leg.channel.tell({"type": "error", "time": time_s, "message": reason})

    def status(self, with_streams: bool) -> dict[str, object]:
        status = self._metrics.snapshot(self._run, self._door, len(self.channels), self.listeners)
        if with_streams:
            listed = list(self.channels)[:_MOST_LISTED]
            status["open_streams"] = [channel.describe() for channel in listed]
        return status


def _check_handle(session: Session, request: p.Open | p.Listen) -> None:
    if request.id in session.handles:
        raise Refused("id_taken", f"this connection already uses the id {request.id}")
    if request.name is not None and not 0 < len(request.name) <= p.MAX_NAME_CHARACTERS:
        raise Refused("name", f"a name has from 1 to {p.MAX_NAME_CHARACTERS} characters")
