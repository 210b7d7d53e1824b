"""The enrolled speakers: their audio, and the model that is trained from it."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import platformdirs

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.speaker.model import Model, Progress, Voices
from talkwire_nodes.speaker.profiles import Profile, model_class
from talkwire_nodes.speaker.store import enrol, removals
from talkwire_nodes.speaker.store.file import Recipe, Tables, compact, transaction

_log = logging.getLogger(__name__)
_models_in_use: WeakValueDictionary[tuple[Path, tuple[int, ...]], Model] = WeakValueDictionary()


def _quiet(done: int, total: int) -> None:
    pass


class Store:
    """One SQLite file, by default in the user's data folder. A missing file is an empty store.

    Each method is one transaction, and any thread or process may call it. Readers see the old store until a
    change, training included, is complete.
    """

    def __init__(self, path: Path | str | None = None) -> None:
        default = platformdirs.user_data_path("talkwire", appauthor=False) / "speakers.db"
        self.path = default if path is None else Path(path).expanduser()

    @property
    def profile(self) -> Profile:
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
        """The name and enrolment clips of the named speakers, or of all, read one speaker at a time."""
        self.require_speakers()
        self._require(names)
        for name in names or [entry["name"] for entry in self.speakers()]:
            with transaction(self.path) as tables:
                clips = tables[_enrolled(tables, name)]
            yield name, clips

    def model(self) -> Model:
        """The trained model. One from another release, or a damaged one, is trained again from the audio.

        Callers in one process share it while the file is unchanged.
        """
        key = self.path.absolute(), self.revision()
        if (model := _models_in_use.get(key)) is None:
            model = _models_in_use[key] = self._load_or_train()
        return model

    def _load_or_train(self) -> Model:
        with transaction(self.path) as tables:
            if model := _load(tables):
                return model
            # Two releases that share a store must not take turns at rewriting it.
            rewrite = len(tables) and tables.model_version <= model_class(tables.recipe.profile).version
        if rewrite:
            _log.info("training the speakers in %s again, for this release", self.path)
            with suppress(TalkwireError), transaction(self.path, write=True) as tables:  # it may be read-only
                return _load(tables) or _train(tables, tables.recipe, None, _quiet)
        with transaction(self.path) as tables:
            return model_class(tables.recipe.profile).train(tables, _quiet, None, **tables.recipe.options)

    def model_without(self, name: str) -> Model:
        """The model as it would be if this speaker were a stranger. The store does not change."""
        with transaction(self.path) as tables:
            kept = _load(tables)
            tables.hide(_enrolled(tables, name))
            return model_class(tables.recipe.profile).train(tables, _quiet, kept, **tables.recipe.options)

    def enroll(
        self,
        voices: Voices,
        profile: Profile | None = None,
        *,
        replace: bool = False,
        force: bool = False,
        progress: Progress = _quiet,
        refused: Callable[[TalkwireError], None] | None = None,
        **options: str,
    ) -> list[dict[str, Any]]:
        """Add clips at 16 kHz to new or enrolled speakers, or with `replace` use them in place of the old.

        Returns each one's entry as in `speakers`, with `wanted_s`, the further speech that would help, and
        `skipped`, a list of [clip's index, reason]. A voice that cannot be enrolled raises an error and
        nothing changes; given `refused`, that gets the error and the others are enrolled. `force` takes
        clipped audio, and a voice like another's. A new `profile` or `options` retrains everybody.
        """
        with transaction(self.path, write=True) as tables:
            recipe, before, reports = _recipe(tables, profile, options), list(tables), []
            known = _load(tables) if recipe == tables.recipe else None
            for done, name in enumerate(voices):
                progress(done, len(voices))
                try:
                    with tables.all_or_nothing():
                        reports.append(
                            enrol.add(tables, name, voices[name], recipe.profile, known, replace, force)
                        )
                except TalkwireError as error:
                    if refused is None:
                        raise
                    refused(error)
            if reports:
                kept = known and _without(known, [report["name"] for report in reports], recipe)
                _train(tables, recipe, kept, progress)
        if replace and any(report["name"] in before for report in reports):
            compact(self.path)
        return reports

    def remove(self, *names: str) -> None:
        """Erase speakers' names, audio and part of the model from the file."""
        self._require(names)
        with ExitStack() as notices:
            with transaction(self.path, write=True) as tables:
                stored = {_enrolled(tables, name) for name in names}
                notices.enter_context(removals.announced(self.path, stored))
                kept = None
                with suppress(TalkwireError):
                    kept = _load(tables)
                for name in stored:
                    tables.remove(name)
                # Erasing must work even where training cannot, as when the committee's encoder has gone.
                tables.save_model(tables.recipe, 0, {})
                with suppress(TalkwireError):
                    _train(tables, tables.recipe, kept, _quiet)
            compact(self.path)

    def rename(self, old: str, new: str) -> None:
        self._require([old])
        with transaction(self.path, write=True) as tables:
            if (new := enrol.checked_name(new)) in tables:
                raise TalkwireError(f"{new} is already enrolled; choose another name")
            tables.rename(_enrolled(tables, old), new)

    def retrain(self, profile: Profile | None = None, progress: Progress = _quiet, **options: str) -> None:
        """Train everybody afresh from their audio, for the same profile or another."""
        self.require_speakers()
        with transaction(self.path, write=True) as tables:
            _train(tables, _recipe(tables, profile, options), None, progress)

    def copy_from(
        self, source: "Store", names: Sequence[str] = (), replace: bool = False, progress: Progress = _quiet
    ) -> list[str]:
        """Add the audio of the named speakers, or of all, from another store. Returns their names.

        With `replace`, they become the only speakers. Then, and when it is empty, this store takes the
        source's profile too.
        """
        source.require_speakers()
        source._require(names)
        if self.path.exists() and self.path.samefile(source.path):
            raise TalkwireError(f"{source.path} is the store itself; choose another file")
        with transaction(self.path, write=True) as tables:
            with transaction(source.path) as theirs:
                names = list(dict.fromkeys(_enrolled(theirs, name) for name in names or theirs))
                erased = list(tables) if replace else []
                for name in erased:
                    tables.remove(name)
                if len(tables):
                    recipe, known = tables.recipe, _load(tables)
                    kept = known and _without(known, names, recipe)
                else:
                    recipe, kept = theirs.recipe, _load(theirs)
                for name in names:
                    for clip in theirs.clips(name):
                        if name not in tables.owners(clip):
                            tables.add(enrol.checked_name(name), clip)
            _train(tables, recipe, kept, progress)
        if erased:
            compact(self.path)
        return names

    def require_speakers(self) -> None:
        with transaction(self.path) as tables:
            if not len(tables):
                raise TalkwireError(f"nobody is enrolled in {self.path}; begin with `talkwire enroll`")

    def _require(self, names: Sequence[str]) -> None:
        """Checked as a reader first, so that a mistyped path or name creates no file."""
        with transaction(self.path) as tables:
            for name in names:
                _enrolled(tables, name)


def _enrolled(tables: Tables, name: str) -> str:
    for spelling in (name, enrol.normal_name(name)):
        if spelling in tables:
            return spelling
    raise TalkwireError(f"nobody called {name} is enrolled; see `talkwire speakers list`")


def _recipe(tables: Tables, profile: Profile | None, options: dict[str, str]) -> Recipe:
    if profile in (None, tables.recipe.profile):
        recipe = Recipe(tables.recipe.profile, tables.recipe.options | options)
    else:
        recipe = Recipe(profile, options)
    if "encoder" in options and recipe.profile != "committee":
        raise TalkwireError("an encoder is only for the committee profile; add --profile committee")
    return recipe


def _load(tables: Tables) -> Model | None:
    """The stored model, unless it has to be trained again."""
    kind = model_class(tables.recipe.profile)
    if tables.model_version != kind.version:
        return None
    try:
        return kind.load(list(tables), tables.arrays(), **tables.recipe.options)
    except (ValueError, KeyError):
        return None


def _without(model: Model, changed: Collection[str], recipe: Recipe) -> Model:
    """The model with speakers whose audio has changed under names that nobody can have, so none is reused."""
    if set(changed).isdisjoint(model.names):
        return model
    names = [f"\0{name}" if name in changed else name for name in model.names]
    return model.load(names, model.arrays(), **recipe.options)


def _train(tables: Tables, recipe: Recipe, kept: Model | None, progress: Progress) -> Model:
    model = model_class(recipe.profile).train(tables, progress, kept, **recipe.options)
    tables.save_model(recipe, model.version, model.arrays())
    return model
