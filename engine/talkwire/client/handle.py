"""Whatever has an id on a connection: a request, or a stream that is sent or listened to."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from talkwire import protocol as p
from talkwire.client.connection import Connection
from talkwire.errors import TalkwireError
from talkwire.frames import PACKETS, Block, Event, Format
from talkwire.utterance import Utterance

Item = Event | Format | Block
"""What a stream brings back: its events and, if asked for, the audio's format and then blocks of it."""


class Handle:
    """Waiting is by futures that carry no data, so that a wait can be cancelled and nothing is lost."""

    patience_s = math.inf
    """How long it waits for a daemon, if the client would wait longer."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.id, self.made_at = connection, next(connection.ids), time.monotonic()
        self.accepted = self.finished = False
        self.error: TalkwireError | None = None
        self._waits: list[tuple[Callable[[], object], Future[None]]] = []

    def when(self, condition: Callable[[], object]) -> Future[None]:
        """Done once the condition holds or the handle has finished; fails if that has failed first."""
        with self.connection.lock:
            self._waits.append((condition, done := Future[None]()))
            self.changed()
        return done

    def changed(self) -> None:
        waits, self._waits = self._waits, []
        for condition, done in waits:
            if not (condition() or self.finished or done.cancelled()):
                self._waits.append((condition, done))
            elif not done.set_running_or_notify_cancel():
                continue
            elif self.error and not condition():
                done.set_exception(self.error)
            else:
                done.set_result(None)

    def finish(self) -> None:
        self.finished = True
        self.connection.handles.pop(self.id, None)
        self.changed()

    def fail(self, error: TalkwireError) -> None:
        self.error = error
        self.finish()

    def connected(self) -> None:
        raise NotImplementedError

    def disconnected(self) -> None:
        pass

    def tend(self) -> None:
        """About once a second while the connection is up."""

    def on_message(self, message: p.FromDaemon) -> None:
        raise NotImplementedError

    def on_block(self, position: int, data: Any) -> None:
        raise ValueError("audio that was not asked for")

    def on_event(self, event: Event) -> None:
        raise ValueError("an event for a request")

    def on_ack(self, position: int) -> None:
        raise ValueError("an acknowledgement of audio that was not sent")


class Call(Handle):
    patience_s = p.EXPIRY_S

    def __init__(self, connection: Connection, messages: Callable[[int], Sequence[p.Message]]) -> None:
        super().__init__(connection)
        self._messages = messages(self.id)
        self.outcome: Future[Any] = Future()
        self.outcome.set_running_or_notify_cancel()
        connection.add(self)

    def connected(self) -> None:
        for message in self._messages:
            self.connection.post(message)

    def disconnected(self) -> None:
        self.fail(TalkwireError(f"the daemon at {self.connection.url} went away before it answered"))

    def on_message(self, message: p.FromDaemon) -> None:
        if isinstance(message, p.Reply):
            self.outcome.set_result(message.result)
            self.finish()

    def fail(self, error: TalkwireError) -> None:
        self.outcome.set_exception(error)
        super().fail(error)


class Receiving(Handle):
    """The side of a stream that comes from the daemon."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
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
        with self.connection.lock:
            return self.items.popleft() if self.items else None

    def close(self) -> None:
        """Leave the stream where it stands, and wait for nothing more."""
        with self.connection.lock:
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
        frames, step = (
            data if isinstance(data, list) else p.to_samples(data, "pcm16"),
            self._format.frame_samples,
        )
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
        pass

    def put(self, item: Item) -> None:
        self.items.append(item)
        self.changed()
