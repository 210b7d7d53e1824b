"""Sample rate conversion by a polyphase filter that holds back 4 ms at most between speech rates."""

import functools
import math

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Batch, Floats, Ints, convert_position
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import WIDTH, aligned, fma, load, splat, total
from talkwire_nodes.jit.stage import Stage

MIN_RATE, MAX_RATE = 1_000, 384_000
_KAISER_BETA = 7.86  # an 80 dB stop band
_CUTOFF = 0.975  # the -6 dB point, as a share of the lower Nyquist frequency
_MAX_PHASES = 2048  # per period of the lower rate; odd ratios such as 44101:16000 round to these
_TOGETHER = 8
# A stream's integers: its next output's position, and how far that is past the next input, in 1/up samples.
_POSITION, _OFFSET = 0, 1


def check_rate(rate: int) -> None:
    if not isinstance(rate, int | np.integer):
        raise TalkwireError(f"expected a whole number of Hz as the sample rate, found {rate!r}")
    if not MIN_RATE <= rate <= MAX_RATE:
        raise TalkwireError(f"a sample rate of {rate} Hz is outside {MIN_RATE} to {MAX_RATE} Hz")


@functools.lru_cache(maxsize=16)
def _phases(rate: int, new_rate: int) -> tuple[Floats, int]:
    """Kaiser-windowed sincs, padded to whole lanes, and their length.

    Row p is for an output that lies p / rows of a sample past an input.
    """
    scale = min(1.0, new_rate / rate)
    half = math.ceil((32 if min(rate, new_rate) < 16_000 else 48) / scale)
    rows = min(new_rate // math.gcd(rate, new_rate), math.ceil(_MAX_PHASES * scale))
    distance = np.arange(1 - half, half + 1) - np.arange(rows)[:, None] / rows
    taps = np.sinc(_CUTOFF * scale * distance) * np.i0(_KAISER_BETA * np.sqrt(1 - (distance / half) ** 2))
    padded = np.pad(taps / taps.sum(axis=1, keepdims=True), ((0, 0), (0, -2 * half % WIDTH)))
    return aligned(padded), 2 * half


@kernel(inline="always")
def _one(line: Floats, first: int, phases: Floats, row: int) -> float:
    sums = splat(0)
    for j in range(0, phases.shape[1], WIDTH):
        sums = fma(load(phases, row + j), load(line, first + j), sums)
    return total(sums)


@kernel(inline="always")
def _several(line: Floats, first: int, step: int, phases: Floats, row: int) -> tuple[float, ...]:
    """`_one` at `_TOGETHER` places, `step` apart. The taps are loaded once, and the sums are the same."""
    a = b = c = d = e = f = g = h = splat(0)
    for j in range(0, phases.shape[1], WIDTH):
        taps, at = load(phases, row + j), first + j
        a, b = fma(taps, load(line, at), a), fma(taps, load(line, at + step), b)
        c, d = fma(taps, load(line, at + 2 * step), c), fma(taps, load(line, at + 3 * step), d)
        e, f = fma(taps, load(line, at + 4 * step), e), fma(taps, load(line, at + 5 * step), f)
        g, h = fma(taps, load(line, at + 6 * step), g), fma(taps, load(line, at + 7 * step), h)
    return total(a), total(b), total(c), total(d), total(e), total(f), total(g), total(h)


@kernel()
def _convert(
    streams: Ints,
    bounds: Ints,
    samples: Floats,
    history: Floats,
    integers: Ints,
    phases: Floats,
    up: int,
    down: int,
    held: int,
    positions: Ints,
    new_bounds: Ints,
    output: Floats,
    line: Floats,
) -> None:
    """y[k] = sum over j of x[floor(t) - half + 1 + j] * phases[t mod 1, j], where t = k * down / up."""
    (rows, width), taps = phases.shape, history.shape[1]
    whole, part = down // up, down % up
    written = 0
    for block in range(len(streams)):
        stream, new = streams[block], samples[bounds[block] : bounds[block + 1]]
        past, present = history[stream], line[taps:]
        for j in range(taps):
            line[j] = past[j]
        for j in range(len(new)):
            present[j] = new[j]
        for j in range(taps // 2 + WIDTH):
            present[len(new) + j] = 0
        index, phase = integers[stream, _OFFSET] // up, integers[stream, _OFFSET] % up
        while index < len(new) - held:
            # The phases repeat every `up` outputs, which is every `down` inputs.
            together = index + _TOGETHER * down < len(new) - held
            for _ in range(up if together else 1):
                row, first = width * (phase if rows == up else phase * rows // up), index + taps // 2 + 1
                if together:
                    for period, value in enumerate(_several(line, first, down, phases, row)):
                        output[np.uint64(written + period * up)] = value
                else:
                    output[written] = _one(line, first, phases, row)
                written, index, phase = written + 1, index + whole, phase + part
                if phase >= up:
                    index, phase = index + 1, phase - up
            if together:
                written, index = written + (_TOGETHER - 1) * up, index + (_TOGETHER - 1) * down
        for j in range(taps):
            past[j] = line[len(new) + j]
        positions[block], new_bounds[block + 1] = integers[stream, _POSITION], written
        integers[stream, _POSITION] += written - new_bounds[block]
        integers[stream, _OFFSET] = (index - len(new)) * up + phase


class Resampler(Stage):
    """Audio at `rate` to audio at `new_rate`, aligned in time: output k is the signal at k / new_rate s."""

    def __init__(self, rate: int, new_rate: int) -> None:
        check_rate(rate)
        check_rate(new_rate)
        common = math.gcd(rate, new_rate)
        self._up, self._down = new_rate // common, rate // common
        self._phases, taps = _phases(rate, new_rate)
        super().__init__(floats=taps, integers=2)

    def reset(self, stream: int = 0, position: int = 0) -> None:
        first = convert_position(position, self._down, self._up)
        super().reset(stream, first)
        self.integers[stream, _OFFSET] = first * self._down - position * self._up

    def step(self, batch: Batch, last: bool = False) -> Batch:
        if self._up == self._down:
            return batch
        count, taps = len(batch.streams), self.floats.shape[1]
        held = 0 if last else taps // 2
        positions, bounds = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
        output = np.empty((len(batch.data) + count * taps) * self._up // self._down + count, np.float32)
        line = np.empty(len(batch.data) + 2 * taps, np.float32)
        _convert(
            batch.streams,
            batch.bounds,
            batch.data,
            self.floats,
            self.integers,
            self._phases,
            self._up,
            self._down,
            held,
            positions,
            bounds,
            output,
            line,
        )
        return Batch(batch.streams, positions, bounds, output[: bounds[-1]])
