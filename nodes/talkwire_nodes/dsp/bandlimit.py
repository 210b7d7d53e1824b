"""A linear-phase band-pass filter."""

import numpy as np

from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes.dsp.framing import MAX_WINDOW, in_range
from talkwire_nodes.dsp.spectrum import check_band
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import WIDTH, fma, load, splat, spread, store
from talkwire_nodes.jit.stage import Stage

_RUN = 8 * WIDTH  # outputs in registers at once
_CHUNK = 32 * _RUN  # inputs in the first-level cache at once


class BandLimit(Stage):
    """Keeps `low_hz` to `high_hz` with a Hamming-windowed sinc, as SciPy's `firwin` designs it.

    The output is aligned with the input and as long, so half of the filter's length is held back.
    """

    def __init__(
        self, low_hz: float = 300, high_hz: float = 3200, taps: int = 101, rate: int = 16_000
    ) -> None:
        check_band(low_hz, high_hz, rate)
        if not 3 <= taps < MAX_WINDOW or taps % 2 == 0:
            raise ValueError(f"taps must be odd and from 3 to {MAX_WINDOW - 1}, found {taps}")
        low, high, lags = 2 * low_hz / rate, 2 * high_hz / rate, np.arange(taps) - taps // 2
        response = (high * np.sinc(high * lags) - low * np.sinc(low * lags)) * np.hamming(taps)
        unity = 0 if low == 0 else 1 if high == 1 else (low + high) / 2
        self.taps = (response / (response * np.cos(np.pi * unity * lags)).sum()).astype(np.float32)
        # A row holds the latest inputs; the next output's position, then how many inputs await their output.
        super().__init__(taps - 1, 2)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        streams, _, bounds, samples = batch
        return Batch(streams, *_filter(samples, streams, bounds, last, self.floats, self.integers, self.taps))


@kernel()
def _filter(
    samples: Floats, streams: Ints, bounds: Ints, last: bool, held: Floats, counters: Ints, taps: Floats
) -> tuple[Ints, Ints, Floats]:
    """y[n] = sum of taps[k] x[n + k - delay], with zeros before a stream and, at `last`, after it."""
    history, delay = len(taps) - 1, len(taps) // 2
    tail = delay if last else 0
    positions, out_bounds = np.empty(len(streams), np.int64), np.empty(len(bounds), np.int64)
    out = np.empty(len(samples) + len(streams) * tail + _RUN, np.float32)
    work = np.empty(history + _CHUNK + _RUN, np.float32)
    fresh = work[history:]
    written = out_bounds[0] = 0
    for block in range(len(streams)):
        stream = streams[block]
        row, waiting = held[stream], counters[stream, 1]
        for begin in range(bounds[block], bounds[block + 1] + tail, _CHUNK):
            source = samples[begin : bounds[block + 1]][:_CHUNK]
            count = min(_CHUNK, bounds[block + 1] + tail - begin)
            for i in range(history):
                work[i] = row[i]
            for i in range(len(source)):
                fresh[i] = in_range(source[i])
            padding = fresh[len(source) : count + _RUN]
            for i in range(len(padding)):
                padding[i] = 0
            skipped = min(count, delay - waiting)
            for n in range(skipped, count, _RUN):
                _run(work, n, taps, out, written + n - skipped)
            waiting += skipped
            written += count - skipped
            latest = work[count:]
            for i in range(history):
                row[i] = latest[i]
        positions[block], out_bounds[block + 1] = counters[stream, 0], written
        counters[stream, 0] += written - out_bounds[block]
        counters[stream, 1] = waiting
    return positions, out_bounds, out[:written]


@kernel(inline="always")
def _run(work: Floats, start: int, taps: Floats, out: Floats, at: int) -> None:
    """`_RUN` outputs. Taps a vector apart are taken in turn, so that all inputs but one stay in registers."""
    a = b = c = d = e = f = g = h = splat(0)
    for phase in range(min(WIDTH, len(taps))):
        n = start + phase
        x0, x1, x2, x3 = load(work, n), load(work, n + 8), load(work, n + 16), load(work, n + 24)
        for k in range(phase, len(taps), WIDTH):
            tap, x4 = spread(taps, k), load(work, start + k + 32)
            a, b, c, d = fma(tap, x0, a), fma(tap, x1, b), fma(tap, x2, c), fma(tap, x3, d)
            e, f = fma(tap, x4, e), fma(tap, load(work, start + k + 40), f)
            g, h = fma(tap, load(work, start + k + 48), g), fma(tap, load(work, start + k + 56), h)
            x0, x1, x2, x3 = x1, x2, x3, x4
    sums = (a, b, c, d, e, f, g, h)
    for i in range(len(sums)):
        store(out, at + i * WIDTH, sums[i])
