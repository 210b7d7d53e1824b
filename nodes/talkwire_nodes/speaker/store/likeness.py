"""How alike two stretches of speech are, measured against how alike each is to itself.

Likeness is the mean cosine between the seconds of one and those of the other, divided by the mean cosine
between the seconds within each. It is about 1 for one voice in one recording and about 0 for unrelated
voices, whatever their lengths. It uses the `standard` profile's voiceprints, which need no enrolment, so it
serves stores of every profile.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.model import quiet, unit
from talkwire_nodes.speaker.profiles import Profile
from talkwire_nodes.speaker.standard import StandardModel

LEAST_SECONDS = 2
"""Of speech, below which a voice is not compared with another."""
_STEPS_PER_SECOND = 4
_MINOR_SECONDS, _MINOR_SHARE = 3, 0.1  # the least of a second voice; less may be a cough or a laugh
_MOST_SECONDS = 240  # that are compared each with each
_ROUNDS = 4
_SORTING_BIAS = 1.0  # sorting n seconds of one voice lowers the likeness of the parts by about this over n


class Pooled(NamedTuple):
    """All that `likeness` needs of some speech."""

    total: Floats
    """The sum of its `voiceprints`."""
    seconds: int


class Split(NamedTuple):
    """The two most different voices into which some speech can be sorted."""

    likeness: float
    direction: Floats
    """One voice's voiceprints have a positive product with this, and the other's a negative one."""


@functools.cache
def _nobody() -> StandardModel:
    return StandardModel.train({}, quiet)


def marked_blocks(profile: Profile, blocks: Iterable[Floats]) -> Iterator[Floats]:
    """One clip at `RATE` as marked audio, a few seconds at a time."""
    return (marked for _, marked in front_end.run(front_end.stages(profile)[:-1], blocks))


def marked_terms(marked: Iterable[Floats]) -> Floats:
    """[steps, size]: for each quarter of a second of a clip's speech, its part of the voiceprint."""
    model = _nobody()
    features, size = model.features(), round(RATE / model.hop / _STEPS_PER_SECOND)
    held = np.empty((0, model.width), np.float32)[:, model.voiceprint]
    steps = []
    for block in itertools.chain(marked, [None]):
        rows = features.flush() if block is None else features.process(block)
        held = np.concatenate((held, model.evidence(rows[rows[:, 0] == SPEECH])[:, model.voiceprint]))
        whole, held = np.split(held, [len(held) - len(held) % size])
        steps.append(whole.reshape(-1, size, held.shape[1]).sum(1))
    return np.concatenate(steps)


def speech_terms(samples: Floats) -> Floats:
    """`marked_terms`, of a clip at `RATE`."""
    return marked_terms(marked_blocks("standard", [samples]))


def voiceprints(terms: Iterable[Floats]) -> Floats:
    """[seconds, size]: one of unit length for each second of speech in these clips' terms."""
    steps = np.concatenate(list(terms) or [marked_terms([])])
    seconds = round(len(steps) / _STEPS_PER_SECOND)
    parts = np.array_split(steps, seconds) if seconds else []
    return unit(np.array([part.sum(0) for part in parts], np.float32).reshape(seconds, steps.shape[1]))


def pooled(prints: Floats) -> Pooled:
    return Pooled(prints.sum(0), len(prints))


def likeness(one: Pooled, other: Pooled) -> float:
    """Neither is empty, and one has at least `LEAST_SECONDS`."""
    between = one.total @ other.total / (one.seconds * other.seconds)
    # Each term is the count of voiceprints less one, times their mean cosine with each other.
    within = sum(own.total @ own.total / own.seconds - 1 for own in (one, other))
    return float(between / max(within / (one.seconds + other.seconds - 2), 1e-3))


def split(prints: Floats) -> Split:
    """By two-means, begun from each of the two directions in which the seconds differ most."""
    prints = prints[:: 1 + len(prints) // _MOST_SECONDS]
    found, least = Split(1.0, prints.sum(0)), max(_MINOR_SECONDS, _MINOR_SHARE * len(prints))
    if len(prints) < 2 * least:
        return found
    centred = prints - prints.mean(0)
    for along in np.linalg.eigh(centred @ centred.T)[1].T[-2:]:
        side = along > 0
        for _ in range(_ROUNDS):
            direction = unit(prints[side].sum(0)) - unit(prints[~side].sum(0))
            side = prints @ direction > 0
        if least <= side.sum() <= len(prints) - least:
            alike = likeness(pooled(prints[side]), pooled(prints[~side])) + _SORTING_BIAS / len(prints)
            found = Split(alike, direction) if alike < found.likeness else found
    return found
