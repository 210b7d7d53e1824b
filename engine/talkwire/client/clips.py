"""The clips of an enrolment, as the daemon takes them. Only a file, or another rate, loads numba."""

from collections.abc import Iterable
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

import talkwire
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import Floats
from talkwire.protocol import ENROL_RATE, MAX_CLIPS, MAX_ENROL_S
from talkwire.samples import to_mono

Clip = str | PathLike[str] | ArrayLike | bytes
"""The path of an audio file, or audio as `to_mono` takes it."""


def load_clips(clips: Clip | Iterable[Clip], rate: int) -> list[Floats]:
    """One clip or several, each at the daemon's rate. `rate` is that of those that are not files."""
    several = isinstance(clips, Iterable) and not isinstance(clips, str | bytes | bytearray | np.ndarray)
    loaded = [_load(clip, rate) for clip in (clips if several else [clips])]  # type: ignore[union-attr, arg-type]
    if sum(map(len, loaded)) > MAX_ENROL_S * ENROL_RATE or len(loaded) > MAX_CLIPS:
        raise Refused("too_large", f"an enrolment may have {MAX_ENROL_S} s in {MAX_CLIPS} clips")
    return loaded


def _load(clip: Clip, rate: int) -> Floats:
    if isinstance(clip, str | PathLike):
        return talkwire.read_audio(Path(clip), ENROL_RATE)
    samples = to_mono(clip)
    if not isinstance(rate, Integral):
        raise TalkwireError(f"expected a whole number of Hz as the rate, found {rate!r}")
    try:
        return samples if rate == ENROL_RATE else talkwire.Resampler(int(rate), ENROL_RATE)(samples)
    except ValueError as error:
        raise TalkwireError(str(error)) from None
