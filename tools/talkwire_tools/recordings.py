"""People's recordings as they keep them: a folder for each speaker, with stray files among the audio."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.audio.files import AudioFile
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.store import enrol
from talkwire_tools.terminal import note

_AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".w64", ".rf64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".sph"),
    *(".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".wma", ".webm", ".amr", ".3gp"),
    *(".raw", ".pcm"),
}


def by_speaker(folder: Path) -> dict[str, list[Path]]:
    """The audio files at any depth under each subfolder, by its name. Says what it leaves out."""
    found: dict[str, list[Path]] = {}
    for entry in sorted(folder.iterdir()):
        if _hidden(entry) or not (entry.is_dir() or _is_audio(entry)):
            note(f"skipped {entry}: not audio")
        elif not entry.is_dir():
            note(f"skipped {entry}: it is not in a folder named after its speaker")
        elif files := list(audio_files(entry)):
            found.setdefault(enrol.normal_name(entry.name), []).extend(files)
        else:
            note(f"skipped {entry}: it holds no audio")
    if not found:
        raise TalkwireError(
            f"{folder} has no speakers' folders; lay it out as {folder / 'NAME' / 'FILE.wav'}"
        )
    return found


def with_folders_opened(arguments: Iterable[str]) -> list[str]:
    """The files as they were named, and in place of each folder the audio files at any depth in it."""
    files = []
    for argument in arguments:
        if argument == "-" or not Path(argument).is_dir():
            files.append(argument)
        elif found := list(audio_files(Path(argument))):
            files += map(str, found)
        else:
            raise TalkwireError(f"{argument} holds no audio")
    return files


def audio_files(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if _hidden(entry) or not (entry.is_dir() or _is_audio(entry)):
            note(f"skipped {entry}: not audio")
        elif not entry.is_dir():
            yield entry
        elif entry.is_symlink():
            note(f"skipped {entry}: a link to a folder")
        else:
            yield from audio_files(entry)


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


class Recordings(Mapping[str, list[Floats]]):
    """Each speaker's files as enrolment clips, read on demand. One that cannot be read is reported."""

    def __init__(
        self, files: Mapping[str, list[Path]], channel: int | None = None, raw_rate: int | None = None
    ) -> None:
        self._files, self._channel, self._raw_rate = files, channel, raw_rate
        self.read: dict[str, list[Path]] = {}
        """For each speaker who has been asked for, the file of each clip."""
        self.failed = False

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __getitem__(self, name: str) -> list[Floats]:
        clips: dict[Path, Floats] = {}
        for path in self._files[name]:
            try:
                clips[path] = self._clip(path)
            except TalkwireError as error:
                if len(self._files[name]) == 1:
                    raise
                note(error)
                self.failed = True
            enrol.check_length(name, sum(map(len, clips.values())) / RATE)
        self.read[enrol.normal_name(name)] = list(clips)
        return list(clips.values())

    def _clip(self, path: Path) -> Floats:
        parts, length = [np.empty(0, np.float32)], 0
        with AudioFile(path, self._channel, self._raw_rate) as file:
            enrol.check_length(file.name, (file.frames or 0) / file.rate)
            for block in file.blocks(rate=RATE):
                parts.append(block)
                length += len(block)
                enrol.check_length(file.name, length / RATE)
        return np.concatenate(parts)
