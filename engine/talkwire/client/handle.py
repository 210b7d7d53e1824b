"""Whatever has an id on a connection: a request, or a stream that is sent or listened to."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

from talkwire import protocol as p
from talkwire.errors import TalkwireError
from talkwire.frames import Event

_DONE = Future[None]()
"""Stands for every wait that is over before it begins, as it is for each block of a live stream."""
_DONE.set_result(None)


class Handle:
    """Waiting is by futures that carry no data, so that a wait can be cancelled and nothing is lost."""

    patience_s = math.inf
    """How long it waits for a daemon, if the client would wait longer."""

    def __init__(self, id: int, lock: AbstractContextManager[Any], handles: dict[int, "Handle"]) -> None:
        """`lock` and `handles` are its connection's, which calls the methods from `connected` down."""
        self.id, self.lock, self._handles, self.made_at = id, lock, handles, time.monotonic()
        self.accepted = self.finished = False
        self.error: TalkwireError | None = None
        self._waits: list[tuple[Callable[[], object], Future[None]]] = []

    def when(self, condition: Callable[[], object]) -> Future[None]:
        """Done once the condition holds or the handle has finished; fails if that has failed first."""
        with self.lock:
            if condition():
                return _DONE
            self._waits.append((condition, done := Future[None]()))
            self.changed()
        return done

    def changed(self) -> None:
        """Complete the waits whose conditions now hold."""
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
        self._handles.pop(self.id, None)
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
