"""The model in a store: loading it, and training it from the audio."""

import logging
import os
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from talkwire.errors import TalkwireError
from talkwire_nodes.speaker.model import Model, Progress, quiet
from talkwire_nodes.speaker.profiles import PROFILES, Profile, model_class
from talkwire_nodes.speaker.store.excerpts import Excerpts, excerpts, holds_speech
from talkwire_nodes.speaker.store.tables import Recipe, Tables

_log = logging.getLogger(__name__)
_IN_MODEL = "in_model"
"""An array that is only saved where somebody was left out: for each speaker, whether the model has them."""


def recipe_for(tables: Tables, profile: Profile | None, options: Mapping[str, object]) -> Recipe:
    """The store's recipe with the changes that a caller asks for. Anything that it needs is downloaded."""
    profile = tables.recipe.profile if profile is None else profile
    if not isinstance(profile, str) or profile not in PROFILES:
        raise TalkwireError(f"there is no profile {profile!r}; choose from {', '.join(PROFILES)}")
    chosen = dict(tables.recipe.options) if profile == tables.recipe.profile else {}
    for key, value in options.items():
        if key not in PROFILES[profile].options:
            takers = [name for name, declared in PROFILES.items() if key in declared.options]
            raise TalkwireError(
                f"`{key}` is only for the {takers[0]} profile; add --profile {takers[0]}"
                if takers
                else f"unknown keyword `{key}`: it is no parameter, and no option of the {profile} profile"
            )
        if not isinstance(value, str | os.PathLike):
            raise TalkwireError(f"expected text or a path for `{key}`, found {value!r}")
        chosen[key] = os.fspath(value)
    model_class(profile).fetch(**chosen)
    return Recipe(profile, chosen)


def load(tables: Tables) -> Model | None:
    """The stored model, unless it has to be trained again."""
    kind = model_class(tables.recipe.profile)
    if tables.model_version != kind.version:
        return None
    try:
        arrays = tables.arrays()
        in_model = arrays.pop(_IN_MODEL, np.ones(len(tables))).ravel()
        names = [name for name, has in zip(tables, in_model, strict=True) if has]
        return kind.load(names, arrays, **tables.recipe.options)
    except (ValueError, KeyError):
        return None


def load_or_announce(tables: Tables) -> Model | None:
    """`load`, for a caller who will otherwise train everybody, which the user has not asked for."""
    if (model := load(tables)) is None and len(tables):
        _log.info("training the speakers in %s again from their audio, for this release", tables.path)
    return model


def reusable(model: Model | None, changed: Collection[str], recipe: Recipe) -> Model | None:
    """The model with speakers whose audio has changed under names that nobody can have, so none is reused."""
    if model is None or set(changed).isdisjoint(model.names):
        return model
    names = [f"\0{name}" if name in changed else name for name in model.names]
    return model.load(names, model.arrays(), **recipe.options)


def train(
    tables: Tables,
    recipe: Recipe,
    kept: Model | None,
    progress: Progress = quiet,
    inspected: Collection[str] = (),
    without: str | None = None,
) -> Model:
    """Leaves out anyone in whose audio this release or profile finds no speech. Their audio stays.

    The speakers in `inspected` are known to have some.
    """
    names, have_speech = [], {*inspected, *(kept.names if kept else ())}
    for name in (name for name in tables if name != without):
        if name in have_speech or _has_speech(tables, name, recipe.profile):
            names.append(name)
        else:
            _log.warning("%s is never named, as their audio holds no speech; enrol them again", name)
    voices = Excerpts(tables, names, recipe.profile)
    return model_class(recipe.profile).train(voices, progress, kept, **recipe.options)


def _has_speech(tables: Tables, name: str, profile: Profile) -> bool:
    return any(holds_speech(profile, audio) for audio in excerpts(tables, tables.clips(name), profile))


def train_and_save(
    tables: Tables,
    recipe: Recipe,
    kept: Model | None,
    progress: Progress = quiet,
    inspected: Collection[str] = (),
) -> Model:
    model = train(tables, recipe, kept, progress, inspected)
    arrays = model.arrays()
    if len(model.names) < len(tables):
        arrays[_IN_MODEL] = np.array([name in model.names for name in tables])
    tables.save_model(recipe, model.version, arrays)
    return model


def train_after_erasing(tables: Tables, known: Model | None, changed: Collection[str]) -> None:
    """Erasing must work even where training cannot, as when the committee's encoder has gone."""
    tables.save_model(tables.recipe, 0, {})
    with suppress(TalkwireError):
        train_and_save(tables, tables.recipe, reusable(known, changed, tables.recipe))


def load_if_possible(tables: Tables) -> Model | None:
    """`load_or_announce`, before an erasure, which nothing may stop."""
    with suppress(TalkwireError):
        return load_or_announce(tables)
    return None
