"""A subscription to somebody else's stream."""

import time

import msgspec

from talkwire import protocol as p
from talkwire.client.connection import Connection
from talkwire.client.receiving import Item, Receiving
from talkwire.frames import Block, Event, gap_event

_CREDIT_S = 0.1
"""How often it says what it has heard: a tenth of how far a live listener may fall behind."""


class Listening(Receiving):
    def __init__(self, connection: Connection, request: p.Listen) -> None:
        super().__init__(connection)
        self._request = msgspec.structs.replace(request, id=self.id)
        self._serial: bytes | None = None
        """Identifies the stream, so that another of the same name is not taken for it."""
        self._reached_s = 0.0
        self._heard = self._told = 0
        self._seeking_since: float | None = None
        connection.add(self)

    def connected(self) -> None:
        # Its sender may not be back yet. And audio that is still queued here is none of the new session's.
        wait = self._request.wait or self.accepted
        self._heard = self._told = -sum(self._samples(item) for item in self.items if isinstance(item, Block))
        self._seeking_since = time.monotonic() if self._serial else None
        self.connection.post(msgspec.structs.replace(self._request, wait=wait))

    def tend(self) -> None:
        if self._seeking_since and time.monotonic() - self._seeking_since > self.connection.reconnect_s:
            self._give_up("it did not come back after the connection broke")

    def pop(self) -> Item | None:
        with self.lock:
            if isinstance(item := super().pop(), Block):
                self.used(self._samples(item))
            return item

    def used(self, samples: int) -> None:
        self._heard += samples
        if self._format and self._heard - max(self._told, 0) >= _CREDIT_S * self._format.rate:
            self._told = self._heard
            self.connection.post(p.Heard(self.id, self._heard))

    def put(self, item: Item) -> None:
        if isinstance(item, Block) and self._format:
            self._reached_s = self._expected / self._format.rate
        super().put(item)

    def on_event(self, event: Event) -> None:
        if not self._request.receive or event.get("cause") == "listener":
            self._reached_s = max(self._reached_s, event.get("end", 0), event["time"])
        super().on_event(event)

    def on_message(self, message: p.FromDaemon) -> None:
        self.accepted = True
        if isinstance(message, p.Listening):
            self._join(message)
        super().on_message(message)
        self.changed()

    def _join(self, stream: p.Listening) -> None:
        if self._serial not in (None, stream.serial):
            self._give_up("another stream has its name")
            return
        if self._serial:
            reached = round(self._reached_s * stream.rate)
            self.put(gap_event(reached, max(reached, stream.position), stream.rate, "reconnect"))
        self._reached_s = max(self._reached_s, stream.position / stream.rate)
        self._serial, self.live, self._seeking_since = stream.serial, stream.live, None

    def _give_up(self, reason: str) -> None:
        self.connection.post(p.End(self.id))
        self.on_event({"type": "end", "time": self._reached_s, "reason": reason})

    def _samples(self, block: Block) -> int:
        return len(block.data) * (self._format.frame_samples if self._format else 1)
