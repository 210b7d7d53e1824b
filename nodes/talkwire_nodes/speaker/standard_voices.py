"""Learns each speaker of the standard profile: alone, and then against the nearest rivals.

A speaker has two scorers, both linear in a frame's description. One is a codebook, whose codes are the
background's, each moved towards the speaker's frames in its cell. The other is one code in the space of the
network's units.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.speaker.standard_features import STRIDE
from talkwire_nodes.speaker.standard_frames import CELLS, HIDDEN, UNITS, VECTOR, Describer, cells_of

GROUP_FRAMES = 32 // STRIDE
GROUPS = 64
"""Kept of each speaker, for GVQ."""
RIVALS = 12
_MOST_POOLED, _POOLED_INERTIA = 2400, 1.5
_RELEVANCE = 8  # frames that move a code half way
_UNIT_DISTRUST, _CELL_DISTRUST = 0.1, 0.15
_CODEBOOK_WEIGHT = 1.4
_DISTANCE_SHARE = 0.25  # 0.5 would be plain distortion, which expects later speech to match the enrolment
_ENDS = slice(None, 28), slice(-28, None)
_EPOCHS, _RATE, _SHARPNESS = 16, 0.2, 20  # at a higher rate, the codes of like voices swing to and fro


class Voice(NamedTuple):
    """All that is learnt from one speaker's audio alone."""

    codebook: Floats
    """[CELLS, 1 + DIMENSIONS]: each cell's bias and weights, which give the evidence of a frame in it."""
    code: Floats
    """[UNITS], of unit length, in whitened units."""
    groups: NDArray[np.int8]
    """[GROUPS, UNITS]: the directions of half seconds of speech, likewise."""


def learn(runs: Sequence[Floats], describe: Describer, background: Mapping[str, Floats]) -> Voice:
    """From runs of speech feature rows, each heard in one place."""
    hidden, sums, counts = [], [], []
    for run in runs:
        descriptions = describe(run)
        members = (cells_of(descriptions) == np.arange(CELLS)[:, None]).astype(np.float32)
        hidden.append(descriptions[:, HIDDEN])
        sums.append(members @ descriptions[:, VECTOR])
        counts.append(members.sum(1, keepdims=True))
    groups = (group_means(np.concatenate(hidden)) - background["centre"]) @ background["whitener"]
    mean = groups.mean(0)
    code = unit(_steadied(mean, groups - mean, len(groups) / _UNIT_DISTRUST))
    codebook = _codebook(np.stack(sums, 1), np.stack(counts, 1), background)
    kept = groups[np.linspace(0, len(groups) - 1, GROUPS).astype(int)]
    return Voice(codebook, code, np.rint(127 * kept / np.abs(kept).max(1, keepdims=True)).astype(np.int8))


def rarity(groups: NDArray[np.int8]) -> Floats:
    """[speakers]: how far each voice is from the background's, 0 to 1.

    It is what the first words and the last have in common, so a brief enrolment does not inflate it.
    """
    ends = ((unit(own[part].astype(np.float32)).mean(0) for part in _ENDS) for own in groups)
    return np.sqrt(np.array([first @ last for first, last in ends], np.float32).clip(0))


def group_means(hidden: Floats) -> Floats:
    return np.resize(hidden, (max(1, len(hidden) // GROUP_FRAMES), GROUP_FRAMES, UNITS)).mean(1)


def unit(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-9))


def _steadied(vectors: Floats, deviations: Floats, inertia: float) -> Floats:
    """Shrunk along the ways in which speech varies: (I + D'D / inertia)^-1 vectors, by the smaller system."""
    few = len(deviations) < deviations.shape[1]
    gram = deviations @ deviations.T if few else deviations.T @ deviations
    gram[np.diag_indices_from(gram)] += inertia
    if few:
        return vectors - np.linalg.solve(gram, deviations @ vectors.T).T.astype(np.float32) @ deviations
    return (np.linalg.solve(gram, vectors.T).T * inertia).astype(np.float32)


def _codebook(sums: Floats, counts: Floats, background: Mapping[str, Floats]) -> Floats:
    """From each run's sums [CELLS, runs, DIMENSIONS] and counts [CELLS, runs, 1] of vectors."""
    centres, whiteners = background["cell_centres"], background["cell_whiteners"]
    residuals = (sums - counts * centres[:, None]) @ whiteners
    moves = residuals.sum(1) / (counts.sum(1) + _RELEVANCE)
    deviations = ((residuals - counts * moves[:, None]) / (counts.sum(0) + 5)).swapaxes(0, 1)
    deviations = deviations.reshape(len(deviations), -1)
    inertia = np.square(deviations).sum(1).mean() / _CELL_DISTRUST + 1e-9
    moves = _steadied(moves.ravel(), deviations, inertia).reshape(moves.shape)
    lengths = np.square(moves).sum(1)
    usual = lengths @ counts.sum((1, 2)) / counts.sum()
    weights = (whiteners @ moves[..., None])[..., 0]
    biases = _DISTANCE_SHARE * (usual - lengths) - (weights * centres).sum(1)
    return np.column_stack((biases, weights)) * np.float32(_CODEBOOK_WEIGHT / np.sqrt(usual + 1e-9))


def _pooled_deviations(groups: NDArray[np.int8]) -> Floats:
    """How the store's speakers vary, which says more of their place and accent than the background can."""
    step = -(-len(groups) * GROUPS // _MOST_POOLED)
    directions = (unit(own.astype(np.float32)) for own in groups[:: -(-step // GROUPS)])
    return np.concatenate([(own - own.mean(0))[::step] for own in directions])


def contend(codes: Floats, groups: NDArray[np.int8]) -> Floats:
    """GVQ with a soft window: a group pulls its owner's code, and pushes any rival's that nearly wins it."""
    if not len(codes):
        return codes
    codes, contests = unit(_steadied(codes, _pooled_deviations(groups), _POOLED_INERTIA)), []
    for owner, own in enumerate(groups):
        nearness = codes @ unit(own.astype(np.float32)).mean(0)
        nearness[owner] = np.inf
        contests.append(np.argsort(-nearness, kind="stable")[: 1 + RIVALS])
    scales = [1 / (np.linalg.norm(own.astype(np.float32), axis=1, keepdims=True) + 1e-9) for own in groups]
    for _ in range(_EPOCHS):
        moved = codes.copy()
        for own, scale, contest in zip(groups, scales, contests, strict=True):
            vectors = own.astype(np.float32)
            errors = np.exp(_SHARPNESS * scale * (vectors @ codes[contest].T))
            errors /= errors.sum(1, keepdims=True)
            errors[:, 0] -= 1
            moved[contest] -= (_RATE / GROUPS * scale * errors).T @ vectors
        codes = unit(moved)
    return codes
