"""From files, folders and arrays to enrolment clips."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.audio.files import AudioFile
from talkwire_nodes.audio.samples import recording
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.store.enrol import check_length
from talkwire_nodes.speaker.store.voice_checks import check_channels

Source = str | os.PathLike[str] | bytes | NDArray[Any]
"""An audio file, a folder of them, or samples."""
_log = logging.getLogger(__name__)
_RAW_SUFFIXES = ".raw", ".pcm"
_AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".w64", ".rf64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".sph"),
    *(".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".wma", ".webm", ".amr", ".3gp"),
    *_RAW_SUFFIXES,
}


def clips_of(name: str, audio: Source | Iterable[Source], rate: int | None, force: bool) -> list[Floats]:
    """One speaker's clips at `RATE`: one for each file or array."""
    single = isinstance(audio, str | os.PathLike | bytes | bytearray | memoryview | np.ndarray)
    sources: Any = [audio] if single or not isinstance(audio, Iterable) else audio
    clips, length = [], 0
    for source in sources:
        for clip in _clips(name, source, rate, force):
            clips.append(clip)
            length += len(clip)
            check_length(name, length / RATE)
    return clips


def _clips(name: str, source: Source, rate: int | None, force: bool) -> Iterator[Floats]:
    if not isinstance(source, str | os.PathLike):
        yield _from_samples(name, source, rate, force)
        return
    if not os.fspath(source):
        raise TalkwireError(f"{name}: the path is empty")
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


def read_clip(path: Path, channel: int | None, raw_rate: int | None, force: bool) -> Floats:
    """A file at `RATE`. Unless forced, its channels are only mixed if they hold the same voice."""
    parts, length = [np.empty(0, np.float32)], 0
    with AudioFile(path, channel, raw_rate) as file:
        check_length(file.name, (file.frames or 0) / file.rate)
        for block in file.blocks(rate=RATE):
            parts.append(block)
            length += len(block)
            check_length(file.name, length / RATE)
    if file.channels > 1 and channel is None and not (force or file.piped or str(path) == "-"):
        check_channels(file.name, [read_clip(path, 1 + at, None, force) for at in range(file.channels)])
    return np.concatenate(parts)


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
