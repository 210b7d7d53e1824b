"""One client's connection, as the daemon sees it."""

import time
from collections.abc import Callable
from typing import Any

from talkwire import protocol as p
from talkwire.errors import Refused
from talkwire.frames import Event


class Session:
    """What it is told within a turn of the daemon goes out as one update, when the transport flushes it."""

    def __init__(
        self,
        route: bytes,
        key: str,
        rights: list[str],
        transmit: Callable[[bytes, p.Message], None],
        flush_later: Callable[["Session"], None],
    ) -> None:
        self.route, self.key, self.rights = route, key, rights
        self._transmit, self._flush_later = transmit, flush_later
        self.handles: dict[int, Any] = {}
        """Its streams and subscriptions, by the id that the client chose."""
        self.heard_at = self.told_at = time.monotonic()
        self.closed = False
        self._update: p.Update | None = None

    @property
    def update(self) -> p.Update:
        if self._update is None:
            self._update = p.Update()
            self._flush_later(self)
        return self._update

    def event(self, handle: int, event: Event) -> None:
        self.update.events.append((handle, event if "speakers" in self.rights else only_the_named(event)))

    def send(self, message: p.Message) -> None:
        self.flush()
        if not self.closed:
            self.told_at = time.monotonic()
            self._transmit(self.route, message)

    def refuse(self, handle: int | None, error: Refused) -> None:
        self.send(p.Refusal(error.code, str(error), handle))

    def flush(self) -> None:
        update, self._update = self._update, None
        if update is not None and not self.closed:
            self.told_at = time.monotonic()
            self._transmit(self.route, update)

    def require(self, right: str) -> None:
        if right not in self.rights:
            raise Refused(
                "forbidden", f"this key lacks a right; make one with `talkwire keygen NAME --{right}`"
            )


def only_the_named(event: Event) -> Event:
    """A verdict that tells of nobody who is enrolled but the one it names. It keeps its fields."""
    if event.get("type") != "speaker":
        return event
    named = event.get("speaker")
    scores = {name: score for name, score in event.get("scores", {}).items() if name == named}
    return event | {"best": named, "scores": scores}
