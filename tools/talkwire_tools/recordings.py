"""People's recordings as they keep them: a folder for each speaker, with stray files among the audio."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from talkwire.errors import TalkwireError
from talkwire.sourced_audio import SourcedAudio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.store import Store, enrol
from talkwire_nodes.speaker.store.sources import audio_files, entries, read_clip
from talkwire_tools.terminal import note


def by_speaker(folder: Path) -> dict[str, list[Path]]:
    """The audio files at any depth under each subfolder, by its name. Says what it leaves out."""
    found: dict[str, list[Path]] = {}
    for entry in entries(folder):
        if not entry.is_dir():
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


def read_voice(
    path: Path, voice: int, voices: int | None, store: Store, channel: int | None, raw_rate: int | None
) -> SourcedAudio:
    """The speech of the voice that `talkwire diarize` gives this number, with the same options."""
    from talkwire_nodes.speaker.diarize import voice_audio
    from talkwire_nodes.speaker.diarize.recording import opened_file

    with opened_file(str(path), channel, raw_rate) as recording:
        return SourcedAudio(
            voice_audio(recording, voice, store.model(), voices=voices), f"{path}, voice {voice}"
        )


class Recordings(Mapping[str, list[SourcedAudio]]):
    """Each speaker's files as enrolment clips, read on demand. One that cannot be read is reported."""

    def __init__(
        self,
        files: Mapping[str, list[Path]],
        read_file: Callable[[Path], SourcedAudio] = read_clip,
    ) -> None:
        self._files, self._read_file = files, read_file
        self.read: dict[str, list[Path]] = {}
        """For each speaker who has been asked for, the file of each clip."""
        self.failed = False

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __getitem__(self, name: str) -> list[SourcedAudio]:
        clips: dict[Path, SourcedAudio] = {}
        for path in self._files[name]:
            try:
                clips[path] = self._read_file(path)
            except TalkwireError as error:
                if len(self._files[name]) == 1:
                    raise
                note(error)
                self.failed = True
            enrol.check_length(name, sum(len(clip.samples) for clip in clips.values()) / RATE)
        self.read[enrol.normal_name(name)] = list(clips)
        return list(clips.values())
