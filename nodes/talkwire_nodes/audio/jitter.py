"""The buffer between audio that arrives unevenly, on the sender's clock, and a device with its own."""

import math
import threading
from collections import deque

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.dsp.resample import Resampler

_PERIOD_S = 0.5
_PERIODS = 20
"""The worst lateness of each of this many periods is remembered."""
_SETTLE_S = 1.0
"""The speed is set so as to remove an error in the delay over this time."""
_MOST_SPEED_CHANGE = 0.01  # a sixth of a semitone
_PAUSE_LEVEL = 0.03  # 30 dB under recent peaks
_PEAK_MEMORY_S = 3.0
_PAUSE_EXCESS_S = 0.015
"""Pauses are shortened while the delay is more than this over its aim."""
_MOST_HELD_S = 5.0
_MOST_GAP_S = 2.0
_SMOOTH_S = 0.002


class _Varispeed(Resampler):
    """A resampler whose ratio can be nudged between blocks."""

    _STEPS = 1 << 16

    def __init__(self, rate: int, new_rate: int) -> None:
        super().__init__(rate, new_rate - 1)  # an odd ratio gets a fine table of phases
        self._rate, self._up = rate, new_rate * self._STEPS
        self.set_speed(1.0)

    def set_speed(self, speed: float) -> None:
        self._down = round(self._rate * self._STEPS * speed) | 1  # never a ratio of 1, which skips the filter


class JitterBuffer:
    """Takes blocks at `rate` from one thread, and gives audio at `device_rate` to another.

    Its only clock is the count of samples pulled. A block's lateness is that clock less the block's place
    in the stream. Live audio is delayed by the worst lateness that has come twice of late, plus `margin_s`,
    and is steered there by playing up to 1 % fast or slow and by shortening pauses. Audio that is more
    than `max_excess_s` behind that is skipped. Audio that is not live is all played, at its own speed.
    """

    def __init__(
        self,
        rate: int,
        device_rate: int,
        live: bool = True,
        margin_s: float = 0.01,
        max_excess_s: float = 0.25,
    ) -> None:
        self._rate, self._device_rate, self._live = rate, device_rate, live
        self._margin_s, self._max_excess_s = margin_s, max_excess_s
        self._resampler = (_Varispeed if live else Resampler)(rate, device_rate)
        self._next_position: int | None = None
        self._pushed = 0
        self._worst: deque[float] = deque(maxlen=_PERIODS)
        self._period = -1
        self._usual_s = -math.inf
        self._peak = 0.0
        self._fade = np.linspace(1, 0, round(_SMOOTH_S * device_rate), dtype=np.float32)
        self._lock = threading.Lock()  # for all that follows
        self._blocks: deque[Floats] = deque()
        self._held = self._pulled = 0
        self._dry, self._spliced, self._last = True, False, 0.0
        self.underruns = 0
        """How often the device found too little to play."""
        self.skipped_s = 0.0
        """Audio that was dropped for being too late, pauses aside."""

    @property
    def held_s(self) -> float:
        return self._held / self._device_rate

    def push(self, position: int, samples: Floats) -> None:
        """A jump in position is played as silence, unless its time has already passed."""
        if not len(samples):
            return
        missing = 0 if self._next_position is None else position - self._next_position
        self._next_position = position + len(samples)
        if self._live and missing > self._max_excess_s * self._rate:
            self._forget()
        elif missing > 0:
            self._add(np.zeros(min(missing, round(_MOST_GAP_S * self._rate)), np.float32), missing=True)
        self._add(samples)

    def finish(self) -> None:
        """No more is coming, so the resampler's last few milliseconds can be played."""
        self._append(self._resampler.flush())

    def pull(self, count: int) -> Floats:
        """The next `count` samples to play, with silence for any that have not come."""
        output = np.zeros(count, np.float32)
        with self._lock:
            filled = 0
            for part in self._remove(count):
                output[filled : filled + len(part)] = part
                filled += len(part)
            if self._spliced and filled:
                self._smooth(output[:filled], self._last)
                self._spliced = False
            if filled < count:
                self._smooth(output[filled:], output[filled - 1] if filled else self._last)
                self.underruns += not self._dry
                self._dry = self._spliced = self._live
            self._pulled += count
            self._last = output[-1] if count else self._last
        return output

    def _add(self, samples: Floats, missing: bool = False) -> None:
        if self._live:
            samples = self._steer(samples, missing)
        self._append(self._resampler.process(samples))

    def _steer(self, samples: Floats, missing: bool) -> Floats:
        """Set the speed for a block, and return what is to be played of it."""
        assert isinstance(self._resampler, _Varispeed)
        length_s = len(samples) / self._rate
        with self._lock:
            now_s, held_s, dry = self._pulled / self._device_rate, self.held_s, self._dry
        lateness_s = now_s - self._pushed / self._rate
        self._pushed += len(samples)
        if missing:  # only as much as puts the next block on time
            early_s = self._usual_s + self._margin_s - (lateness_s - length_s) - held_s
            return samples[: round(max(0.0, early_s) * self._rate)]
        self._note_lateness(lateness_s, now_s)
        if dry:
            self._append(np.zeros(round(self._margin_s * self._device_rate), np.float32))
            held_s += self._margin_s
        excess_s = held_s - self._margin_s - max(0.0, self._usual_s - lateness_s)
        if held_s > _MOST_HELD_S:  # the sender is faster than any clock
            self._forget()
            excess_s = held_s - self._margin_s
        if excess_s > self._max_excess_s:
            self._skip(excess_s)
            excess_s = 0.0
        change = excess_s / max(_SETTLE_S, 2 * length_s)
        self._resampler.set_speed(1 + min(max(change, -_MOST_SPEED_CHANGE), _MOST_SPEED_CHANGE))
        peak = float(np.abs(samples).max())
        self._peak = max(peak, self._peak * math.exp(-length_s / _PEAK_MEMORY_S))
        if excess_s > _PAUSE_EXCESS_S and peak <= _PAUSE_LEVEL * self._peak:
            return samples[round((excess_s - _PAUSE_EXCESS_S / 2) * self._rate) :]
        return samples

    def _note_lateness(self, lateness_s: float, now_s: float) -> None:
        """One stall says little about the next, so the worst period is left out."""
        period = int(now_s / _PERIOD_S)
        if period == self._period:
            self._worst[-1] = max(self._worst[-1], lateness_s)
            return
        self._usual_s = sorted(self._worst)[-2:][0] if self._worst else lateness_s
        self._period = period
        self._worst.append(lateness_s)

    def _forget(self) -> None:
        self._worst.clear()
        self._period = -1

    def _append(self, samples: Floats) -> None:
        if len(samples):
            with self._lock:
                self._blocks.append(samples)
                self._held += len(samples)
                self._dry = False

    def _skip(self, seconds: float) -> None:
        with self._lock:
            skipped = self._remove(round(seconds * self._device_rate))
            self.skipped_s += sum(map(len, skipped)) / self._device_rate
            self._spliced = True

    def _remove(self, count: int) -> list[Floats]:
        parts = []
        while count and self._blocks:
            block = self._blocks.popleft()
            if len(block) > count:
                self._blocks.appendleft(block[count:])
            parts.append(block[:count])
            count -= len(parts[-1])
            self._held -= len(parts[-1])
        return parts

    def _smooth(self, samples: Floats, previous: float) -> None:
        """Bend the start of `samples` to meet the sample before it, so that a splice does not click."""
        count = min(len(samples), len(self._fade))
        samples[:count] += (previous - samples[0]) * self._fade[:count]
