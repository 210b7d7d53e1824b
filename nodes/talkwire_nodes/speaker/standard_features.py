"""The standard profile's feature rows: the shape of the spectrum, and how it has just changed."""

import numpy as np

from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes.kernel import kernel
from talkwire_nodes.lanes import WIDTH, load, maximum, minimum, splat, store, total
from talkwire_nodes.mfcc import Mfcc
from talkwire_nodes.spectrum import FLOOR_DB
from talkwire_nodes.stage import Stage

WINDOW, HOP, BANDS = 512, 256, 80
LOW_HZ, HIGH_HZ = 50.0, 7400.0  # resamplers and lossy formats disagree above this
COLUMNS = 1 + 3 * BANDS
MEMORY = 2 * BANDS + 1
"""A stream's last two frames of levels, and whether they belong to this utterance."""
_RANGE_DB = 65  # below a frame's loudest band, all is silence
_MOST_CHANGE_DB = 50


def mel_levels() -> Mfcc:
    return Mfcc(None, WINDOW, HOP, bands=BANDS, low_hz=LOW_HZ, high_hz=HIGH_HZ)


class Shapes(Stage):
    """Marked audio to rows of the mark and three planes of mel bands, in dB, which gain cancels out of.

    The planes are each band against the frame's mean, against the last frame, and against the one before.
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
            now, row, begun = levels[frame], rows[frame], past[2 * BANDS] != 0
            row[0] = past[2 * BANDS] = now[0]
            if now[0] == 0:
                continue
            loudest = np.float32(FLOOR_DB)
            for band in range(BANDS):
                loudest = now[1 + band] if now[1 + band] > loudest else loudest
            silence, sums = splat(loudest - np.float32(_RANGE_DB)), splat(0)
            for band in range(0, BANDS, WIDTH):
                sums += maximum(load(now, 1 + band), silence)
            mean = splat(total(sums) / np.float32(BANDS))
            for band in range(0, BANDS, WIDTH):
                level = maximum(load(now, 1 + band), silence)
                before = (load(past, band), load(past, BANDS + band)) if begun else (level, level)
                store(past, band, level)
                store(past, BANDS + band, before[0])
                store(row, 1 + band, level - mean)
                for age in range(2):
                    change = maximum(level - before[age], splat(-_MOST_CHANGE_DB))
                    store(row, 1 + (1 + age) * BANDS + band, minimum(change, splat(_MOST_CHANGE_DB)))
    return rows
