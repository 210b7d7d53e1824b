"""A stream's sender or one of its listeners, as the receiver of its events and perhaps of its audio."""

import time
from typing import Any, Protocol

from talkwire import protocol as p
from talkwire.frames import Format, gap_event
from talkwire.server.session import Session

_LIVE_UNHEARD_S = 1
"""A listener that is further behind a live stream loses audio, as it would no longer be hearing it live."""
_FILE_UNHEARD_S = 120
"""A file waits for a listener that is further behind. This bounds the memory that a listener needs."""
_OVERRUN_S = 30
"""How much further a file may get while it is told to wait. Only a sender that ignores its window does."""


class Followed(Protocol):
    """What a subscriber knows of its `ClientStream`."""

    live: bool

    def acknowledge(self) -> None: ...
    def recover(self) -> None: ...
    def leave(self, subscriber: "Subscriber") -> None: ...


class Subscriber:
    def __init__(self, session: Session, request: p.Open | p.Listen) -> None:
        self.session, self.id, self.receive, self.request = session, request.id, request.receive, request
        self.is_listener = isinstance(request, p.Listen)
        self.stream: Followed | None = None
        self._heard = 0
        """Of the samples given, how many the listener says that it has used."""
        self._given = 0
        self._waited_for_since: float | None = None
        self._stalled = False
        """It has kept a file waiting for too long, and is not waited for until it takes audio again."""
        self._format: Format | None = None
        self._lost: range | None = None
        """The samples that it has been left without, and has yet to be told of."""

    @property
    def holds_sender(self) -> bool:
        """It is so far behind a stream that can wait that the sender is to get no more credit."""
        can_wait = self.stream is not None and not self.stream.live
        return can_wait and not self._stalled and self._unheard_s > _FILE_UNHEARD_S

    @property
    def _unheard_s(self) -> float:
        return (self._given - self._heard) / self._format.rate if self._format else 0.0

    def note_heard(self, samples: int) -> None:
        if samples > self._heard:
            self._heard, self._waited_for_since, self._stalled = samples, None, False

    def check_progress(self, patience_s: float) -> None:
        """Called about once a second. A file stops waiting for a listener after `patience_s`."""
        if not self.holds_sender:
            self._waited_for_since = None
        elif self._waited_for_since is None:
            self._waited_for_since = time.monotonic()
        elif time.monotonic() - self._waited_for_since > patience_s:
            self._stalled = True

    def follow(self, stream: Followed | None) -> None:
        self.report_loss()
        self.stream, self._format = stream, None

    def give(self, form: Format, position: int, data: Any, end: int) -> None:
        """Pass on the frames from `position` to `end`, unless this is a listener that is too far behind."""
        assert self.stream
        if self._format is None:
            self._format = form
            coded = self.receive == "packets"
            self.session.send(p.Audio(self.id, form.rate, "packets" if coded else "pcm16", form.detail))
        if self.is_listener:
            if self._unheard_s > self._most_unheard_s(self.stream.live):
                self._lost = range(self._lost.start if self._lost else position, end)
                return
            if self._lost:
                self.report_loss()
                self.stream.recover()
            self._given += end - position
        self.session.update.blocks.append((self.id, position, data))

    def _most_unheard_s(self, live: bool) -> float:
        if not live:
            return _FILE_UNHEARD_S + (_OVERRUN_S if self.holds_sender else 0)
        # After a loss a live listener has to catch up by half, so that it gets one gap and not a stutter.
        return _LIVE_UNHEARD_S / (2 if self._lost else 1)

    def report_loss(self) -> None:
        if self._lost and self._format:
            gap = gap_event(self._lost.start, self._lost.stop, self._format.rate, "listener")
            self.session.event(self.id, gap)
        self._lost = None
