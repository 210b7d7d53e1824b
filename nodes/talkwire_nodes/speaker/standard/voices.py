"""Learns each speaker of the standard profile: against the cohort, and then by GVQ against their rivals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.speaker.model import unit
from talkwire_nodes.speaker.standard.enrolment import Speech

GROUPS, GROUP_STEPS = 24, 32
"""GVQ keeps the voiceprints of so many seconds of each speaker's speech."""
RIVALS = 12
_TELEPHONE_SHARE = 0.3
_NEARNESS, _SHRINKAGE = 18, 3  # a cohort voice counts as exp(_NEARNESS * cosine), and all of them so much
_WHITENING, _USUAL_SPEAKERS = 0.5, 4  # its strength, which is halved in a store of so many speakers
_EPOCHS, _RATE, _SHARPNESS = 12, 0.2, 20  # at a higher rate, the codes of like voices swing to and fro


class Voice(NamedTuple):
    """All that is learnt from one speaker's audio alone."""

    session: Floats
    """[SESSION]: of unit length."""
    mean: Floats
    """[VOICEPRINT]: the mean of the terms."""
    first_code: Floats
    """[VOICEPRINT]: of unit length. GVQ begins with it."""
    groups: NDArray[np.int8]
    """[GROUPS, VOICEPRINT]"""
    rarity: Floats
    """How far the voice and its recording lie from the background's mean."""
    narrowness: Floats


def learn(speech: Speech, cohort: Floats) -> Voice:
    """From one or more steps of the network."""
    mean = (terms := speech.terms).mean(0)
    begins = np.linspace(0, max(0, len(terms) - GROUP_STEPS), GROUPS).astype(int)
    groups = np.array([terms[begin : begin + GROUP_STEPS].sum(0) for begin in begins])
    # What the first words and the last have in common, so that a brief enrolment does not inflate the rarity.
    first, last = terms[: (len(terms) + 1) // 2].mean(0), terms[len(terms) // 2 :].mean(0)
    return Voice(
        unit(speech.session),
        mean,
        against_cohort(unit(mean + _TELEPHONE_SHARE * (speech.by_telephone - mean)), cohort),
        np.rint(127 * groups / np.abs(groups).max(1, keepdims=True)).astype(np.int8),
        np.sqrt(np.maximum(first @ last, 0)),
        speech.narrowness,
    )


def against_cohort(voiceprint: Floats, cohort: Floats) -> Floats:
    """Shrunk along what it shares with the most similar of these strangers. All are of unit length.

    This is ridge regression, which scores the speaker 1 and each stranger 0, with the nearest weighted most.
    """
    weights = np.exp(_NEARNESS * (cohort @ voiceprint))
    scatter = (cohort.T * (_SHRINKAGE * weights / weights.sum())) @ cohort
    return unit(np.linalg.solve(np.eye(len(scatter)) + scatter, voiceprint).astype(np.float32))


def train_codes(first_codes: Floats, groups: NDArray[np.int8]) -> Floats:
    """GVQ with a soft window: a group pulls its owner's code, and pushes any rival's that nearly wins it.

    Returns the codes, which are of unit length.
    """
    codes, neighbours = first_codes, []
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
