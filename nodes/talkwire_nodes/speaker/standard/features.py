"""The standard profile's feature rows. Nothing in them depends on who is enrolled, or on the gain."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.dsp.mfcc import Mfcc
from talkwire_nodes.dsp.spectrum import FLOOR_DB
from talkwire_nodes.jit.dense import product, tiled
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import WIDTH, fma, load, maximum, minimum, splat, store, total
from talkwire_nodes.jit.stage import Stage
from talkwire_nodes.speaker.standard.network import BANDS, LAYERS, STRIDE, Network, Steps

WINDOW, HOP = 512, 256
LOW_HZ, HIGH_HZ = 50.0, 7400.0  # resamplers and lossy formats disagree above this
RANGE_DB = 65
"""Further below a frame's loudest band all is silence, which steadies the empty bands of phones and MP3."""
LEVEL_FRAMES, UNIT_DB = 48, 15
"""The network hears each band against the mean level of about so many frames, in units of so many dB."""
CEPSTRA, DELTAS, CELLS, VOICEPRINT = 48, 48, 64, 192
DIMENSIONS = CEPSTRA + DELTAS

# The columns after the mark. All are zero but in the last frame of each step of the network.
IS_STEP, NARROWNESS, CELL = 1, 2, 3
"""Narrowness runs from 0 to 1, for speech with nothing above 4 kHz, as from a telephone."""
VECTOR = slice(4, 4 + DIMENSIONS)
"""Cepstra and their deltas, which lie in the background codebook's cell `CELL`."""
TERMS = slice(VECTOR.stop, VECTOR.stop + VOICEPRINT)
"""The sum of these over any span of speech points the way of its voiceprint."""
COLUMNS = TERMS.stop

_TREBLE = 64  # the bands from here on lie above 4.1 kHz
_WIDE_DB, _NARROW_DB = 50, 64  # how far the treble lies below the loudest band
_FADING, _MOST_CHANGE_DB = 0.4, 50
# A stream's memory: the last spectrum, the one before, a fading mean of earlier ones, and the mean level.
_LAST, _EARLIER, _FADED, _LEVEL = range(0, 4 * BANDS, BANDS)
_MEMORY, _FRAMES = _LEVEL + 1, 1
_VECTOR_AT = VECTOR.start


class Spectra(NamedTuple):
    """The steps that a batch completed."""

    steps: Steps
    planes: Floats
    """[steps, 3 * BANDS]: each band against the frame's mean, the step before, and a fading mean, in dB."""
    at: Ints
    """The row of each."""


def mel_levels() -> Mfcc:
    return Mfcc(None, WINDOW, HOP, bands=BANDS, low_hz=LOW_HZ, high_hz=HIGH_HZ)


class Weights:
    """The parameters that `Features` needs, laid out for its kernels."""

    def __init__(self, parameters: Mapping[str, Floats]) -> None:
        layers = [parameters[f"layer{number}"] for number in range(len(LAYERS))]
        self.network = Network([*layers, parameters["head"]])
        self.vectors_and_cells = tiled(np.hstack((parameters["vectors"], parameters["cells"])))


class SpectrumStage(Stage):
    """Rows of the mark and mel levels to `Spectra`. Only speech is heard, and utterances begin afresh."""

    def __init__(self) -> None:
        super().__init__(_MEMORY, 2)

    def spectra(self, levels: Batch, rows: Floats) -> Spectra:
        """Fills in the first columns of `rows`."""
        heard, streams, first, planes, at = _spectra(
            levels.data, levels.streams, levels.bounds, self.floats, self.integers, rows
        )
        return Spectra(Steps(heard, streams, first), planes, at)


class Features(Stage):
    """Marked audio to feature rows."""

    frame_shape = (2,)

    def __init__(self, weights: Weights) -> None:
        self._weights, self._mel, self._spectrum = weights, mel_levels(), SpectrumStage()
        super().__init__(weights.network.state_size, 1)

    def reset(self, stream: int = 0, position: int = 0) -> None:
        super().reset(stream, position)
        self._mel.reset(stream, position)
        self._spectrum.reset(stream, position)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        levels = self._mel.step(batch, last)
        rows = np.zeros((len(levels.data), COLUMNS), np.float32)
        steps, planes, at = self._spectrum.spectra(levels, rows)
        if len(at) or last:  # the last call of a new stage compiles the kernels
            self._weights.network(steps, self.floats, rows, at * COLUMNS + TERMS.start)
            _fill_vectors(planes, self._weights.vectors_and_cells, at, rows)
        return levels._replace(data=rows)


@kernel()
def _spectra(
    levels: Floats, streams: Ints, bounds: Ints, memory: Floats, counters: Ints, rows: Floats
) -> tuple[Floats, Ints, np.ndarray, Floats, Ints]:
    most, made = len(levels) // STRIDE + len(streams), 0
    heard, planes = np.empty((most, BANDS * STRIDE), np.float32), np.empty((most, 3 * BANDS), np.float32)
    owners, first, at = np.empty(most, np.int64), np.empty(most, np.bool_), np.empty(most, np.int64)
    now = np.empty(BANDS, np.float32)
    for block in range(len(streams)):
        stream, past = streams[block], memory[streams[block]]
        for frame in range(bounds[block], bounds[block + 1]):
            mark = rows[frame, 0] = levels[frame, 0]
            if mark == 0:
                counters[stream, _FRAMES] = 0
            if mark != SPEECH:
                continue
            count = counters[stream, _FRAMES] = counters[stream, _FRAMES] + 1
            mean_db, narrowness = _floor(levels[frame, 1:], now)
            if count == 1:
                past[_LAST:_EARLIER] = past[_EARLIER:_FADED] = past[_FADED:_LEVEL] = now
                past[_LEVEL] = mean_db
            level_before = past[_LEVEL]
            past[_LEVEL] += (mean_db - level_before) / np.float32(min(count, LEVEL_FRAMES))
            if count % STRIDE == 0:
                for band in range(BANDS):
                    heard[made, STRIDE * band] = (past[_LAST + band] - level_before) / np.float32(UNIT_DB)
                    heard[made, STRIDE * band + 1] = (now[band] - past[_LEVEL]) / np.float32(UNIT_DB)
                _fill_planes(now, mean_db, past, planes[made])
                rows[frame, IS_STEP], rows[frame, NARROWNESS] = 1, narrowness
                owners[made], first[made], at[made] = stream, count == STRIDE, frame
                made += 1
            for band in range(0, BANDS, WIDTH):
                earlier, faded = load(past, _EARLIER + band), load(past, _FADED + band)
                store(past, _FADED + band, fma(earlier - faded, splat(_FADING), faded))
                store(past, _EARLIER + band, load(past, _LAST + band))
                store(past, _LAST + band, load(now, band))
    return heard[:made], owners[:made], first[:made], planes[:made], at[:made]


@kernel(inline="always")
def _floor(levels: Floats, floored: Floats) -> tuple[np.float32, float]:
    """Applies `RANGE_DB`. Returns the mean level, and from 0 to 1 how little treble there is."""
    loudest = treble = np.float32(FLOOR_DB)
    for band in range(BANDS):
        loudest = levels[band] if levels[band] > loudest else loudest
    for band in range(_TREBLE, BANDS):
        treble = levels[band] if levels[band] > treble else treble
    silence, sums = splat(loudest - np.float32(RANGE_DB)), splat(0)
    for band in range(0, BANDS, WIDTH):
        level = maximum(load(levels, band), silence)
        store(floored, band, level)
        sums += level
    narrowness = float(loudest - treble - _WIDE_DB) / (_NARROW_DB - _WIDE_DB)
    return total(sums) / np.float32(BANDS), min(max(narrowness, 0.0), 1.0)


@kernel(inline="always")
def _fill_planes(now: Floats, mean_db: np.float32, past: Floats, planes: Floats) -> None:
    for band in range(0, BANDS, WIDTH):
        level = load(now, band)
        store(planes, band, level - splat(mean_db))
        for plane, before in enumerate((_EARLIER, _FADED)):
            change = maximum(level - load(past, before + band), splat(-_MOST_CHANGE_DB))
            store(planes, (1 + plane) * BANDS + band, minimum(change, splat(_MOST_CHANGE_DB)))


@kernel()
def _fill_vectors(planes: Floats, table: Floats, at: Ints, rows: Floats) -> None:
    """The table gives each step's vector, and then its nearness to each cell."""
    found = product(planes, table, -np.inf)
    for step in range(len(at)):
        rows[at[step], CELL] = found[step, DIMENSIONS:].argmax()
        for i in range(0, DIMENSIONS, WIDTH):
            store(rows, at[step] * COLUMNS + _VECTOR_AT + i, load(found, step * found.shape[1] + i))
