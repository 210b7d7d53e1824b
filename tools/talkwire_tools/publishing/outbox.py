"""A queue between the audio and a receiver that may be slow or away."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from talkwire.errors import TalkwireError
from talkwire.frames import Event

MAX_WAITING = 10_000
MAX_AGE_S = 10.0
"""An automation should not act on what was said long ago."""
DRAIN_S = 3.0
_REPORT_S = 60.0
_log = logging.getLogger(__name__)


class Outbox:
    """Delivers events in order, on a thread of its own, and counts those that it could not.

    `deliver` gets an event and the seconds that it may still wait, and raises TalkwireError if it fails.
    """

    def __init__(self, receiver: str, deliver: Callable[[Event, float], None]) -> None:
        self._receiver, self._deliver = receiver, deliver
        self.undelivered = 0
        self._waiting: deque[tuple[float, Event]] = deque()
        self._unsettled = 0
        """Those that wait, and the one on its way."""
        self._changed, self._closed = threading.Condition(), False
        self._report_at = 0.0
        threading.Thread(target=self._run, name="talkwire-outbox", daemon=True).start()

    def put(self, event: Event) -> None:
        """Never waits for the receiver."""
        with self._changed:
            if len(self._waiting) == MAX_WAITING:
                self._waiting.popleft()
                self._settle(delivered=False)
            self._waiting.append((time.monotonic() + MAX_AGE_S, event))
            self._unsettled += 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._unsettled, DRAIN_S)
            self._closed = True
            self.undelivered += self._unsettled
            self._changed.notify_all()
        if self.undelivered:
            _log.warning("events not delivered to %s: %d in all", self._receiver, self.undelivered)

    def _settle(self, delivered: bool) -> None:
        self._unsettled -= 1
        self.undelivered += not delivered
        self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                deadline, event = self._waiting.popleft()
            fault = self._attempt(event, deadline - time.monotonic())
            with self._changed:
                if self._closed:
                    return
                self._settle(delivered=not fault)
            if fault and time.monotonic() >= self._report_at:
                self._report_at = time.monotonic() + _REPORT_S
                _log.warning(
                    "events not delivered to %s: %d so far; %s", self._receiver, self.undelivered, fault
                )

    def _attempt(self, event: Event, patience_s: float) -> str | None:
        """Why it failed, if it did."""
        if patience_s <= 0:
            return f"it is more than {MAX_AGE_S:g} s behind"
        try:
            self._deliver(event | {"undelivered": self.undelivered}, patience_s)
        except (TalkwireError, TypeError, ValueError) as error:  # the last two if it is not JSON
            return str(error)
        return None
