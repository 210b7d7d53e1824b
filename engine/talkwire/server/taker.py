"""A stream's sender or one of its listeners, as the receiver of its events and perhaps of its audio."""

import time
from typing import TYPE_CHECKING, Any

from talkwire import protocol as p
from talkwire.frames import Format, gap_event
from talkwire.server.door import Session

if TYPE_CHECKING:
    from talkwire.server.channel import Channel

_UNHEARD_S = {True: 1, False: 120}
"""How far a listener may fall behind before a live stream leaves it out, and before a file waits for it."""
_OVERRUN_S = 30
"""How much further a file may get while it is told to wait. Only a sender that ignores its window does."""


class Taker:
    def __init__(self, session: Session, request: p.Open | p.Listen) -> None:
        self.session, self.id, self.receive, self.request = session, request.id, request.receive, request
        self.is_listener = isinstance(request, p.Listen)
        self.channel: Channel | None = None
        self._heard = 0
        """Of the samples given, how many the listener says that it has used."""
        self._given = 0
        self._waited_for_since: float | None = None
        self._stalled = False
        """It has kept a file waiting for too long, and is not waited for until it takes audio again."""
        self._format: Format | None = None
        self._lost: tuple[int, int] | None = None

    @property
    def holds_sender(self) -> bool:
        """It is so far behind a stream that can wait that the sender is to get no more credit."""
        can_wait = self.channel is not None and not self.channel.live
        return can_wait and not self._stalled and self._unheard_s > _UNHEARD_S[False]

    @property
    def _unheard_s(self) -> float:
        return (self._given - self._heard) / self._format.rate if self._format else 0.0

    def note_heard(self, samples: int) -> None:
        if samples > self._heard:
            self._heard, self._waited_for_since, self._stalled = samples, None, False

    def check_progress(self, patience_s: float) -> None:
        """About once a second."""
        if not self.holds_sender:
            self._waited_for_since = None
        elif self._waited_for_since is None:
            self._waited_for_since = time.monotonic()
        elif time.monotonic() - self._waited_for_since > patience_s:
            self._stalled = True

    def follow(self, channel: "Channel | None") -> None:
        self.report_loss()
        self.channel, self._format = channel, None

    def give(self, form: Format, position: int, data: Any, end: int) -> None:
        assert self.channel
        if self._format is None:
            self._format = form
            coded = self.receive == "packets"
            self.session.send(p.Audio(self.id, form.rate, "packets" if coded else "pcm16", form.detail))
        if self.is_listener:
            if self._unheard_s > self._most_unheard_s(self.channel.live):
                self._lost = (self._lost[0] if self._lost else position), end
                return
            if self._lost:
                self.report_loss()
                self.channel.recover()
            self._given += end - position
        self.session.update.blocks.append((self.id, position, data))

    def _most_unheard_s(self, live: bool) -> float:
        if self.holds_sender:
            return _UNHEARD_S[live] + _OVERRUN_S
        # After a loss a live listener has to catch up by half, so that it gets one gap and not a stutter.
        return _UNHEARD_S[live] / (2 if live and self._lost else 1)

    def report_loss(self) -> None:
        if self._lost and self._format:
            self.session.event(self.id, gap_event(*self._lost, self._format.rate, "listener"))
        self._lost = None
