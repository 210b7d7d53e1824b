"""What the standard profile makes of each frame alone: cepstra, a small network's outputs, and a cell.

Every sum is one chain of multiply-adds in a fixed order, so no result depends on the other frames of a call.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from talkwire.frames import Floats, Ints
from talkwire_nodes.kernel import kernel
from talkwire_nodes.lanes import WIDTH, Lanes, aligned, fma, load, maximum, splat, spread, store
from talkwire_nodes.speaker.standard_features import BANDS, CHOSEN, COLUMNS, PLANES

PATCH, REACH, OUTLINE, TOP = 8, 3, 32, 256
CONVOLUTIONS = (19, 32), (9, 64), (4, 96)
"""The network: places and filters of three layers that slide along the bands, then one of `TOP` units.

The first sees half-overlapping patches of bands, and the others `REACH` places of the layer before. The top
sees the third, and an outline of the spectrum.
"""
CEPSTRA, DELTAS, CELLS = 48, 24, 64
DIMENSIONS = CEPSTRA + 2 * DELTAS
CHOOSING = np.r_[:12, CEPSTRA : CEPSTRA + 8]
"""The dimensions that choose a cell: the broad outline, so that a cell is a kind of sound."""
_OUTLINE, _VECTOR = 0, OUTLINE
*_LAYERS, _TOP, _NEARNESS = accumulate((*map(prod, CONVOLUTIONS), TOP), initial=_VECTOR + DIMENSIONS)
VECTOR, HIDDEN = slice(_VECTOR, _VECTOR + DIMENSIONS), slice(_LAYERS[1], _NEARNESS)
NEARNESS = slice(_NEARNESS, _NEARNESS + CELLS)
"""The columns of a description: cepstra and deltas, all layers but the first, and each cell's nearness."""
UNITS = HIDDEN.stop - HIDDEN.start
_TILE, _ROWS = 2 * WIDTH, 6  # 12 sums and their operands fill the registers of AVX2


class Layer:
    """Outputs from some columns of each row, by a matrix [1 + inputs, outputs] with the bias first.

    With several `places`, each reads its inputs `stride` columns further on, and writes after the last.
    """

    def __init__(
        self,
        matrix: Floats,
        inputs: ArrayLike,
        at: int = 0,
        rectified: bool = False,
        places: int = 1,
        stride: int = 0,
    ) -> None:
        self.table, self.inputs = tiled(matrix), np.asarray(inputs, np.int64)
        self._settings = 0.0 if rectified else -np.inf, at, places, stride
        self.end = at + places * len(self.table) * _TILE

    def __call__(self, source: Floats, target: Floats) -> None:
        """Fills `target[:, at:end]`."""
        _dense(source, self.inputs, self.table, target, *self._settings)


def tiled(matrix: Floats) -> Floats:
    """[..., inputs, outputs] as [..., tiles, inputs, _TILE], with outputs of zero to fill the last tile."""
    *outer, outputs = matrix.shape
    padded = np.pad(matrix, [(0, 0)] * len(outer) + [(0, -outputs % _TILE)])
    return aligned(padded.reshape(*outer, -(-outputs // _TILE), _TILE).swapaxes(-2, -3))


def chosen(rows: Floats) -> Ints:
    """Which feature rows have planes to describe."""
    if rows.ndim != 2 or rows.shape[1] != COLUMNS:
        raise ValueError(f"expected feature rows of shape (n, {COLUMNS}), found {rows.shape}")
    return rows[:, CHOSEN].nonzero()[0]


class Describer:
    """The `chosen` feature rows to descriptions."""

    def __init__(self, matrices: Mapping[str, Floats]) -> None:
        planes = 1 + CHOSEN + np.arange(PLANES * BANDS).reshape(PLANES, BANDS)
        self._from_features = [
            Layer(
                matrices["slide0"],
                planes[:, :PATCH].ravel(),
                _LAYERS[0],
                True,
                CONVOLUTIONS[0][0],
                PATCH // 2,
            ),
            Layer(np.hstack((matrices["outline"], matrices["cepstra"])), planes[0], _OUTLINE),
            Layer(matrices["deltas"], planes[2:].ravel(), _VECTOR + CEPSTRA),
        ]
        self._from_descriptions = [
            *(
                Layer(
                    matrices[f"slide{i + 1}"],
                    _LAYERS[i] + np.r_[: REACH * below],
                    _LAYERS[i + 1],
                    True,
                    places,
                    2 * below,
                )
                for i, ((_, below), (places, _)) in enumerate(pairwise(CONVOLUTIONS))
            ),
            Layer(matrices["top"], np.r_[_LAYERS[-1] : _TOP, :OUTLINE], _TOP, True),
            Layer(matrices["nearness"], _VECTOR + CHOOSING, _NEARNESS),
        ]

    def __call__(self, rows: Floats) -> Floats:
        rows = np.require(rows[chosen(rows)], np.float32, ["C", "W"])
        descriptions = np.empty((len(rows), _NEARNESS + CELLS), np.float32)
        for layer in self._from_features:
            layer(rows, descriptions)
        for layer in self._from_descriptions:
            layer(descriptions, descriptions)
        return descriptions


def cells_of(descriptions: Floats) -> Ints:
    return descriptions[:, NEARNESS].argmax(1)


@kernel()
def _dense(
    source: Floats,
    inputs: Ints,
    table: Floats,
    target: Floats,
    least: float,
    at: int,
    places: int,
    stride: int,
) -> None:
    count = len(source) * places
    reads, writes = np.empty(count + _ROWS, np.int64), np.empty(count + _ROWS, np.int64)
    for job in range(count + _ROWS):  # past the end, the last is done again
        row, place = divmod(min(job, count - 1), places)
        reads[job] = row * source.shape[1] + place * stride
        writes[job] = row * target.shape[1] + at + place * len(table) * _TILE
    for tile in range(len(table)):
        start = tile * table.shape[1] * _TILE
        for job in range(0, count, _ROWS):
            rows = reads[job], reads[job + 1], reads[job + 2], reads[job + 3], reads[job + 4], reads[job + 5]
            a = b = c = d = e = f = load(table, start), load(table, start + WIDTH)
            for i in range(len(inputs)):
                place, column = start + (i + 1) * _TILE, inputs[i]
                weights = load(table, place), load(table, place + WIDTH)
                a = _add_product(spread(source, rows[0] + column), weights, a)
                b = _add_product(spread(source, rows[1] + column), weights, b)
                c = _add_product(spread(source, rows[2] + column), weights, c)
                d = _add_product(spread(source, rows[3] + column), weights, d)
                e = _add_product(spread(source, rows[4] + column), weights, e)
                f = _add_product(spread(source, rows[5] + column), weights, f)
            sums = a, b, c, d, e, f
            for i in range(_ROWS):
                place = writes[job + i] + tile * _TILE
                store(target, place, maximum(sums[i][0], splat(least)))
                store(target, place + WIDTH, maximum(sums[i][1], splat(least)))


@kernel()
def add_by_cell(descriptions: Floats, cells: Ints, tables: Floats, target: Floats) -> None:
    """Adds to each row of `target` its cell's layer of the row's vector. `tables` is `tiled`, by cell."""
    for row in range(len(cells)):
        vector = row * descriptions.shape[1] + _VECTOR
        for tile in range(tables.shape[1]):
            start = (cells[row] * tables.shape[1] + tile) * (1 + DIMENSIONS) * _TILE
            at = row * target.shape[1] + tile * _TILE
            even = load(tables, start), load(tables, start + WIDTH)
            odd = load(target, at), load(target, at + WIDTH)
            for i in range(0, DIMENSIONS, 2):
                place = start + (i + 1) * _TILE
                weights = load(tables, place), load(tables, place + WIDTH)
                even = _add_product(spread(descriptions, vector + i), weights, even)
                weights = load(tables, place + _TILE), load(tables, place + _TILE + WIDTH)
                odd = _add_product(spread(descriptions, vector + i + 1), weights, odd)
            store(target, at, even[0] + odd[0])
            store(target, at + WIDTH, even[1] + odd[1])


@kernel(forceinline=True)
def _add_product(value: Lanes, weights: tuple[Lanes, ...], sums: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    return fma(value, weights[0], sums[0]), fma(value, weights[1], sums[1])
