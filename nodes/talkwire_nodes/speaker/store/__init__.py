"""The enrolled speakers: their audio, and the model that is trained from it."""

import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import platformdirs

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire.sourced_audio import SourcedAudio
from talkwire_nodes.speaker.model import Model, Progress, quiet
from talkwire_nodes.speaker.profiles import Profile, model_class
from talkwire_nodes.speaker.store import corrections, enrol, removals, training
from talkwire_nodes.speaker.store.file import transaction
from talkwire_nodes.speaker.store.sources import Source, clips_of
from talkwire_nodes.speaker.store.tables import Tables
from talkwire_nodes.speaker.store.voice_checks import Roster

_models_in_use: WeakValueDictionary[tuple[Path, tuple[int, ...]], Model] = WeakValueDictionary()


class Store:
    """One SQLite file, by default in the user's data folder. A missing file is an empty store.

    Each method is one transaction, and any thread or process may call it. Readers see the old store until a
    change, training included, is complete. Bad input raises a TalkwireError, and changes nothing.
    """

    def __init__(self, path: Path | str | None = None) -> None:
        """`path` is the store's file, which the first enrolment creates."""
        if path is not None and (not isinstance(path, str | os.PathLike) or "\0" in str(path)):
            raise TalkwireError(f"expected the path of a speaker store, found {path!r}")
        self.path = _default_path() if path is None else Path(path).expanduser()

    @property
    def profile(self) -> Profile:
        """The profile that the speakers are trained for."""
        with transaction(self.path) as tables:
            return tables.recipe.profile

    def revision(self) -> tuple[int, ...]:
        """Changes with every write, and never waits. Read it before the `model` that it is to stand for."""
        try:
            status = self.path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def speakers(self) -> list[dict[str, Any]]:
        """`name`, `clips`, `audio_s` and `speech_s` of each, in the model's order."""
        with transaction(self.path) as tables:
            return [tables.summary(name) for name in tables]

    def voices(self, names: Sequence[str] = ()) -> Iterator[tuple[str, list[Floats]]]:
        """The name and the enrolment clips, at 16 kHz, of those in `names` or of all, read one at a time."""
        for name, clips in self.sourced_voices(names):
            yield name, [clip.samples for clip in clips]

    def sourced_voices(self, names: Sequence[str] = ()) -> Iterator[tuple[str, list[SourcedAudio]]]:
        """As `voices`, but each clip has its source and date, which `enroll` keeps."""
        self.require_speakers()
        for name in self._require(names) or [entry["name"] for entry in self.speakers()]:
            with transaction(self.path) as tables:
                clips = tables.clips(_enrolled(tables, name))
                audio = [SourcedAudio(tables.samples(clip), clip.source, clip.timestamp) for clip in clips]
            yield name, audio

    def clips(self, name: str) -> list[dict[str, Any]]:
        """The `id`, `date`, `source`, `audio_s`, `speech_s` and `fit` of each clip of the speaker `name`.

        `date` is in ISO 8601. It and `source` are None where they are not known. `fit` says, from 0 to 1, how
        much the clip sounds like the speaker's other clips, and is None if there is too little to compare.
        """
        with transaction(self.path) as tables:
            return corrections.describe_clips(tables, _enrolled(tables, name))

    def threshold(self) -> dict[str, Any]:
        """The `threshold` in force, the profile's `default`, and the one that was `saved`, or None."""
        saved = self._saved_threshold()
        default = (self.model() if saved is None else self._load_or_train()).threshold
        return {"threshold": default if saved is None else saved, "default": default, "saved": saved}

    def set_threshold(self, threshold: float | None) -> None:
        """Have all who use this store name a speaker from the confidence `threshold`. None is the default."""
        is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
        if threshold is not None and not (is_number and 0 <= threshold <= 1):
            raise TalkwireError(f"expected a threshold from 0 to 1, found {threshold!r}")
        if not self.path.exists() and self.path != _default_path():
            self.require_speakers()  # a mistyped path creates no file
        with transaction(self.path, write=True) as tables:
            tables.threshold = threshold

    def _saved_threshold(self) -> float | None:
        with transaction(self.path) as tables:
            return tables.threshold

    def model(self) -> Model:
        """The trained model. One from another release, or a damaged one, is trained again from the audio.

        Its `threshold` is the store's. Callers in one process share it while the file is unchanged.
        """
        key = self.path.absolute(), self.revision()
        if (model := _models_in_use.get(key)) is None:
            model = self._load_or_train()
            if (saved := self._saved_threshold()) is not None:
                model.threshold = saved
            _models_in_use[key] = model
        return model

    def _load_or_train(self) -> Model:
        with transaction(self.path) as tables:
            if model := training.load_or_announce(tables):
                return model
            # Two releases that share a store must not take turns at rewriting it.
            rewrite = len(tables) and tables.model_version <= model_class(tables.recipe.profile).version
        if rewrite:
            with suppress(TalkwireError), transaction(self.path, write=True) as tables:  # it may be read-only
                return training.load(tables) or training.train_and_save(tables, tables.recipe, None)
        with transaction(self.path) as tables:
            return training.train(tables, tables.recipe, None)

    def model_without(self, name: str) -> Model:
        """The model as it would be if the speaker `name` were a stranger. The store does not change."""
        with transaction(self.path) as tables:
            name = _enrolled(tables, name)
            return training.train(tables, tables.recipe, training.load(tables), without=name)

    def enroll(
        self,
        voices: Mapping[str, Source | Iterable[Source]],
        profile: Profile | None = None,
        *,
        rate: int | None = None,
        replace: bool = False,
        force: bool = False,
        progress: Progress = quiet,
        refused: Callable[[TalkwireError], None] | None = None,
        **options: str,
    ) -> list[dict[str, Any]]:
        """Add audio to new or enrolled speakers.

        Args:
            voices: For each name a file, a folder of files or an array, or a list of these. An array holds
                integers or floats, and is mono or [n, channels].
            profile: Retrain everybody for this profile. Unless set, the store keeps its own.
            rate: Of arrays, bytes and `.raw` or `.pcm` files, in Hz. Unless set, arrays are at 16 kHz.
            replace: Erase these speakers' earlier audio.
            force: Take clipped or noisy audio, and audio or names that seem to mix people up.
            progress: Told the steps done and the steps in all.
            refused: Gets the error of each voice that cannot be enrolled, and the others are enrolled.
                Without it, the first error is raised and nothing changes.
            options: Those of the profile, such as the committee's `encoder`. New ones retrain everybody.

        Returns:
            Each one's entry as in `speakers`, with `wanted_s`, the further speech that would help, `added`,
            the ids of the new clips, and `skipped`, a list of [clip's index, reason]. Each file or array is
            a clip.
        """
        if not isinstance(voices, Mapping):
            raise TalkwireError(
                f'expected names and their audio, as in {{"Ada": "ada.wav"}}, found {type(voices).__name__}'
            )
        _check_callbacks(progress, refused or quiet)
        with transaction(self.path, write=True) as tables:
            recipe, reports = training.recipe_for(tables, profile, options), []
            known = training.load_or_announce(tables) if recipe == tables.recipe else None
            roster = Roster(tables, known)
            for done, name in enumerate(voices):
                progress(done, len(voices))
                try:
                    clips = clips_of(name, voices[name], rate, force)
                    with tables.all_or_nothing():
                        reports.append(enrol.add(tables, name, clips, recipe.profile, roster, replace, force))
                except TalkwireError as error:
                    if refused is None:
                        raise
                    refused(error)
            if reports:
                changed = {report["name"] for report in reports}
                kept = training.reusable(known, changed, recipe)
                training.train_and_save(tables, recipe, kept, progress, changed)
        return reports

    def remove(self, *names: str) -> None:
        """Erase the speakers in `names` from the file: names, audio and their part of the model."""
        if not self._require(names):
            return
        with ExitStack() as notices, transaction(self.path, write=True) as tables:
            stored = {_enrolled(tables, name) for name in names}
            notices.enter_context(removals.announced(self.path, stored))
            known = training.load_if_possible(tables)
            for name in stored:
                tables.remove(name)
            training.train_after_erasing(tables, known, ())

    def remove_clip(self, name: str, id: int) -> None:
        """Erase the clip `id` of the speaker `name`. With their only clip, the speaker goes too."""
        self._require([name])
        with ExitStack() as notices, transaction(self.path, write=True) as tables:
            name, known = _enrolled(tables, name), training.load_if_possible(tables)
            corrections.remove_clip(tables, name, id)
            if name not in tables:
                notices.enter_context(removals.announced(self.path, [name]))
            training.train_after_erasing(tables, known, [name])

    def merge(self, name: str, into: str, force: bool = False) -> None:
        """Give the clips of `name` to `into`, and erase the name. With `force`, even if the voices differ."""
        self._require([name, into])
        with transaction(self.path, write=True) as tables:
            name, into = _enrolled(tables, name), _enrolled(tables, into)
            known = training.load_or_announce(tables)
            corrections.merge(tables, name, into, Roster(tables, known), force)
            training.train_and_save(tables, tables.recipe, training.reusable(known, [into], tables.recipe))

    def rename(self, old: str, new: str, force: bool = False) -> None:
        """Give the speaker `old` the name `new`. With `force`, it may differ from another only in case."""
        self._require([old])
        with transaction(self.path, write=True) as tables:
            old, new = _enrolled(tables, old), enrol.checked_name(new)
            if new in tables:
                raise TalkwireError(f"{new} is already enrolled; choose another name")
            if not force:
                enrol.check_case(new, (name for name in tables if name != old))
            tables.rename(old, new)

    def retrain(self, profile: Profile | None = None, progress: Progress = quiet, **options: str) -> None:
        """Train everybody afresh from their audio.

        Args:
            profile: The profile to train for. Unless set, the store keeps its own. If it is set, the store
                may be empty or missing, and then has that profile for diarising and for later enrolments.
            progress: Told the steps done and the steps in all.
            options: Those of the profile, such as the committee's `encoder`.
        """
        _check_callbacks(progress)
        if profile is None:
            self.require_speakers()
        with transaction(self.path, write=True) as tables:
            training.train_and_save(tables, training.recipe_for(tables, profile, options), None, progress)

    def copy_from(
        self,
        source: "Store",
        names: Sequence[str] = (),
        replace: bool = False,
        progress: Progress = quiet,
        force: bool = False,
    ) -> list[str]:
        """Add speakers' audio from another store, and return their names.

        Args:
            source: The other store.
            names: The speakers to copy. Unless set, all.
            replace: Make them the only speakers. Then, and when it is empty, this store takes the source's
                profile too, and its threshold.
            progress: Told the steps done and the steps in all.
            force: Take voices and names that seem to be mixed up with those in this store.
        """
        if not isinstance(source, Store):
            raise TalkwireError(f"expected a Store to copy from, found {source!r}")
        _check_callbacks(progress)
        source.require_speakers()
        names = source._require(names)
        if self.path.exists() and self.path.samefile(source.path):
            raise TalkwireError(f"{source.path} is the store itself; choose another file")
        with ExitStack() as notices, transaction(self.path, write=True) as tables:
            with transaction(source.path) as theirs:
                names = list(dict.fromkeys(_enrolled(theirs, name) for name in names or theirs))
                if replace:
                    notices.enter_context(removals.announced(self.path, set(tables) - set(names)))
                    for name in list(tables):
                        tables.remove(name)
                roster = None
                if len(tables):
                    recipe, known = tables.recipe, training.load_or_announce(tables)
                    roster = None if force else Roster(tables, known)
                    kept = training.reusable(known, set(names), recipe)
                else:
                    recipe, kept = theirs.recipe, training.load(theirs)
                    if replace or tables.threshold is None:
                        tables.threshold = theirs.threshold
                enrol.add_copies(tables, theirs, names, roster)
            training.train_and_save(tables, recipe, kept, progress)
        return names

    def require_speakers(self) -> None:
        """Raise a TalkwireError if nobody is enrolled."""
        with transaction(self.path) as tables:
            if not len(tables):
                raise TalkwireError(f"nobody is enrolled in {self.path}; begin with `talkwire enroll`")

    def _require(self, names: Iterable[str]) -> list[str]:
        """The names as stored. Checked as a reader first, so that a mistyped path or name creates no file."""
        if not isinstance(names, Iterable):
            raise TalkwireError(f"expected a list of names, found {names!r}")
        with transaction(self.path) as tables:
            return [_enrolled(tables, name) for name in ([names] if isinstance(names, str) else names)]


def _default_path() -> Path:
    return platformdirs.user_data_path("talkwire", appauthor=False) / "speakers.db"


def _enrolled(tables: Tables, name: str) -> str:
    for spelling in (name, enrol.normal_name(name)):
        if spelling in tables:
            return spelling
    raise TalkwireError(f"nobody called {name} is enrolled; see `talkwire speakers list`")


def _check_callbacks(*callbacks: object) -> None:
    for callback in callbacks:
        if not callable(callback):
            raise TalkwireError(f"expected a function for `progress` or `refused`, found {callback!r}")
