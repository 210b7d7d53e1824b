"""The default detector: two dense layers and an LSTM on mel levels and the cepstrum.

tools/train/vad trains it.
"""

import functools
import math
from importlib.resources import files

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import Frames
from talkwire_nodes.dsp.spectrum import FLOOR_DB, Filterbank, cosine_taper, mel_filters
from talkwire_nodes.jit.dense import dense, product, tiled
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import (
    WIDTH,
    Lanes,
    aligned,
    fma,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
)
from talkwire_nodes.vad.marker import Flags, Vad

WINDOW, HOP, BANDS, PERIODS = 512, 256, 48, 40
LAG = 5
"""A hop is judged when this many more frames have been heard."""
INPUTS, WIDE, NARROW, CELLS = 2 * BANDS + PERIODS + 2, 128, 64, 64
FILTERS = mel_filters(BANDS, WINDOW, 62.5, 7000, RATE)  # from bin 2, beyond the reach of DC
PARAMETERS = files("talkwire_nodes.vad") / "neural.npz"
_RANGE_DB = 75  # below the peak, all is silence
_LEAD_DB = 50  # the most that the peak stays above a frame, so that a bang does not deafen the detector
_PEAK_DECAY_DB = 3 * HOP / RATE
_MEAN_FRAMES = 64
_HYSTERESIS = 2.0  # in log odds
_MOST_RIPPLE_DB = 6
# A stream's memory: each band's mean, then the rest.
_HIDDEN, _CELL, _PEAK = BANDS, BANDS + CELLS, BANDS + 2 * CELLS
_HEARD, _SPEAKING, MEMORY = _PEAK + 1, _PEAK + 2, _PEAK + WIDTH


@functools.cache
def filterbank() -> Filterbank:
    """Mel levels; then how strongly the spectrum below 2 kHz ripples at each pitch period, 1.5 to 11 ms."""
    bins, periods_s = np.arange(2, 66), (1.5 + np.arange(PERIODS)[:, None] / 4) / 1000
    taper = np.hanning(96)[16:80]
    taper /= taper.sum()
    combs = np.cos(2 * np.pi * periods_s * bins * RATE / WINDOW) * taper
    combs -= combs.sum(axis=1, keepdims=True) * taper  # so that gain cancels
    projection = np.zeros((BANDS + PERIODS, BANDS + len(bins)))
    projection[:BANDS, :BANDS], projection[BANDS:, BANDS:] = np.eye(BANDS), combs
    return Filterbank(cosine_taper(WINDOW), np.vstack((FILTERS, np.eye(WINDOW // 2 + 1)[bins])), projection)


@functools.cache
def _layers() -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Layers are stored as [1 + inputs, outputs], bias first.

    The LSTM's gates are split: the part that the frame feeds can be worked out for many frames at once.
    """
    with PARAMETERS.open("rb") as file, np.load(file) as stored:
        fed, recurrent = np.split(stored["gates"], [1 + NARROW])
        layers = stored["wide"], stored["narrow"], fed, np.pad(recurrent, ((1, 0), (0, 0)))
        wide, narrow, fed, recurrent = map(tiled, layers)
        return wide, narrow, fed, recurrent, aligned(stored["odds"].ravel())


class NeuralVad(Vad):
    """Tells speech from other sounds, at any gain. Speech begins where its probability passes `threshold`."""

    def __init__(self, pre_roll_s: float = 0.05, hangover_s: float = 0.4, threshold: float = 0.5) -> None:
        if not 0 < threshold < 1:
            raise ValueError(f"threshold must lie between 0 and 1, found {threshold:g}")
        self._log_odds = math.log(threshold / (1 - threshold))
        self._filterbank, self._layers = filterbank(), _layers()
        super().__init__(WINDOW, HOP, LAG, pre_roll_s, hangover_s, MEMORY)

    def judge(self, streams: Ints, frames: Frames) -> Flags:
        inputs = relative_levels(self._filterbank(frames), streams, frames.bounds, self.floats)
        return _network(inputs, streams, frames.bounds, self.floats, *self._layers, self._log_odds)


@kernel()
def relative_levels(rows: Floats, streams: Ints, bounds: Ints, memory: Floats) -> Floats:
    """The network's inputs: differences of levels, which gain cancels out of.

    Each band against the frame's loudest, each band against its own last second, and the loudest against
    the recent peak. Then the ripple at each pitch period, and the strongest. The scales and offsets only
    bring each input near a mean of 0 and a spread of 1.
    """
    inputs = np.empty((len(rows), INPUTS), np.float32)
    for block in range(len(streams)):
        state = memory[streams[block]]
        for frame in range(bounds[block], bounds[block + 1]):
            levels, out = rows[frame, 1:], inputs[frame]
            loudest = np.float32(FLOOR_DB)
            for band in range(BANDS):
                loudest = levels[band] if levels[band] > loudest else loudest
            muted = loudest < FLOOR_DB + 1  # digital silence has no level: begin again, in it and after it
            heard = 0 if muted else state[_HEARD]
            peak = max(loudest, state[_PEAK] - np.float32(_PEAK_DECAY_DB)) if heard else loudest
            peak = min(peak, loudest + np.float32(_LEAD_DB))
            state[_PEAK], state[_HEARD] = peak, 0 if muted else min(heard + 1, _MEAN_FRAMES)
            silence, rate = splat(peak - _RANGE_DB), splat(1 / (heard + 1))
            for band in range(0, BANDS, WIDTH):
                level = maximum(load(levels, band), silence)
                mean = maximum(load(state, band), silence) if heard else level
                store(state, band, fma(level - mean, rate, mean))
                store(out, band, fma(level - splat(loudest), splat(1 / 15), splat(1.5)))
                store(out, BANDS + band, (level - mean) * splat(1 / 10))
            out[2 * BANDS] = (loudest - peak) / 15 + 1
            for period in range(0, PERIODS, WIDTH):
                ripple = maximum(load(levels, BANDS + period), splat(-_MOST_RIPPLE_DB))
                store(out, 2 * BANDS + 1 + period, minimum(ripple, splat(_MOST_RIPPLE_DB)))
            strongest = np.float32(-_MOST_RIPPLE_DB)
            for i in range(2 * BANDS + 1, INPUTS - 1):
                strongest = out[i] if out[i] > strongest else strongest
            out[INPUTS - 1] = strongest - 1.5
    return inputs


@kernel()
def _network(
    inputs: Floats,
    streams: Ints,
    bounds: Ints,
    memory: Floats,
    wide: Floats,
    narrow: Floats,
    fed: Floats,
    recurrent: Floats,
    odds: Floats,
    threshold: float,
) -> Flags:
    """The LSTM's gates are in PyTorch's order: input, forget, candidate, output."""
    verdicts = np.empty(len(inputs), np.bool_)
    from_frames = product(product(product(inputs, wide, 0.0), narrow, 0.0), fed, -np.inf)
    sums, origin, hidden_cells = (
        np.empty(4 * CELLS, np.float32),
        np.zeros(1, np.int64),
        _HIDDEN + np.arange(CELLS),
    )
    for block in range(len(streams)):
        state = memory[streams[block]]
        for frame in range(bounds[block], bounds[block + 1]):
            dense(state, origin, hidden_cells, recurrent, sums, origin, -np.inf)
            for i in range(0, len(sums), WIDTH):
                store(sums, i, load(sums, i) + load(from_frames, frame * len(sums) + i))
            log_odds = splat(0)
            for i in range(0, CELLS, WIDTH):
                cell = _sigmoid(load(sums, CELLS + i)) * load(state, _CELL + i)
                cell = fma(_sigmoid(load(sums, i)), _tanh(load(sums, 2 * CELLS + i)), cell)
                hidden = _sigmoid(load(sums, 3 * CELLS + i)) * _tanh(cell)
                store(state, _CELL + i, cell)
                store(state, _HIDDEN + i, hidden)
                log_odds = fma(hidden, load(odds, 1 + i), log_odds)
            verdicts[frame] = odds[0] + total(log_odds) > threshold - _HYSTERESIS * state[_SPEAKING]
            state[_SPEAKING] = verdicts[frame]
    return verdicts


@kernel(no_cpython_wrapper=True, forceinline=True)
def _tanh(x: Lanes) -> Lanes:
    """Lambert's continued fraction to seven terms, which is within 1e-4 and stays below 1."""
    x = minimum(maximum(x, splat(-4.9)), splat(4.9))
    square = x * x
    above = fma(fma(square + splat(378), square, splat(17325)), square, splat(135135))
    below = fma(fma(fma(splat(28), square, splat(3150)), square, splat(62370)), square, splat(135135))
    return x * above / below


@kernel(no_cpython_wrapper=True, forceinline=True)
def _sigmoid(x: Lanes) -> Lanes:
    return fma(_tanh(x * splat(0.5)), splat(0.5), splat(0.5))
