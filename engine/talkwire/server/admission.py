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
"""A review is bad only if more than this share of its blocks missed the deadline."""
_SLACK = 0.5
"""And only if none took less than this share of it. Stalls delay some blocks; too many streams delay all."""
_BAD_REVIEWS = 3
"""With no good one between. Those in which a backlog shrinks do not count, so one stall turns nobody away."""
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

    def __init__(self, deadline_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._deadline_s, self._clock, self._reviewed_at = deadline_s, clock, clock()
        self._silent: dict[Stream, None] = {}
        self._newcomers: dict[Stream, float] = {}
        """When each began to send, oldest first."""
        self._established: set[Stream] = set()
        self._blocks = self._late_blocks = self._bad_reviews = 0
        self._late_at = -math.inf
        self._least_s: dict[int, float] = {}
        """The least latency of each origin since the last review. One may be full while another is not."""
        self._last_least_s = 0.0

    def add(self, stream: Stream) -> None:
        self._silent[stream] = None

    def discard(self, stream: Stream) -> None:
        self._silent.pop(stream, None)
        self._newcomers.pop(stream, None)
        self._established.discard(stream)

    def count_blocks(self, origin: int, blocks: int, latency_s: float) -> None:
        self._blocks += blocks
        self._late_blocks += blocks if latency_s > self._deadline_s else 0
        self._least_s[origin] = min(self._least_s.get(origin, math.inf), latency_s)

    def review(self) -> list[Stream]:
        """The streams to turn away now. Call it as often as you like."""
        now = self._clock()
        if now - self._reviewed_at < _REVIEW_S or not self._blocks:
            return []
        late_share = self._late_blocks / self._blocks
        self._reviewed_at, self._blocks, self._late_blocks = now, 0, 0
        least_s, self._least_s = max(self._least_s.values()), {}
        is_catching_up, self._last_least_s = least_s < self._last_least_s, least_s
        for stream in [stream for stream in self._silent if stream.has_audio]:
            del self._silent[stream]
            self._newcomers[stream] = now
        if late_share <= _LATE_SHARE or least_s < _SLACK * self._deadline_s:
            self._bad_reviews = 0
            self._establish(now)
            return []
        self._bad_reviews += not is_catching_up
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
