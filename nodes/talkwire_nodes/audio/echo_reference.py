"""Brings what loudspeakers play onto a microphone's clock, as the reference for its echo canceller."""

import math
import queue
import statistics
import time
from collections import deque
from typing import Protocol

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.audio.devices import BLOCK_S, STALL_S
from talkwire_nodes.audio.echo import EchoCanceller
from talkwire_nodes.dsp.resample import Resampler

_WINDOW_S = 0.1
"""The pairing is judged over this time, plus the buffers of both devices, whose blocks come in bursts."""
_LEAST_AGE_S, _MOST_AGE_S = -0.003, 0.015


class OpenDevice(Protocol):
    rate: int
    buffer_s: float


class _Reference:
    """One loudspeaker's samples, paired one to one with a microphone's.

    The canceller needs the echo's delay to be constant, so samples are paired by count and not by time.
    Times only show when the pairing must move, after an underrun or much drift. A played block's age is
    how long before its partner from the microphone it came. If that is negative the microphone has to wait,
    and if it nears the loudspeaker's buffer the echo reaches the canceller before its cause.
    """

    def __init__(self, loudspeaker: OpenDevice, microphone: OpenDevice, hold_s: float) -> None:
        self.blocks: queue.SimpleQueue[tuple[Floats, float]] = queue.SimpleQueue()
        self._resampler = Resampler(loudspeaker.rate, microphone.rate)
        self._hold_s, self._patience_s = hold_s, loudspeaker.buffer_s
        self._most_age_s = max(_MOST_AGE_S, 0 if hold_s else loudspeaker.buffer_s - _MOST_AGE_S)
        window_s = _WINDOW_S + loudspeaker.buffer_s + microphone.buffer_s
        self._ages_s: deque[float] = deque(maxlen=round(window_s / BLOCK_S))
        self._samples, self._skip, self._played_s = np.empty(0, np.float32), 0, 0.0
        self.dry_s = BLOCK_S
        """For how long the loudspeaker has given nothing."""

    def pull(self, count: int, at_s: float) -> tuple[Floats, bool]:
        """The partners of `count` samples that were heard at `at_s`, and whether the pairing has moved."""
        at_s += self._hold_s
        shift = self._shift()
        if shift < 0:
            self._samples = np.pad(self._samples, (-shift * count, 0))
        self._skip += max(shift, 0) * count
        if not self._fill(self._skip + count, 0 if self.dry_s else at_s + self._patience_s):
            self.dry_s += BLOCK_S
            self._ages_s.clear()
            return np.zeros(count, np.float32), False
        moved, self.dry_s = bool(shift or self.dry_s), 0.0
        self._ages_s.append(at_s - self._played_s)
        samples = self._samples[self._skip :]
        self._samples, self._skip = samples[count:], 0
        return samples[:count], moved

    def _fill(self, count: int, deadline_s: float) -> bool:
        while len(self._samples) < count:
            try:
                block, self._played_s = self.blocks.get(timeout=max(0, deadline_s - time.monotonic()))
            except queue.Empty:
                return False
            self._samples = np.concatenate([self._samples, self._resampler.process(block)])
        return True

    def _shift(self) -> int:
        """How many blocks to skip or, if negative, to insert. A late microphone only ever adds to an age."""
        if len(self._ages_s) != self._ages_s.maxlen:
            return 0
        least_s, usual_s = min(self._ages_s), statistics.median(self._ages_s)
        if least_s <= self._most_age_s and usual_s >= _LEAST_AGE_S:
            return 0
        self._ages_s.clear()
        return math.floor((least_s if least_s > 0 else usual_s) / BLOCK_S)


class EchoControl:
    """Cancels, in one microphone's blocks, the echo of all that it is told has been played.

    Until something is played, the blocks pass untouched. With `hold_s`, each is paired with what is
    reported that much later, which suits a recording of the loudspeaker, since that is no earlier than
    the echo. Blocks that are not asked for within `max_delay_s` are dropped.
    """

    def __init__(self, microphone: OpenDevice, max_delay_s: float, hold_s: float = 0.0) -> None:
        self._microphone, self._hold_s = microphone, hold_s
        self._most_blocks = (max_delay_s + STALL_S) / BLOCK_S
        self._references: dict[OpenDevice, _Reference] = {}
        self._canceller: EchoCanceller | None = None

    def played(self, loudspeaker: OpenDevice, samples: Floats, at_s: float) -> None:
        """Called on the thread of the `loudspeaker`, with each block as the device takes it."""
        reference = self._references.get(loudspeaker)
        if not reference:
            reference = _Reference(loudspeaker, self._microphone, self._hold_s)
            self._references[loudspeaker] = reference
        if reference.blocks.qsize() < self._most_blocks:
            reference.blocks.put((samples, at_s))

    def process(self, samples: Floats, at_s: float) -> Floats:
        """`samples` is one block, which the microphone gave at `at_s` on the monotonic clock."""
        if not self._canceller:
            if not self._references:
                return samples
            self._canceller = EchoCanceller(self._microphone.rate)
        played = np.zeros(len(samples), np.float32)
        for loudspeaker, reference in self._references.copy().items():
            part, moved = reference.pull(len(samples), at_s)
            played += part
            if moved:
                self._canceller.reset()
            if reference.dry_s > STALL_S:
                del self._references[loudspeaker]
        return self._canceller.process(samples, played)


listening: set[EchoControl] = set()
"""Those that are to be told of every loudspeaker of this process."""


def announce(loudspeaker: OpenDevice, samples: Floats) -> None:
    """The device is taking these samples now."""
    for control in listening.copy():
        control.played(loudspeaker, samples, time.monotonic())
