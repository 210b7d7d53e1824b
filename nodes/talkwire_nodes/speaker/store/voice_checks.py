"""Keeps each name to one person's voice, and each voice to one name.

`python -m train.speaker.enrolment` prints what is needed to set the three thresholds.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.front_end import mark
from talkwire_nodes.speaker.model import Model, Voices, quiet, unit
from talkwire_nodes.speaker.runs import judge_runs, speech_runs
from talkwire_nodes.speaker.standard import StandardModel
from talkwire_nodes.speaker.store.excerpts import Excerpts, excerpts
from talkwire_nodes.speaker.store.likeness import (
    LEAST_SECONDS,
    Pooled,
    likeness,
    marked_blocks,
    marked_terms,
    pooled,
    speech_terms,
    split,
    voiceprints,
)
from talkwire_nodes.speaker.store.tables import Clip, Tables

ONE_VOICE = 0.6
"""The likeness that the parts of one person's recording nearly always reach."""
SAME_PERSON_ODDS = {3: -2.5, 12: 0.0}
"""The log odds against a stranger that a speaker's own take nearly always reaches, even by telephone.

They are given for two lengths in seconds. A single turn is often added just because it was not recognised.
"""
TWIN = 0.7
"""The likeness that two people hardly ever reach, unless they share an accent and a way of recording."""
_SURE_TWIN = 0.9
_RIVALS = 3
_Clip = TypeVar("_Clip")
TWIN_MEND = "add the audio under that name, or add --force if they are two people"


def holds_two_voices(terms: Floats) -> bool:
    """Of one recording, within which a microphone or a room does not explain a difference."""
    return split(voiceprints([terms])).likeness < ONE_VOICE


def stored_terms(tables: Tables, clips: Iterable[Clip]) -> list[Floats]:
    """The terms of each clip. Damaged audio has none, as it is no reason to refuse anything else."""
    terms = []
    for clip in clips:
        with suppress(TalkwireError):
            terms.append(marked_terms(marked_blocks("standard", tables.blocks(clip))))
    return terms


def _is_stranger(voice: Voices, clips: Sequence[Floats], kept: StandardModel | None = None) -> bool:
    """Whether the clips are by somebody other than the one speaker in `voice`."""
    model = StandardModel.train(voice, quiet, kept)
    verdict = judge_runs(model, speech_runs(model, clips))
    least = np.interp(verdict.speech_s, list(SAME_PERSON_ODDS), list(SAME_PERSON_ODDS.values()))
    return any(odds < least for odds in verdict.scores.values())


def are_two_people(
    clips: Sequence[_Clip], terms: Sequence[Floats], read: Callable[[list[_Clip]], list[Floats]]
) -> bool:
    """Whether some of the clips are one person's, and the rest another's. `read` gives their audio.

    A change of microphone parts clips too, so the model, which allows for that, has the last word.
    """
    if len(clips) < 2 or (parts := split(voiceprints(terms))).likeness >= ONE_VOICE:
        return False
    side = np.array([own.sum(0) @ parts.direction > 0 for own in terms])
    seconds = [len(voiceprints(itertools.compress(terms, part))) for part in (side, ~side)]
    major = side if seconds[0] >= seconds[1] else ~side
    known, new = (list(itertools.compress(clips, part)) for part in (major, ~major))
    return min(seconds) >= LEAST_SECONDS and _is_stranger({"known": read(known)}, read(new))


def check_channels(source: str, channels: Sequence[Floats]) -> None:
    """Refuses a call with a party on each channel, which is plainer before they are mixed."""
    if _take_turns(channels) or are_two_people(channels, list(map(speech_terms, channels)), list):
        raise TalkwireError(
            f"{source}: its channels hold different voices; pick one with --channel, "
            "or add --force if they are one person"
        )


def _take_turns(channels: Sequence[Floats]) -> bool:
    """Whether two channels each have much speech that the other lacks, unlike two microphones of a talker."""
    speaking = [mark("standard", channel)[:, 1] == SPEECH for channel in channels]
    return any(
        all(
            (own & ~rest).sum() > max(LEAST_SECONDS * RATE, own.sum() / 2) for own, rest in (pair, pair[::-1])
        )
        for pair in itertools.combinations(speaking, 2)
    )


def twin_threshold(runner_up: float) -> float:
    """The likeness to the nearest speaker that marks one person, given that to the next nearest.

    In a large store, or among people recorded alike, several voices come near by chance. So the nearest
    must also be halfway from the next to 1.
    """
    return float(np.clip((1 + runner_up) / 2, TWIN, _SURE_TWIN))


class Roster:
    """The voices that new audio is compared with: the store's, and those admitted since."""

    def __init__(self, tables: Tables, model: Model | None) -> None:
        """`model` is the store's, if it has a current one. It spares reading everybody's audio."""
        self._tables, self._model = tables, model
        self._pooled: dict[str, Pooled] = {}
        means = model.arrays().get("means") if model else None
        self._directions: dict[str, Floats] = (
            dict(zip(model.names, unit(means), strict=True)) if model and means is not None else {}
        )

    def check(self, name: str, clips: Sequence[Clip], terms: Sequence[Floats]) -> None:
        """Raises unless these staged clips can be added under `name`."""
        voice = pooled(voiceprints(terms))
        if voice.seconds < LEAST_SECONDS:
            return
        if (twin := self._twin(voice)) not in (None, name):
            raise TalkwireError(f"{name}: sounds like {twin}, who is already enrolled; {TWIN_MEND}")
        if name in self._tables and not twin and self.is_not_by(name, clips):
            raise TalkwireError(
                f"{name}: does not sound like the {name} who is enrolled; choose another name, "
                "or add --force if it is the same person"
            )

    def admit(self, name: str, terms: Sequence[Floats]) -> None:
        """Note a speaker's only audio, so that it need not be heard again."""
        self._pooled[name] = pooled(voiceprints(terms))
        self._directions[name] = unit(self._pooled[name].total)

    def _voice(self, name: str) -> Pooled:
        if name not in self._pooled:
            self.admit(name, stored_terms(self._tables, self._tables.clips(name)))
        return self._pooled[name]

    def _twin(self, voice: Pooled) -> str | None:
        names = list(self._tables)
        for name in names:
            if name not in self._directions:
                self._voice(name)
        nearness = (
            np.reshape([self._directions[name] for name in names], (-1, len(voice.total))) @ voice.total
        )
        rivals = {names[at]: self._voice(names[at]) for at in np.argsort(nearness)[-_RIVALS:]}
        alike = {name: likeness(voice, own) for name, own in rivals.items() if own.seconds >= LEAST_SECONDS}
        first, second, *_ = *sorted(alike.values(), reverse=True), 0.0, 0.0
        return max(alike, key=alike.__getitem__) if first >= twin_threshold(second) else None

    def is_not_by(self, name: str, clips: Sequence[Clip]) -> bool:
        """Whether the clips are clearly another person's than the enrolled speaker's."""
        if self._voice(name).seconds < LEAST_SECONDS:
            return False
        kept = self._model if isinstance(self._model, StandardModel) else None
        return _is_stranger(Excerpts(self._tables, [name], "standard"), excerpts(self._tables, clips), kept)
