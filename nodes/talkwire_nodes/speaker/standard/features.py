"""The standard profile's feature rows. Nothing in them depends on who is enrolled, or on the gain."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.dsp.mfcc import Mfcc
from talkwire_nodes.dsp.spectrum import FLOOR_DB
from talkwire_nodes.jit.fixed_point import LARGEST, Quantised, Words
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import WIDTH, load, maximum, splat, store, total
from talkwire_nodes.jit.stage import Stage
from talkwire_nodes.speaker.standard.network import BANDS, HEADS, LAYERS, STRIDE, Network, Steps

WINDOW, HOP = 512, 256
LOW_HZ, HIGH_HZ = 50.0, 7400.0  # resamplers and lossy formats disagree above this
RANGE_DB = 65
"""Further below a frame's loudest band all is silence, which steadies the empty bands of phones and MP3."""
LEVEL_FRAMES, STEP_DB = 48, 0.4
"""The network hears each band against the mean level of about so many frames, in steps of so many dB."""
VOICEPRINT, SESSION = 192, 128

# The columns after the mark. All are zero but in the last frame of each step of the network.
IS_STEP = 1
TERMS = slice(2, 2 + VOICEPRINT)
"""The sum of these over any span of speech points the way of its voiceprint."""
SESSION_TERMS = slice(TERMS.stop, TERMS.stop + SESSION)
"""The same for its session embedding, which describes the voice together with its room and microphone."""
NARROWNESS = SESSION_TERMS.stop
"""From 0 to 1, for speech with nothing above 4 kHz, as from a telephone."""
COLUMNS = NARROWNESS + 1

_MIDDLE, _TREBLE = 48, 68  # the bands from here on lie above 2.3 kHz, and above 4.7 kHz
_WIDE_DB, _NARROW_DB = 24, 38  # how far the loudest of the latter lies below the loudest of the former
_LEVEL, _FRAMES = BANDS, 1  # a stream's memory holds its last frame's bands, and then the mean level
_TERMS_AT = TERMS.start


def mel_levels() -> Mfcc:
    return Mfcc(None, WINDOW, HOP, bands=BANDS, low_hz=LOW_HZ, high_hz=HIGH_HZ)


def network_of(parameters: Mapping[str, NDArray[Any]]) -> Network:
    return Network(
        [
            Quantised(*(parameters[f"{part}{n}"] for part in Quantised._fields))
            for n in range(len(LAYERS + HEADS))
        ]
    )


class Features(Stage):
    """Marked audio to feature rows. Only speech is heard, and each utterance begins afresh."""

    frame_shape = (2,)

    def __init__(self, network: Network) -> None:
        self._network, self._mel, self._memory = network, mel_levels(), Stage(_LEVEL + 1, 2)
        super().__init__(network.state_size, 1)

    def reset(self, stream: int = 0, position: int = 0) -> None:
        super().reset(stream, position)
        self._mel.reset(stream, position)
        self._memory.reset(stream, position)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        streams, positions, bounds, levels = self._mel.step(batch, last)
        rows = np.zeros((len(levels), COLUMNS), np.float32)
        heard, owners, first, writes = _steps(
            levels, streams, bounds, self._memory.floats, self._memory.integers, rows
        )
        if len(writes) or last:  # the last call of a new stage compiles the kernels
            self._network(Steps(heard, owners, first), self.floats, rows, writes)
        return Batch(streams, positions, bounds, rows)


@kernel()
def _steps(
    levels: Floats, streams: Ints, bounds: Ints, memory: Floats, counters: Ints, rows: Floats
) -> tuple[Words, Ints, NDArray[np.bool_], Ints]:
    """The fields of `Steps`, and where in `rows` the outputs of each belong. Fills in the other columns."""
    most, made = len(levels) // STRIDE + len(streams), 0
    heard, first = np.empty((most, BANDS), np.int32), np.empty(most, np.bool_)
    owners, writes, now = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(BANDS, np.float32)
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
            before = past[_LEVEL] if count > 1 else mean_db
            level = past[_LEVEL] = before + (mean_db - before) / np.float32(min(count, LEVEL_FRAMES))
            if count % STRIDE:
                for band in range(BANDS):
                    past[band] = now[band] - level
                continue
            words = heard[made]
            for band in range(BANDS):
                words[band] = _above_or_below(past[band]) | _above_or_below(now[band] - level) << 8
            rows[frame, IS_STEP], rows[frame, NARROWNESS] = 1, narrowness
            owners[made], first[made], writes[made] = stream, count == STRIDE, frame * COLUMNS + _TERMS_AT
            made += 1
    return heard[:made], owners[:made], first[:made], writes[:made]


@kernel(no_cpython_wrapper=True, forceinline=True)
def _above_or_below(db: float) -> np.int32:
    """The steps above 0 dB in a word's first byte, or those below it in its third."""
    steps = np.int32(min(abs(db) * np.float32(1 / STEP_DB) + np.float32(0.5), np.float32(LARGEST)))
    return steps if db > 0 else np.int32(steps << 16)


@kernel(no_cpython_wrapper=True, forceinline=True)
def _floor(levels: Floats, floored: Floats) -> tuple[np.float32, float]:
    """Applies `RANGE_DB`. Returns the mean level, and from 0 to 1 how little treble there is."""
    loudest = middle = treble = np.float32(FLOOR_DB)
    for band in range(BANDS - 1, -1, -1):
        loudest = levels[band] if levels[band] > loudest else loudest
        treble = loudest if band == _TREBLE else treble
        middle = loudest if band == _MIDDLE else middle
    silence, sums = splat(loudest - np.float32(RANGE_DB)), splat(0)
    for band in range(0, BANDS, WIDTH):
        level = maximum(load(levels, band), silence)
        store(floored, band, level)
        sums += level
    narrowness = float(middle - treble - _WIDE_DB) / (_NARROW_DB - _WIDE_DB)
    return total(sums) / np.float32(BANDS), min(max(narrowness, 0.0), 1.0)
