"""Adapted codebooks: each code of the background's is moved towards a speaker's cepstra in its cell.

They hear the recording as well as the voice, so they are strong where that is as it was at enrolment.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.jit.dense import dense, tiled
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.speaker.standard.features import CELL, CELLS, DIMENSIONS, IS_STEP, VECTOR

_RELEVANCE = 8  # steps that move a code half way
_SHORTEST_RUN = 5  # steps added to each run's count, so that a very short one cannot stand out
_DISTRUST = 0.15  # of the directions in which the runs of one speaker differ
_DISTANCE_SHARE = 0.25  # 0.5 would be plain distortion, which expects later speech to match the enrolment
_VECTOR_AT = VECTOR.start


def cell_sums(rows: Floats) -> tuple[Floats, Floats]:
    """The sum [CELLS, DIMENSIONS] and the count [CELLS, 1] of the vectors in each cell."""
    steps = rows[rows[:, IS_STEP] != 0, : VECTOR.stop]
    members = (steps[:, CELL] == np.arange(CELLS)[:, None]).astype(np.float32)
    return members @ steps[:, VECTOR], members.sum(1, keepdims=True)


def adapt(runs: Sequence[Floats], background: Mapping[str, Floats]) -> Floats:
    """[CELLS, 1 + DIMENSIONS]: each cell's bias and weights, which give the score of a vector in it.

    Each run of feature rows was heard in one place.
    """
    sums, counts = (np.stack(part, 1) for part in zip(*map(cell_sums, runs), strict=True))
    centres, whiteners = background["cell_centres"], background["cell_whiteners"]
    residuals = (sums - counts * centres[:, None]) @ whiteners
    moves = residuals.sum(1) / (counts.sum(1) + _RELEVANCE)
    deviations = ((residuals - counts * moves[:, None]) / (counts.sum(0) + _SHORTEST_RUN)).swapaxes(0, 1)
    moves = _shrunk(moves.ravel(), deviations.reshape(len(runs), -1)).reshape(moves.shape)
    lengths = np.square(moves).sum(1)
    usual = lengths @ counts.sum((1, 2)) / max(counts.sum(), 1)
    weights = (whiteners @ moves[..., None])[..., 0]
    biases = _DISTANCE_SHARE * (usual - lengths) - (weights * centres).sum(1)
    return (np.column_stack((biases, weights)) / np.sqrt(usual + 1e-9)).astype(np.float32)


def _shrunk(vector: Floats, deviations: Floats) -> Floats:
    """Shrunk along the rows of D: (I + D'D / inertia)^-1 vector, by Woodbury's identity."""
    gram = deviations @ deviations.T
    gram[np.diag_indices_from(gram)] += gram.diagonal().mean() / _DISTRUST + 1e-9
    return vector - np.linalg.solve(gram, deviations @ vector).astype(np.float32) @ deviations


def by_cell(codebooks: Floats) -> Floats:
    """The speakers' codebooks [speakers, CELLS, 1 + DIMENSIONS] as a dense layer for each cell."""
    return tiled(codebooks.transpose(1, 2, 0))


@kernel()
def score(rows: Floats, layers: Floats, target: Floats, column: int) -> None:
    """Writes each step's scores, in whole tiles, into its row of `target` from `column` on."""
    inputs, read, write = _VECTOR_AT + np.arange(DIMENSIONS), np.empty(1, np.int64), np.empty(1, np.int64)
    for row in range(len(rows)):
        if rows[row, IS_STEP] and 0 <= rows[row, CELL] < CELLS:
            read[0], write[0] = row * rows.shape[1], row * target.shape[1] + column
            dense(rows, read, inputs, layers[int(rows[row, CELL])], target, write, -np.inf)
