"""How alike two stretches of speech are, measured against how alike each is to itself.

Likeness is the mean cosine between the seconds of one and those of the other, divided by the mean cosine
between the seconds within each. It is about 1 for one voice in one recording and about 0 for unrelated
voices, whatever their lengths. It uses the `standard` profile's voiceprints, which need no enrolment, so it
serves stores of every profile.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes import front_end
from talkwire_nodes.speaker.model import unit
from talkwire_nodes.speaker.standard.features import IS_STEP, TERMS, VOICEPRINT

LEAST_SECONDS = 2
"""Of speech, below which a voice is not compared with another."""
_STEPS_PER_SECOND = 32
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


def speech_terms(samples: Floats) -> Floats:
    """[steps, VOICEPRINT]: the network's output for the speech in a clip at `RATE`."""
    blocks = front_end.run(front_end.stages("standard"), [samples])
    return np.concatenate([rows[rows[:, IS_STEP] != 0, TERMS] for _, rows in blocks])


def voiceprints(terms: Iterable[Floats]) -> Floats:
    """[seconds, VOICEPRINT]: one of unit length for each second of speech in these clips' terms."""
    steps = np.concatenate([np.empty((0, VOICEPRINT), np.float32), *terms])
    seconds = round(len(steps) / _STEPS_PER_SECOND)
    parts = np.array_split(steps, seconds) if seconds else []
    return unit(np.array([part.sum(0) for part in parts], np.float32).reshape(seconds, VOICEPRINT))


def pooled(prints: Floats) -> Pooled:
    return Pooled(prints.sum(0), len(prints))


def likeness(one: Pooled, other: Pooled) -> float:
    """Both have at least `LEAST_SECONDS`."""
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
