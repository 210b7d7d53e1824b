"""One client's stream inside the daemon."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from talkwire import protocol as p
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import AUDIO, PACKETS, Block, Event, Format, end_event
from talkwire.server.door import Session
from talkwire.server.intake import Intake, Leg
from talkwire.server.taker import Taker

_WINDOW_S = {True: 1, False: 8}
"""How much a live sender, and a file's, may leave unacknowledged."""
_MOST_WINDOW_SAMPLES = 1 << 18
_RECOVERY_INTERVAL_S = 0.1


class Channel:
    def __init__(self, session: Session, request: p.Open, intakes: Mapping[str, Intake]) -> None:
        """Raises Refused, and then has opened nothing."""
        self.session, self.id, self.name, self.live = session, request.id, request.name, request.live
        self.encoding, self.format, self._intakes = request.encoding, p.format_of(request), intakes
        self.token = request.token or secrets.token_bytes(16)
        self.window = min(_WINDOW_S[self.live] * request.rate, _MOST_WINDOW_SAMPLES)
        self.received = self.acknowledged = request.start
        self.takers: list[Taker] = []
        self.legs: list[Leg] = []
        """Those that are still in the graph."""
        self.ended = False
        self.end_fields: dict[str, str] | None = {}
        """For the `end` event. With None there is no such event, since the stream goes on elsewhere."""
        self.speaker: Event | None = None
        """The latest event about the speech, while somebody is talking."""
        self._bitrate, self._recovered_at = request.bitrate, 0.0
        self._latest: Any = b""
        self._coded = self.encoding == "packets"
        self._relayed: list[Taker] = []
        self._coded_leg: Leg | None = None
        port = "packets" if self._coded else "audio"
        self._check_route(port)
        self.check_receiver(request)
        self._frame_samples, self._unit = self.format.frame_samples, p.SAMPLE_BYTES[self.encoding]
        if not isinstance(self._frame_samples, int) or not 0 < self._frame_samples <= request.rate // 10:
            raise Refused("format", "a packet must hold from one sample to a tenth of a second")
        self.main_leg = self._open_leg(port, {})
        self.join(Taker(session, request))

    @property
    def has_audio(self) -> bool:
        return self.received > self.main_leg.flow.stream.start

    def check_receiver(self, request: p.Open | p.Listen) -> None:
        """Raises Refused unless the graph can make what the request asks to receive."""
        if request.receive == "packets" and not self._coded:
            self._check_route("to_encode", PACKETS)
        elif request.receive == "pcm16" and self._coded:
            self._check_route("packets", AUDIO)

    def join(self, taker: Taker) -> None:
        taker.follow(self)
        if taker.request.receive == "as_sent":
            taker.receive = "packets" if self._coded else "pcm16"
        self.takers.append(taker)
        if taker.receive and (taker.receive == "packets") == self._coded:
            self._relayed.append(taker)
        if taker.receive == "packets" and not (self._coded or self._coded_leg or self.ended):
            bitrate = self._bitrate or taker.request.bitrate
            self._coded_leg = self._open_leg("to_encode", {"bitrate": bitrate} if bitrate else {})
        elif taker.receive and self.has_audio:
            self._recovered_at = 0.0
            self.recover()

    def leave(self, taker: Taker) -> None:
        self.takers.remove(taker)
        self._relayed = [other for other in self._relayed if other is not taker]
        taker.follow(None)
        if self._coded_leg and not any(other.receive == "packets" for other in self.takers):
            if not self.ended:
                self._coded_leg.end()
            self._coded_leg = None

    def take(self, position: int, data: Any) -> None:
        """A block from the sender. Raises Refused."""
        if self.encoding != "pcm16" or type(data) is not bytes or len(data) & 1:
            self._check(data)
        if position < self.received or self.ended:
            raise Refused("position", "the stream has ended" if self.ended else "a block goes back in time")
        if not data:
            return
        end = position + len(data) // self._unit * self._frame_samples
        follows, self.received, self._latest = position == self.received, end, data
        self.main_leg.add(position, data, end, follows)
        if self._coded_leg:
            self._coded_leg.add(position, data, end, follows)
        if self._relayed:
            data = p.to_pcm16(p.to_samples(data, "float32")) if self.encoding == "float32" else data
            for taker in self._relayed:
                taker.give(self.format, position, data, end)

    def end(self, fields: dict[str, str] | None) -> None:
        if not self.ended:
            self.ended, self.end_fields = True, fields
            for leg in filter(None, (self.main_leg, self._coded_leg)):
                leg.end()

    def recover(self) -> None:
        """Have whoever codes this stream send a point from which it can be decoded exactly."""
        if time.monotonic() - self._recovered_at > _RECOVERY_INTERVAL_S:
            self._recovered_at = time.monotonic()
            if self._coded and not self.ended:
                self.session.send(p.Recover(self.id))
            elif self._coded_leg:
                self._coded_leg.intake.feed.recover(self._coded_leg.flow.stream.id)

    def tell(self, event: Event) -> None:
        if event.get("type") in ("speech_start", "speaker", "speech_end"):
            self.speaker = None if event["type"] == "speech_end" else event
        for taker in self.takers:
            taker.session.event(taker.id, event)

    def deliver(self, leg: Leg, form: Format | None, block: Block) -> None:
        """What reached a report node: events, which have no format here, or audio."""
        if form is None:
            for event in block.data:
                if event.get("type") == "end":
                    continue  # sent once every leg has ended
                if leg is self.main_leg:
                    self.tell(event)
                elif leg is self._coded_leg and event.get("cause") != "source":
                    for taker in self._takers_of("packets"):
                        taker.session.event(taker.id, event)
        elif form.kind == PACKETS.kind and leg is self._coded_leg:
            self._give("packets", form, block, block.data)
        elif form.kind == AUDIO.kind and self._coded:
            self._latest = block.data
            if self._takers_of("pcm16"):
                self._give("pcm16", form, block, p.to_pcm16(block.data))

    def acknowledge(self) -> None:
        """Acknowledgements are the sender's credit, so a file waits while they are held back."""
        if not self.live and not self.ended and any(taker.holds_sender for taker in self.takers):
            return
        done = self.main_leg.flow.done
        if self._coded_leg and self._coded_leg.flow.done < done:
            done = self._coded_leg.flow.done
        if done > self.acknowledged:
            self.acknowledged = done
            self.session.update.acks.append((self.id, done))

    def finish(self) -> None:
        """Every leg has left the graph."""
        for taker in self.takers:
            taker.follow(None)
        if self.end_fields is not None:
            self.tell(end_event(self.received, self.format.rate) | self.end_fields)

    def describe(self) -> dict[str, Any]:
        verdict = self.speaker or {}
        return {
            "name": self.name,
            "encoding": self.encoding,
            "rate": self.format.rate,
            "live": self.live,
            "time": self.acknowledged / self.format.rate,
            "listeners": len(self.takers) - 1,
            "level_db": self._level_db(),
            "talking": self.speaker is not None,
            "speaker": verdict.get("speaker"),
            "confidence": verdict.get("confidence"),
        }

    def _level_db(self) -> float | None:
        """Of the latest block, against full scale."""
        latest = (
            p.to_samples(self._latest, self.encoding) if isinstance(self._latest, bytes) else self._latest
        )
        if not isinstance(latest, np.ndarray) or not len(latest):
            return None
        return round(10 * float(np.log10(np.mean(np.square(latest[-4096:])) + 1e-10)), 1)

    def _takers_of(self, receive: p.Receive) -> list[Taker]:
        return [taker for taker in self.takers if taker.receive == receive]

    def _give(self, receive: p.Receive, form: Format, block: Block, data: Any) -> None:
        for taker in self._takers_of(receive):
            taker.give(form, block.position, data, block.position + len(block.data) * form.frame_samples)

    def _check(self, data: Any) -> None:
        if self._coded:
            if not isinstance(data, list) or max(map(len, data), default=0) > p.MAX_PACKET_BYTES:
                raise Refused(
                    "malformed", f"expected an array of packets of up to {p.MAX_PACKET_BYTES} bytes"
                )
        elif not isinstance(data, bytes) or len(data) % self._unit:
            raise Refused("malformed", f"expected bytes that hold whole {self.encoding} samples")
        elif not np.abs(np.frombuffer(data, "<f4")).max(initial=0) <= p.MAX_LEVEL:
            raise Refused("malformed", f"a sample is NaN or beyond {p.MAX_LEVEL:g}; full scale is 1")

    def _check_route(self, port: str, reported: Format | None = None) -> None:
        if port not in self._intakes:
            raise Refused("format", f"nothing in this daemon's graph takes the clients' `{port}`")
        try:
            formats = self._intakes[port].feed.reported(self.format)
        except TalkwireError as error:
            raise Refused("format", str(error)) from None
        if reported and reported.kind not in formats:
            raise Refused("format", f"this daemon's graph does not report {reported.kind} for such a stream")

    def _open_leg(self, port: str, options: dict[str, Any]) -> Leg:
        intake = self._intakes[port]
        flow = intake.feed.open(self.name or "", self.format, self.received, self.live, options)
        leg = Leg(intake, flow, self, self.encoding, self.window)
        self.legs.append(leg)
        return leg
