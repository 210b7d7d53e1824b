"""The standard profile's feature rows: the shape of the spectrum, and how it has just changed."""

import numpy as np

from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.kernel import kernel
from talkwire_nodes.lanes import WIDTH, fma, load, maximum, minimum, splat, store, total
from talkwire_nodes.mfcc import Mfcc
from talkwire_nodes.spectrum import FLOOR_DB
from talkwire_nodes.stage import Stage

WINDOW, HOP, BANDS = 512, 256, 80
LOW_HZ, HIGH_HZ = 50.0, 7400.0  # resamplers and lossy formats disagree above this
PLANES, STRIDE = 4, 2
"""Neighbouring frames say much the same, so only one speech frame in `STRIDE` gets its planes."""
CHOSEN, COLUMNS = 1, 2 + PLANES * BANDS
"""The column that is 1 in those frames, which the planes follow; and the width of a row."""
_BEGUN, _SPOKEN, MEMORY = range(3 * BANDS, 3 * BANDS + 3)
"""A stream's memory holds three spectra, whether they are of this utterance, and its count of speech."""
_FADING = 0.4
_RANGE_DB = 65  # below a frame's loudest band, all is silence
_MOST_CHANGE_DB = 50
_TREBLE, _NO_TREBLE_DB = 68, 57  # a band, and how far below the loudest


def mel_levels() -> Mfcc:
    return Mfcc(None, WINDOW, HOP, bands=BANDS, low_hz=LOW_HZ, high_hz=HIGH_HZ)


def is_narrow(rows: Floats) -> bool:
    """Whether speech rows have nothing above about 4.7 kHz, as from a telephone or any audio at 8 kHz."""
    shapes = rows[rows[:, CHOSEN] != 0, 2 : 2 + BANDS]
    return bool(len(shapes) and (shapes.max(1) - shapes[:, _TREBLE:].max(1)).mean() > _NO_TREBLE_DB)


class Shapes(Stage):
    """Marked audio to rows of the mark and planes of mel bands, in dB, which gain cancels out of.

    The planes are each band against the frame's mean, against the last frame, against the one before, and
    against a fading mean of earlier ones.
    """

    frame_shape = (2,)

    def __init__(self) -> None:
        self._mel = mel_levels()
        super().__init__(MEMORY, 1)

    def reset(self, stream: int = 0, position: int = 0) -> None:
        super().reset(stream, position)
        self._mel.reset(stream, position)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        streams, positions, bounds, levels = self._mel.step(batch, last)
        return Batch(streams, positions, bounds, shape_rows(levels, streams, bounds, self.floats))


@kernel()
def shape_rows(levels: Floats, streams: Ints, bounds: Ints, memory: Floats) -> Floats:
    """Feature rows, from rows of the mark and the mel levels."""
    rows = np.zeros((len(levels), COLUMNS), np.float32)
    for block in range(len(streams)):
        past = memory[streams[block]]
        for frame in range(bounds[block], bounds[block + 1]):
            now, row, begun = levels[frame], rows[frame], past[_BEGUN] != 0
            row[0] = past[_BEGUN] = now[0]
            if now[0] == 0:
                past[_SPOKEN] = 0
                continue
            if now[0] == SPEECH:
                row[CHOSEN] = past[_SPOKEN] == 0
                past[_SPOKEN] = (past[_SPOKEN] + 1) % STRIDE
            loudest = np.float32(FLOOR_DB)
            for band in range(BANDS):
                loudest = now[1 + band] if now[1 + band] > loudest else loudest
            silence, sums = splat(loudest - np.float32(_RANGE_DB)), splat(0)
            for band in range(0, BANDS, WIDTH):
                sums += maximum(load(now, 1 + band), silence)
            mean = splat(total(sums) / np.float32(BANDS))
            for band in range(0, BANDS, WIDTH):
                level = maximum(load(now, 1 + band), silence)
                before = (
                    (load(past, band), load(past, BANDS + band), load(past, 2 * BANDS + band))
                    if begun
                    else (level, level, level)
                )
                store(past, band, level)
                store(past, BANDS + band, before[0])
                store(past, 2 * BANDS + band, fma(before[1] - before[2], splat(_FADING), before[2]))
                if row[CHOSEN]:
                    store(row, 2 + band, level - mean)
                    for age in range(PLANES - 1):
                        change = maximum(level - before[age], splat(-_MOST_CHANGE_DB))
                        store(row, 2 + (1 + age) * BANDS + band, minimum(change, splat(_MOST_CHANGE_DB)))
    return rows
