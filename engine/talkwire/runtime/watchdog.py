"""Tells a peer that hangs from a pause of the whole machine."""

import time
from collections.abc import Callable

_LONGEST_STEP_S = 2.0
"""It is asked every second. A longer step means that this process stood still too, and counts for no more."""


class Watchdog:
    """Counts how long each peer has been silent while this process was there to hear it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._counted_at = clock, clock()
        self.silent_s: dict[str, float] = {}
        """Of each peer that is watched."""
        self._limit_s: dict[str, float] = {}

    def expect(self, peer: str, within_s: float) -> None:
        """The peer has started or been heard, and owes its next sign of life within this time."""
        self._count()
        self.silent_s[peer], self._limit_s[peer] = 0.0, within_s

    def overdue(self) -> dict[str, float]:
        """The limit of each peer that has passed it. Those are no longer watched."""
        self._count()
        late = {peer: limit_s for peer, limit_s in self._limit_s.items() if self.silent_s[peer] > limit_s}
        for peer in late:
            self.forget(peer)
        return late

    def forget(self, peer: str) -> None:
        self.silent_s.pop(peer, None)
        self._limit_s.pop(peer, None)

    def _count(self) -> None:
        before, self._counted_at = self._counted_at, self._clock()
        for peer in self.silent_s:
            self.silent_s[peer] += min(self._counted_at - before, _LONGEST_STEP_S)
