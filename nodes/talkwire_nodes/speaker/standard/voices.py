"""Learns each speaker of the standard profile: alone, and then by GVQ against the nearest rivals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.speaker.model import unit
from talkwire_nodes.speaker.standard import codebooks
from talkwire_nodes.speaker.standard.augmentation import Enrolment
from talkwire_nodes.speaker.standard.features import IS_STEP, NARROWNESS, TERMS, VOICEPRINT

GROUPS, GROUP_STEPS = 24, 32
"""GVQ keeps the voiceprints of so many seconds of each speaker's speech."""
RIVALS = 12
_WHITENING, _USUAL_SPEAKERS = 0.5, 4  # its strength, which is halved in a store of so many speakers
_EPOCHS, _RATE, _SHARPNESS = 12, 0.2, 20  # at a higher rate, the codes of like voices swing to and fro


class Voice(NamedTuple):
    """All that is learnt from one speaker's audio alone."""

    codebook: Floats
    mean: Floats
    """[VOICEPRINT]: the mean of the terms."""
    groups: NDArray[np.int8]
    """[GROUPS, VOICEPRINT]"""
    rarity: Floats
    """How far the voice and its recording lie from the background's mean."""
    narrowness: Floats
    """Of the audio as it was recorded."""


def learn(enrolment: Enrolment, background: Mapping[str, Floats]) -> Voice:
    """The speech as recorded and its augmented copies have an equal say in the mean."""
    recorded, augmented = (np.concatenate([run[run[:, IS_STEP] != 0] for run in runs]) for runs in enrolment)
    mean = (recorded[:, TERMS].mean(0) + augmented[:, TERMS].mean(0)) / 2
    groups = np.concatenate([_groups(steps[:, TERMS], GROUPS // 2) for steps in (recorded, augmented)])
    return Voice(
        codebooks.adapt([*enrolment.recorded, *enrolment.augmented], background),
        mean,
        np.rint(127 * groups / np.abs(groups).max(1, keepdims=True)).astype(np.int8),
        _rarity(recorded[:, TERMS], augmented[:, TERMS]),
        recorded[:, NARROWNESS].mean(),
    )


def _rarity(recorded: Floats, augmented: Floats) -> Floats:
    """What the first words and the last have in common, so that a brief enrolment does not inflate it."""
    first, last = (
        (part.mean(0) + copies.mean(0)) / 2
        for part, copies in zip(np.array_split(recorded, 2), np.array_split(augmented, 2), strict=True)
    )
    return np.sqrt(np.maximum(first @ last, 0))


def _groups(terms: Floats, count: int) -> Floats:
    begins = np.linspace(0, max(0, len(terms) - GROUP_STEPS), count).astype(int)
    return np.array([terms[begin : begin + GROUP_STEPS].sum(0) for begin in begins]).reshape(
        count, VOICEPRINT
    )


def train_codes(means: Floats, groups: NDArray[np.int8]) -> Floats:
    """GVQ with a soft window: a group pulls its owner's code, and pushes any rival's that nearly wins it.

    Returns the codes, which are of unit length.
    """
    codes, neighbours = unit(means), []
    for owner, code in enumerate(codes):
        nearness = codes @ code
        nearness[owner] = np.inf
        neighbours.append(np.argsort(-nearness, kind="stable")[: 1 + RIVALS])
    scales = [1 / (np.linalg.norm(own.astype(np.float32), axis=1, keepdims=True) + 1e-9) for own in groups]
    for _ in range(_EPOCHS):
        moved = codes.copy()
        for own, scale, near in zip(groups, scales, neighbours, strict=True):
            vectors = own.astype(np.float32)
            errors = np.exp(_SHARPNESS * scale * (vectors @ codes[near].T))
            errors /= errors.sum(1, keepdims=True)
            errors[:, 0] -= 1
            moved[near] -= (_RATE / len(own) * scale * errors).T @ vectors
        codes = unit(moved)
    return _whitened(codes, groups)


def _whitened(codes: Floats, groups: NDArray[np.int8]) -> Floats:
    """Shrunk along the ways in which the store's own speakers vary, which suits an unfamiliar accent."""
    scatter = np.zeros((codes.shape[1], codes.shape[1]))
    for own in groups:
        directions = unit(own.astype(np.float32))
        deviations = directions - directions.mean(0)
        scatter += deviations.T @ deviations
    scatter *= _WHITENING * len(scatter) / (GROUPS * (len(groups) + _USUAL_SPEAKERS))
    return unit(np.linalg.solve(np.eye(len(scatter)) + scatter, codes.T).T.astype(np.float32, order="C"))
