"""From files, folders and arrays to enrolment clips."""

import itertools
import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire.sourced_audio import SourcedAudio
from talkwire_nodes.audio.files import AudioFile
from talkwire_nodes.audio.samples import recording
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.store.enrol import check_length
from talkwire_nodes.speaker.store.voice_checks import check_channels

Source = str | os.PathLike[str] | bytes | NDArray[Any] | SourcedAudio
"""An audio file, a folder of them, or samples."""
_log = logging.getLogger(__name__)
_MOST_COMPARED_S = 90  # of each channel of a file
_RAW_SUFFIXES = ".raw", ".pcm"
_AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".w64", ".rf64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".sph"),
    *(".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".wma", ".webm", ".amr", ".3gp"),
    *_RAW_SUFFIXES,
}


def clips_of(
    name: str, audio: Source | Iterable[Source], rate: int | None, force: bool
) -> Iterator[SourcedAudio]:
    """One speaker's clips, one for each file or array. Each is read when it is asked for."""
    single = isinstance(audio, str | os.PathLike | bytes | bytearray | memoryview | np.ndarray)
    sources: Any = [audio] if single or not isinstance(audio, Iterable) else audio
    for source in sources:
        if isinstance(source, SourcedAudio):
            yield source
        elif not isinstance(source, str | os.PathLike):
            yield SourcedAudio(_from_samples(name, source, rate, force))
        elif not os.fspath(source):
            raise TalkwireError(f"{name}: the path is empty")
        else:
            path = Path(source).expanduser()
            for file in audio_files(path) if path.is_dir() else [path]:
                yield read_clip(file, None, rate if file.suffix.lower() in _RAW_SUFFIXES else None, force)


def _from_samples(name: str, source: Any, rate: int | None, force: bool) -> Floats:
    is_array, rate = isinstance(source, np.ndarray), RATE if rate is None else rate
    if is_array and rate == RATE and source.ndim == 1 and source.dtype.kind == "f":
        return source if source.itemsize >= 4 else source.astype(np.float32)
    try:
        clip = recording(source, rate)
    except TalkwireError as error:
        raise TalkwireError(f"{name}: {error}") from error
    if is_array and source.ndim == 2 and source.shape[1] > 1 and not force:
        check_length(name, len(clip) / RATE)
        check_channels(name, [recording(channel, rate) for channel in source.T])
    return clip


class Span(NamedTuple):
    """A part of a recording, in seconds."""

    start: float = 0
    seconds: float | None = None
    """Unless set, it runs to the end."""

    def of(self, blocks: Iterable[Floats]) -> Iterator[Floats]:
        """It reads no further than it must."""
        begin, position = round(self.start * RATE), 0
        end = sys.maxsize if self.seconds is None else begin + round(self.seconds * RATE)
        for block in blocks:
            if position + len(block) > begin:
                yield block[max(begin - position, 0) : end - position]
            if (position := position + len(block)) >= end:
                return


WHOLE = Span()


def read_clip(
    path: Path,
    channel: int | None = None,
    raw_rate: int | None = None,
    force: bool = False,
    span: Span = WHOLE,
) -> SourcedAudio:
    """A file at `RATE`. Unless forced, its channels are only mixed if they hold the same voice."""
    with AudioFile(path, channel, raw_rate) as file:
        check_length(file.name, min((file.frames or 0) / file.rate - span.start, span.seconds or math.inf))
        samples = _joined(file.name, span.of(file.blocks(rate=RATE)))
    if span.start and not len(samples):
        raise TalkwireError(f"{file.name}: it ends before {span.start:g} s")
    if file.channels > 1 and channel is None and not (force or file.piped or str(path) == "-"):
        channels = [_sample(path, 1 + at, span, len(samples)) for at in range(file.channels)]
        check_channels(file.name, channels)
    source = file.name + (f", channel {channel}" if channel else "")
    if span != WHOLE:
        source += f", {span.start:g} to {round(span.start + len(samples) / RATE, 2):g} s"
    return SourcedAudio(samples, source)


def _joined(name: str, blocks: Iterable[Floats]) -> Floats:
    """A buffer that grows in place, where joining a list of the blocks would need twice the memory."""
    joined = bytearray()
    for block in blocks:
        joined += block.tobytes()
        check_length(name, len(joined) / 4 / RATE)
    return np.frombuffer(joined, np.float32)


def _sample(path: Path, channel: int, span: Span, length: int) -> Floats:
    """Evenly spaced parts of one channel, which are the same for every channel."""
    with AudioFile(path, channel) as file:
        blocks = span.of(file.blocks(4 * file.rate, RATE))
        return _joined(file.name, itertools.islice(blocks, 0, None, 1 + length // (_MOST_COMPARED_S * RATE)))


def audio_files(folder: Path) -> Iterator[Path]:
    """Those at any depth. Says what it leaves out."""
    for entry in entries(folder):
        if not entry.is_dir():
            yield entry
        elif entry.is_symlink():
            _log.info("skipped %s: a link to a folder", entry)
        else:
            yield from audio_files(entry)


def entries(folder: Path) -> Iterator[Path]:
    """A folder's own audio files and subfolders. Says what it leaves out."""
    try:
        found = sorted(folder.iterdir())
    except OSError as error:
        raise TalkwireError(f"{folder}: {error.strerror}") from error
    for entry in found:
        if _hidden(entry) or not (entry.is_dir() or _is_audio(entry)):
            _log.info("skipped %s: not audio", entry)
        else:
            yield entry


def _hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir")


def _is_audio(path: Path) -> bool:
    """Also true of a file that only claims to be, so that its fault is reported and not passed over."""
    if path.suffix.lower() in _AUDIO_SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        AudioFile(path).close()
    except TalkwireError:
        return False
    return True
