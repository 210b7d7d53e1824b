"""A stream's sender or one of its listeners, as the receiver of its events and perhaps of its audio."""

from typing import TYPE_CHECKING, Any

from talkwire import protocol as p
from talkwire.frames import Format, gap_event
from talkwire.server.door import Session

if TYPE_CHECKING:
    from talkwire.server.channel import Channel

_UNHEARD_S = {True: 1, False: 120}
"""How far a listener may fall behind a live stream, and a file."""


class Taker:
    def __init__(self, session: Session, request: p.Open | p.Listen) -> None:
        self.session, self.id, self.receive, self.request = session, request.id, request.receive, request
        self.is_listener = isinstance(request, p.Listen)
        self.channel: Channel | None = None
        self.heard = 0
        """Of the samples given, how many the listener says that it has used."""
        self._given = 0
        self._format: Format | None = None
        self._lost: tuple[int, int] | None = None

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
            # After a loss it has to catch up by half, so that it gets one gap and not a stutter.
            if self._given - self.heard > _UNHEARD_S[self.channel.live] * form.rate // (
                2 if self._lost else 1
            ):
                self._lost = (self._lost[0] if self._lost else position), end
                return
            if self._lost:
                self.report_loss()
                self.channel.recover()
            self._given += end - position
        self.session.update.blocks.append((self.id, position, data))

    def report_loss(self) -> None:
        if self._lost and self._format:
            self.session.event(self.id, gap_event(*self._lost, self._format.rate, "listener"))
        self._lost = None
