"""The side of a stream that comes from the daemon, which senders and listeners have alike."""

from collections import deque
from concurrent.futures import Future
from typing import Any

from talkwire import protocol as p
from talkwire.client.connection import Connection
from talkwire.client.handle import Handle
from talkwire.errors import TalkwireError
from talkwire.frames import PACKETS, Block, Event, Format
from talkwire.utterance import Utterance

Item = Event | Format | Block
"""What a stream brings back: its events and, if asked for, the audio's format and then blocks of it."""


class Receiving(Handle):
    def __init__(self, connection: Connection) -> None:
        super().__init__(next(connection.ids), connection.lock, connection.handles)
        self.connection = connection
        self.items: deque[Item] = deque()
        self.live = False
        self._format: Format | None = None
        self._expected = 0
        self._utterance = Utterance()

    @property
    def judged_s(self) -> float:
        """The daemon is known to have sent every event about the audio before this."""
        return 0.0

    def ready(self) -> Future[None]:
        return self.when(lambda: self.items)

    def pop(self) -> Item | None:
        with self.lock:
            return self.items.popleft() if self.items else None

    def close(self) -> None:
        """Leave the stream where it stands, and wait for nothing more."""
        with self.lock:
            if not self.finished:
                self.connection.post(p.End(self.id))
                self.finish()

    def disconnected(self) -> None:
        self._close_utterance()

    def fail(self, error: TalkwireError) -> None:
        self._close_utterance()
        super().fail(error)

    def _close_utterance(self) -> None:
        for event in self._utterance.close(self.judged_s):
            self.put(event)

    def on_message(self, message: p.FromDaemon) -> None:
        if isinstance(message, p.Audio) and (form := p.format_of(message)) != self._format:
            if not isinstance(form.frame_samples, int) or form.frame_samples < 1:
                raise ValueError("packets of no length")
            self._format, self._expected = form, 0
            self.put(form)

    def on_block(self, position: int, data: Any) -> None:
        if self._format is None or isinstance(data, list) != (self._format.kind == PACKETS.kind):
            raise ValueError("audio in a format that was not announced")
        frames = data if isinstance(data, list) else p.to_samples(data, "pcm16")
        step = self._format.frame_samples
        # What a sender repeats after a broken connection may have come through before.
        repeated = min(len(frames), max(0, -((position - self._expected) // step)))
        self.used(repeated * step)
        if repeated < len(frames):
            self._expected = position + len(frames) * step
            self.put(Block(position + repeated * step, frames[repeated:]))

    def on_event(self, event: Event) -> None:
        self._utterance.see(event)
        self.put(event)
        if event["type"] == "end":
            self.finish()

    def used(self, samples: int) -> None:
        """That much audio has been read or skipped. A listener tells the daemon."""

    def put(self, item: Item) -> None:
        self.items.append(item)
        self.changed()
