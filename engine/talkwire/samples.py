"""Audio as a user has it, turned into the float32 that the rest of Talkwire takes."""

import numpy as np
from numpy.typing import ArrayLike

from talkwire.errors import TalkwireError
from talkwire.frames import Floats

MAX_LEVEL = 1000.0
"""60 dB over full scale. Floats beyond it are not loud audio, but integers that were never scaled."""
_MAX_CHANNELS = 64
"""An array that is wider than this has its axes the wrong way round."""


def to_floats(audio: ArrayLike | bytes, max_level: float = MAX_LEVEL) -> Floats:
    """Samples [n, channels] with a full scale of 1. Raises TalkwireError for what is not audio.

    `audio` is 16-bit little-endian PCM as bytes, or an array of shape [n] or [n, channels]. Floats have
    a full scale of 1, and integers of 8, 16 or 32 bits that of their type.
    """
    array = as_array(audio)
    if not (array.ndim == 1 or (array.ndim == 2 and 0 < array.shape[1] <= _MAX_CHANNELS)):
        raise TalkwireError(f"expected audio of shape [n] or [n, channels], found {list(array.shape)}")
    if array.dtype.kind == "f":
        check_level(array, max_level)
        samples = array.astype(np.float32, copy=False)
    elif array.dtype.kind in "iu" and array.itemsize <= 4:
        full_scale = np.float32(2 ** (8 * array.itemsize - 1))
        silence = 1 if array.dtype.kind == "u" else 0
        samples = array.astype(np.float32) / full_scale - silence
    else:
        raise TalkwireError(f"expected floats, or integers of 8, 16 or 32 bits, found {array.dtype}")
    frames = samples if samples.ndim == 2 else samples[:, None]
    return frames if frames.flags.carray else frames.copy()


def check_level(samples: np.ndarray, max_level: float = MAX_LEVEL) -> None:
    if not -max_level <= samples.min(initial=0) <= samples.max(initial=0) <= max_level:
        raise TalkwireError(f"a sample is NaN or beyond {max_level:g}; full scale is 1")


def as_array(audio: ArrayLike | bytes) -> np.ndarray:
    try:
        if isinstance(audio, bytes | bytearray | memoryview):
            return np.frombuffer(bytes(audio), "<i2")
        return np.asarray(audio)
    except ValueError:
        raise TalkwireError("expected an even number of bytes, or an array with rows of one length") from None
