"""A stream on its way to the daemon: what it has yet to send, and what it may have to send again."""

import secrets
import time
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import msgspec
from numpy.typing import ArrayLike

from talkwire import protocol as p
from talkwire.client.connection import Connection
from talkwire.client.receiving import Receiving
from talkwire.errors import TalkwireError
from talkwire.frames import gap_event
from talkwire.samples import to_floats

Frames = ArrayLike | bytes | Sequence[bytes]
"""Mono audio as `to_floats` takes it, or packets."""
_LIVE_WAIT_S = 1.0
"""Live audio that has waited this long to be sent is dropped."""
_LIVE_BACKLOG_S = 60
"""Bounds the memory of a live stream that is given audio faster than real time."""
_PIECES_PER_WINDOW = 4
"""Audio is cut this fine, so that more can be sent before the whole window is acknowledged."""


class _Piece(NamedTuple):
    position: int
    end: int
    data: Any
    made_at: float


class Sending(Receiving):
    def __init__(self, connection: Connection, request: p.Open, packets_per_message: int) -> None:
        super().__init__(connection)
        self._request = msgspec.structs.replace(request, id=self.id, token=secrets.token_bytes(16))
        self._frame_samples, self._items_per_frame = (
            p.format_of(request).frame_samples,
            p.ITEMS_PER_FRAME[request.encoding],
        )
        self._group = packets_per_message if request.encoding == "packets" else 1
        self.position = self.acknowledged = request.start
        self.live, self.recovery_wanted = request.live, False
        self._held: list[bytes] = []
        """Packets that do not yet fill a message. They end at `position`."""
        self._unsent: deque[_Piece] = deque()
        self._unacknowledged: deque[_Piece] = deque()
        self._unsent_samples = self._on_the_way = self._window = 0
        self._is_open = self._ending = self._end_sent = False
        connection.add(self)

    @property
    def judged_s(self) -> float:
        return self.acknowledged / self._request.rate

    def write(self, frames: Frames, position: int | None) -> Future[None]:
        """Done when there is room for more."""
        data = self._on_wire(frames)
        with self.lock:
            if self.finished or self._ending:
                raise self.error or TalkwireError("the stream has ended")
            if position is not None and position != self.position:
                if position < self.position:
                    raise TalkwireError(f"position {position} is before the stream's, {self.position}")
                self._queue_held(len(self._held))
                self.position = position
            start, self.position = self.position, self.position + self._samples(data)
            if isinstance(data, list):
                self._held += data
                self._queue_held(len(self._held) // self._group * self._group)
            else:
                self._queue(start, data)
            self._transmit()
            return self.when(lambda: self._request.live or self._unsent_samples <= self._window)

    def end(self) -> None:
        with self.lock:
            self._queue_held(len(self._held))
            self._ending = True
            self._transmit()

    def connected(self) -> None:
        self._drop_stale()
        start = self._unsent[0].position if self._unsent else self.position - self._samples(self._held)
        if self.accepted:
            self.put(gap_event(self.acknowledged, start, self._request.rate, "reconnect"))
            self.acknowledged, self.recovery_wanted = start, True
        self.connection.post(msgspec.structs.replace(self._request, start=start))

    def disconnected(self) -> None:
        super().disconnected()
        self._unsent.extendleft(reversed(self._unacknowledged))
        self._unacknowledged.clear()
        self._unsent_samples, self._on_the_way = self._unsent_samples + self._on_the_way, 0
        self._is_open = self._end_sent = False

    def on_message(self, message: p.FromDaemon) -> None:
        if isinstance(message, p.Opened):
            self._window, self._is_open, self.accepted = message.window, True, True
            self._transmit()
            self.changed()
        elif isinstance(message, p.Recover):
            self.recovery_wanted = True
        super().on_message(message)

    def on_ack(self, position: int) -> None:
        self.acknowledged, pieces = position, self._unacknowledged
        while pieces and pieces[0].position < position:
            piece = pieces.popleft()
            self._on_the_way -= min(position, piece.end) - piece.position
            if piece.end > position:
                rest = piece.data[
                    (position - piece.position) // self._frame_samples * self._items_per_frame :
                ]
                pieces.appendleft(piece._replace(position=position, data=rest))
        if self._unsent:
            self._transmit()
        self.changed()

    def _samples(self, data: Any) -> int:
        return len(data) // self._items_per_frame * self._frame_samples

    def _on_wire(self, frames: Any) -> bytes | list[bytes]:
        encoding = self._request.encoding
        if encoding == "packets":
            packets = list(frames) if isinstance(frames, Iterable) else [frames]
            if not all(isinstance(packet, bytes) and len(packet) <= p.MAX_PACKET_BYTES for packet in packets):
                raise TalkwireError(f"expected a list of packets, each of up to {p.MAX_PACKET_BYTES} bytes")
            return packets
        if encoding == "pcm16" and isinstance(frames, bytes) and len(frames) % 2 == 0:
            return frames
        samples = to_floats(frames)
        if samples.shape[1] > 1:  # a plain mean would silence channels in opposite phase
            raise TalkwireError(
                f"a stream is mono, and this has {samples.shape[1]} channels; send one of them"
            )
        samples = samples.reshape(-1)
        return p.to_pcm16(samples) if encoding == "pcm16" else samples.astype("<f4").tobytes()

    def _queue_held(self, count: int) -> None:
        self._queue(self.position - self._samples(self._held), self._held[:count])
        del self._held[:count]

    def _queue(self, position: int, data: Any) -> None:
        step = max(1, self._window // _PIECES_PER_WINDOW // self._frame_samples) * self._items_per_frame
        start, now = position, time.monotonic()
        for offset in range(0, len(data), step):
            part = data[offset : offset + step]
            self._unsent.append(_Piece(position, position := position + self._samples(part), part, now))
        self._unsent_samples += position - start

    def _drop_stale(self) -> None:
        """The newest piece stays, so that the daemon sees the jump and reports the gap."""
        unsent, most = self._unsent, _LIVE_BACKLOG_S * self._request.rate
        while self._request.live and len(unsent) > 1:
            if time.monotonic() - unsent[0].made_at < _LIVE_WAIT_S and self._unsent_samples <= most:
                return
            self._unsent_samples -= self._samples(unsent.popleft().data)

    def _transmit(self) -> None:
        """Post as much as the window allows, and after the last of it the end."""
        self._drop_stale()
        unsent = self._unsent
        while self._is_open and unsent:
            position, end, data, _ = unsent[0]
            if self._on_the_way + end - position > self._window:
                break
            self._unacknowledged.append(unsent.popleft())
            self._on_the_way += end - position
            self._unsent_samples -= end - position
            size = sum(map(len, data), 2 * len(data)) if isinstance(data, list) else len(data)
            self.connection.post_block((self.id, position, data), size)
        if self._is_open and self._ending and not unsent and not self._end_sent:
            self._end_sent = True
            self.connection.post(p.End(self.id))
