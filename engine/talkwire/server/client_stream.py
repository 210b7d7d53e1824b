"""One client's stream inside the daemon."""

import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from talkwire import protocol as p
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import AUDIO, PACKETS, Block, Event, Format, end_event
from talkwire.samples import check_level
from talkwire.server.input_queue import InputQueue
from talkwire.server.scheduler import Scheduler
from talkwire.server.session import Session
from talkwire.server.subscriber import Subscriber

_LIVE_WINDOW_S, _FILE_WINDOW_S = 1, 8
"""How much a sender may leave unacknowledged. A file's is longer, so that it can go in large batches."""
_MAX_WINDOW_SAMPLES = 1 << 18
"""Bounds the memory of a stream at a high rate."""
_RECOVERY_INTERVAL_S = 0.1
"""A recovery point costs bits, so requests that come this close together share one."""
_LEVEL_SAMPLES = 4096
"""Enough for the level that `status` shows, however large the latest block was."""


class ClientStream:
    """It enters the graph by `main_queue`, and by a second queue while somebody wants its PCM coded.

    Its sender is its first subscriber, and the others are listeners.
    """

    def __init__(self, session: Session, request: p.Open, schedulers: Mapping[str, Scheduler]) -> None:
        """Raises Refused, and then has opened nothing."""
        self.session, self.id, self.name, self.live = session, request.id, request.name, request.live
        self.encoding, self.format, self._schedulers = request.encoding, p.format_of(request), schedulers
        self.token = request.token or secrets.token_bytes(16)
        window_s = _LIVE_WINDOW_S if self.live else _FILE_WINDOW_S
        self.window = min(window_s * request.rate, _MAX_WINDOW_SAMPLES)
        self.received = self.acknowledged = request.start
        self.subscribers: list[Subscriber] = []
        self.queues: list[InputQueue] = []
        """Those that are still in the graph."""
        self.ended = False
        self.end_fields: dict[str, str] | None = {}
        """For the `end` event. With None there is no such event, since the stream goes on elsewhere."""
        self.speaker: Event | None = None
        """The latest event about the speech, while somebody is talking."""
        self._bitrate, self._recovered_at = request.bitrate, 0.0
        self._latest_block: Any = b""
        self._is_coded = self.encoding == "packets"
        self._relayed: list[Subscriber] = []
        """Those that want the audio as it is sent, and so get it without waiting for the graph."""
        self._encoder_queue: InputQueue | None = None
        port = "packets" if self._is_coded else "audio"
        self._check_route(port)
        self.check_receiver(request)
        self._frame_samples = self.format.frame_samples
        self._items_per_frame = p.ITEMS_PER_FRAME[self.encoding]
        if not isinstance(self._frame_samples, int) or not 0 < self._frame_samples <= request.rate // 10:
            raise Refused("format", "a packet must hold from one sample to a tenth of a second")
        self.main_queue = self._open_queue(port, {})
        self.join(Subscriber(session, request))

    @property
    def has_audio(self) -> bool:
        return self.received > self.main_queue.flow.stream.start

    def check_receiver(self, request: p.Open | p.Listen) -> None:
        """Raises Refused unless the graph can make what the request asks to receive."""
        if request.receive == "packets" and not self._is_coded:
            self._check_route("to_encode", PACKETS)
        elif request.receive == "pcm16" and self._is_coded:
            self._check_route("packets", AUDIO)

    def join(self, subscriber: Subscriber) -> None:
        subscriber.follow(self)
        if subscriber.request.receive == "as_sent":
            subscriber.receive = "packets" if self._is_coded else "pcm16"
        self.subscribers.append(subscriber)
        if subscriber.receive and (subscriber.receive == "packets") == self._is_coded:
            self._relayed.append(subscriber)
        if subscriber.receive == "packets" and not (self._is_coded or self._encoder_queue or self.ended):
            bitrate = self._bitrate or subscriber.request.bitrate
            self._encoder_queue = self._open_queue("to_encode", {"bitrate": bitrate} if bitrate else {})
        elif subscriber.receive and self.has_audio:
            self._recovered_at = 0.0
            self.recover()

    def leave(self, subscriber: Subscriber) -> None:
        self.subscribers.remove(subscriber)
        self._relayed = [other for other in self._relayed if other is not subscriber]
        subscriber.follow(None)
        if self._encoder_queue and not any(other.receive == "packets" for other in self.subscribers):
            if not self.ended:
                self._encoder_queue.end()
            self._encoder_queue = None

    def take(self, position: int, data: Any) -> None:
        """A block from the sender. Raises Refused."""
        if self.encoding != "pcm16" or type(data) is not bytes or len(data) & 1:
            self._check(data)
        if position < self.received or self.ended:
            raise Refused("position", "the stream has ended" if self.ended else "a block goes back in time")
        if not data:
            return
        end = position + len(data) // self._items_per_frame * self._frame_samples
        follows, self.received, self._latest_block = position == self.received, end, data
        self.main_queue.add(position, data, end, follows)
        if self._encoder_queue:
            self._encoder_queue.add(position, data, end, follows)
        if self._relayed:
            data = p.to_pcm16(p.to_samples(data, "float32")) if self.encoding == "float32" else data
            for subscriber in self._relayed:
                subscriber.give(self.format, position, data, end)

    def end(self, fields: dict[str, str] | None) -> None:
        """No more audio will come. `fields` become `end_fields`."""
        if not self.ended:
            self.ended, self.end_fields = True, fields
            for queue in filter(None, (self.main_queue, self._encoder_queue)):
                queue.end()

    def recover(self) -> None:
        """Have whoever codes this stream send a point from which it can be decoded exactly."""
        if time.monotonic() - self._recovered_at > _RECOVERY_INTERVAL_S:
            self._recovered_at = time.monotonic()
            if self._is_coded and not self.ended:
                self.session.send(p.Recover(self.id))
            elif self._encoder_queue:
                self._encoder_queue.flow_control.recover(self._encoder_queue.flow.stream.id)

    def tell(self, event: Event) -> None:
        if event.get("type") in ("speech_start", "speaker", "speech_end"):
            self.speaker = None if event["type"] == "speech_end" else event
        for subscriber in self.subscribers:
            subscriber.session.event(subscriber.id, event)

    def deliver(self, queue: InputQueue, form: Format | None, block: Block) -> None:
        """What reached a report node: events, which have no format here, or audio."""
        if form is None:
            for event in block.data:
                if event.get("type") == "end":
                    continue  # sent once every queue has ended
                if queue is self.main_queue:
                    self.tell(event)
                elif queue is self._encoder_queue and event.get("cause") != "source":
                    for subscriber in self._subscribers_of("packets"):
                        subscriber.session.event(subscriber.id, event)
        elif form.kind == PACKETS.kind and queue is self._encoder_queue:
            self._give("packets", form, block, block.data)
        elif form.kind == AUDIO.kind and self._is_coded:
            self._latest_block = block.data
            if self._subscribers_of("pcm16"):
                self._give("pcm16", form, block, p.to_pcm16(block.data))

    def acknowledge(self) -> None:
        """Acknowledgements are the sender's credit, so a file waits while they are held back."""
        if not self.live and not self.ended and any(each.holds_sender for each in self.subscribers):
            return
        done = self.main_queue.flow.done
        if self._encoder_queue and self._encoder_queue.flow.done < done:
            done = self._encoder_queue.flow.done
        if done > self.acknowledged:
            self.acknowledged = done
            self.session.update.acks.append((self.id, done))

    def finish(self) -> None:
        """Every queue has left the graph."""
        for subscriber in self.subscribers:
            subscriber.follow(None)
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
            "listeners": len(self.subscribers) - 1,
            "level_db": self._level_db(),
            "talking": self.speaker is not None,
            "speaker": verdict.get("speaker"),
            "voice": verdict.get("voice"),
            "confidence": verdict.get("confidence"),
        }

    def _level_db(self) -> float | None:
        """Of the latest block, against full scale."""
        latest = self._latest_block
        if isinstance(latest, bytes):
            latest = p.to_samples(latest, self.encoding)
        if not isinstance(latest, np.ndarray) or not len(latest):
            return None
        return round(10 * float(np.log10(np.mean(np.square(latest[-_LEVEL_SAMPLES:])) + 1e-10)), 1)

    def _subscribers_of(self, receive: p.Receive) -> list[Subscriber]:
        return [subscriber for subscriber in self.subscribers if subscriber.receive == receive]

    def _give(self, receive: p.Receive, form: Format, block: Block, data: Any) -> None:
        for subscriber in self._subscribers_of(receive):
            subscriber.give(form, block.position, data, block.position + len(block.data) * form.frame_samples)

    def _check(self, data: Any) -> None:
        if self._is_coded:
            if not isinstance(data, list) or max(map(len, data), default=0) > p.MAX_PACKET_BYTES:
                raise Refused(
                    "malformed", f"expected an array of packets of up to {p.MAX_PACKET_BYTES} bytes"
                )
        elif not isinstance(data, bytes) or len(data) % self._items_per_frame:
            raise Refused("malformed", f"expected bytes that hold whole {self.encoding} samples")
        else:
            try:
                check_level(np.frombuffer(data, "<f4"))
            except TalkwireError as error:
                raise Refused("malformed", str(error)) from None

    def _check_route(self, port: str, reported: Format | None = None) -> None:
        if port not in self._schedulers:
            raise Refused("format", f"nothing in this daemon's graph takes the clients' `{port}`")
        try:
            formats = self._schedulers[port].flow_control.reported(self.format)
        except TalkwireError as error:
            raise Refused("format", str(error)) from None
        if reported and reported.kind not in formats:
            raise Refused("format", f"this daemon's graph does not report {reported.kind} for such a stream")

    def _open_queue(self, port: str, options: dict[str, Any]) -> InputQueue:
        scheduler = self._schedulers[port]
        flow = scheduler.flow_control.open(self.name or "", self.format, self.received, self.live, options)
        queue = InputQueue(
            scheduler.flow_control, flow, self.encoding, self.window, scheduler.ready.setdefault
        )
        flow.owner = Input(self, queue)
        self.queues.append(queue)
        return queue


class Input(NamedTuple):
    """The owner of a flow in a daemon's graph."""

    stream: ClientStream
    queue: InputQueue
