"""Turns new live streams away while blocks are late.

The gateway judges a stream when it opens. But a silent one costs nothing, so it is judged again here once it
has audio.
"""

import math
import time
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

ALWAYS_ADMITTED = 50
"""Up to this many streams, lateness is taken to come from elsewhere on the machine."""
_REVIEW_S = 0.25
"""A dozen blocks of each stream, and so soon enough to act before a live window of 1 s overflows."""
_LATE_SHARE = 0.1
"""A review is bad if more than this share of its blocks missed the deadline."""
_BAD_REVIEWS = 3
"""In a row, so that one stall turns nobody away."""
_MOST_SHED = 0.25
"""The share of the streams that is turned away at once, if every block is late."""
_PROBATION_S = 5.0
"""A stream that has been carried on time for this long is not the cause of later trouble."""


class LiveStream(Protocol):
    @property
    def has_audio(self) -> bool: ...


Stream = TypeVar("Stream", bound=LiveStream)


class Probation(Generic[Stream]):
    """Picks newcomers to turn away while blocks are late. A stream that has been carried on time is safe."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._reviewed_at = clock, clock()
        self._silent: dict[Stream, None] = {}
        self._newcomers: dict[Stream, float] = {}
        """When each began to send, oldest first."""
        self._established: set[Stream] = set()
        self._blocks = self._late_blocks = self._bad_reviews = 0
        self._late_at = -math.inf

    def add(self, stream: Stream) -> None:
        self._silent[stream] = None

    def discard(self, stream: Stream) -> None:
        self._silent.pop(stream, None)
        self._newcomers.pop(stream, None)
        self._established.discard(stream)

    def count_blocks(self, blocks: int, late: bool) -> None:
        self._blocks += blocks
        self._late_blocks += blocks if late else 0

    def review(self) -> list[Stream]:
        """The streams to turn away now. Call it as often as you like."""
        now = self._clock()
        if now - self._reviewed_at < _REVIEW_S or not self._blocks:
            return []
        late_share = self._late_blocks / self._blocks
        self._reviewed_at, self._blocks, self._late_blocks = now, 0, 0
        for stream in [stream for stream in self._silent if stream.has_audio]:
            del self._silent[stream]
            self._newcomers[stream] = now
        if late_share <= _LATE_SHARE:
            self._bad_reviews = 0
            self._establish(now)
            return []
        self._bad_reviews += 1
        if self._bad_reviews < _BAD_REVIEWS:
            return []
        self._bad_reviews, self._late_at = 0, now
        return self._take_newest(_MOST_SHED * late_share)

    def _establish(self, now: float) -> None:
        for stream, began_at in list(self._newcomers.items()):
            if now - max(began_at, self._late_at) >= _PROBATION_S:
                del self._newcomers[stream]
                self._established.add(stream)

    def _take_newest(self, share: float) -> list[Stream]:
        sending = len(self._newcomers) + len(self._established)
        count = min(math.ceil(share * sending), sending - ALWAYS_ADMITTED, len(self._newcomers))
        return [self._newcomers.popitem()[0] for _ in range(count)]
