"""Tells the main voice from fainter talkers, such as a television, by level alone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from talkwire.frames import Floats

PIECE_S = 0.256
"""Speech is weighed in pieces of about a syllable, so that the weak sounds of a word stay with it."""
RANGE_DB = 20
"""Speech that is further below the foreground is background. One talker's syllables seldom differ by more."""
_LEAST_PIECES = 3  # so that a cough or a bang is not taken for the foreground


def foreground_power(pieces: ArrayLike) -> float:
    """The power that the loudest few pieces reach."""
    return float(np.sort(pieces)[-_LEAST_PIECES:][0])


def is_foreground(powers: ArrayLike, foreground: float) -> NDArray[np.bool_]:
    return np.greater_equal(powers, foreground * 10 ** (-RANGE_DB / 10))


def piece_powers(powers: Floats, frames_per_piece: int) -> NDArray[np.float64]:
    """The mean power of each piece, from that of each frame. The last piece may be short."""
    begins = np.arange(0, len(powers), frames_per_piece)
    return np.add.reduceat(powers, begins) / np.minimum(frames_per_piece, len(powers) - begins)
