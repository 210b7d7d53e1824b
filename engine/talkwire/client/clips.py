"""The clips of an enrolment, as the daemon takes them. Only a file, stereo or another rate loads numba."""

from collections.abc import Iterable
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

import talkwire
from talkwire.errors import Refused
from talkwire.protocol import ENROL_RATE, MAX_CLIPS, MAX_ENROL_S
from talkwire.samples import to_floats
from talkwire.sourced_audio import SourcedAudio

Clip = str | PathLike[str] | ArrayLike | bytes | SourcedAudio
"""The path of an audio file, or audio as `to_floats` takes it."""


def load_clips(clips: Clip | Iterable[Clip], rate: int) -> list[SourcedAudio]:
    """One clip or several, each at the daemon's rate. `rate` is that of those that are not files."""
    several = isinstance(clips, Iterable) and not isinstance(
        clips, str | bytes | bytearray | memoryview | np.ndarray
    )
    loaded = [_load(clip, rate) for clip in (clips if several else [clips])]  # type: ignore[union-attr, arg-type]
    if sum(len(clip.samples) for clip in loaded) > MAX_ENROL_S * ENROL_RATE or len(loaded) > MAX_CLIPS:
        raise Refused("too_large", f"an enrolment may have {MAX_ENROL_S} s in {MAX_CLIPS} clips")
    return loaded


def _load(clip: Clip, rate: int) -> SourcedAudio:
    if isinstance(clip, SourcedAudio):
        return clip
    if isinstance(clip, str | PathLike):
        return SourcedAudio(talkwire.recording(clip), str(clip))
    frames = to_floats(clip)
    is_ready = frames.shape[1] == 1 and rate == ENROL_RATE
    return SourcedAudio(frames.reshape(-1) if is_ready else talkwire.recording(frames, rate))
