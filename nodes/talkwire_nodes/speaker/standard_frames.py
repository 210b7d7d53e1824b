"""What the standard profile makes of each frame alone: cepstra, a small network's outputs, and a cell.

Every sum is one chain of multiply-adds in a fixed order, so no result depends on the other frames of a call.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from talkwire.frames import Floats, Ints
from talkwire_nodes.kernel import kernel
from talkwire_nodes.lanes import WIDTH, Lanes, aligned, fma, load, maximum, splat, spread, store
from talkwire_nodes.speaker.standard_features import BANDS, COLUMNS

PATCH, PATCHES, FILTERS, OUTLINE, FIRST, SECOND = 16, 9, 32, 32, 192, 384
"""The network: the same filters on half-overlapping patches of bands, a few cepstra, then two layers."""
CEPSTRA, DELTAS, CELLS = 64, 32, 64
UNITS, DIMENSIONS = FIRST + SECOND, CEPSTRA + DELTAS
_OUTLINE = PATCHES * FILTERS
_VECTOR = _OUTLINE + OUTLINE
_HIDDEN = _VECTOR + DIMENSIONS
_NEARNESS = _HIDDEN + UNITS
VECTOR, HIDDEN = slice(_VECTOR, _HIDDEN), slice(_HIDDEN, _NEARNESS)
NEARNESS = slice(_NEARNESS, _NEARNESS + CELLS)
"""The columns of a description: cepstra and deltas, the network's units, and the nearness of each cell."""
_TILE, _ROWS = 2 * WIDTH, 6  # 12 sums and their operands fill the registers of AVX2


class Layer:
    """Outputs from some columns of each row, by a matrix [1 + inputs, outputs] with the bias first."""

    def __init__(self, matrix: Floats, inputs: ArrayLike, at: int = 0, rectified: bool = False) -> None:
        self.table, self.inputs = tiled(matrix), np.asarray(inputs, np.int64)
        self.at, self.least = at, 0.0 if rectified else -np.inf
        self.end = at + len(self.table) * _TILE

    def __call__(self, source: Floats, target: Floats) -> None:
        """Fills `target[:, at:end]`."""
        _dense(source, self.inputs, self.table, self.least, target, self.at)


def tiled(matrix: Floats) -> Floats:
    """[..., inputs, outputs] as [..., tiles, inputs, _TILE], with outputs of zero to fill the last tile."""
    *outer, outputs = matrix.shape
    padded = np.pad(matrix, [(0, 0)] * len(outer) + [(0, -outputs % _TILE)])
    return aligned(padded.reshape(*outer, -(-outputs // _TILE), _TILE).swapaxes(-2, -3))


class Describer:
    """Speech feature rows to descriptions."""

    def __init__(self, matrices: Mapping[str, Floats]) -> None:
        planes = 1 + np.arange(3 * BANDS).reshape(3, BANDS)
        self._from_features = [
            *(
                Layer(matrices["filters"], planes[:, i * PATCH // 2 :][:, :PATCH].ravel(), i * FILTERS, True)
                for i in range(PATCHES)
            ),
            Layer(np.hstack((matrices["outline"], matrices["cepstra"])), planes[0], _OUTLINE),
            Layer(matrices["deltas"], planes[2], _VECTOR + CEPSTRA),
        ]
        self._from_descriptions = [
            Layer(matrices["first"], np.r_[:_VECTOR], _HIDDEN, True),
            Layer(matrices["second"], _HIDDEN + np.r_[:FIRST], _HIDDEN + FIRST, True),
            Layer(matrices["nearness"], np.r_[VECTOR], _NEARNESS),
        ]

    def __call__(self, rows: Floats) -> Floats:
        if rows.ndim != 2 or rows.shape[1] != COLUMNS:
            raise ValueError(f"expected feature rows of shape (n, {COLUMNS}), found {rows.shape}")
        rows = np.require(rows, np.float32, ["C", "W"])
        descriptions = np.empty((len(rows), _NEARNESS + CELLS), np.float32)
        for layer in self._from_features:
            layer(rows, descriptions)
        for layer in self._from_descriptions:
            layer(descriptions, descriptions)
        return descriptions


def cells_of(descriptions: Floats) -> Ints:
    return descriptions[:, NEARNESS].argmax(1)


@kernel()
def _dense(source: Floats, inputs: Ints, table: Floats, least: float, target: Floats, at: int) -> None:
    last, reads, writes = len(source) - 1, source.shape[1], target.shape[1]
    for tile in range(len(table)):
        start = tile * table.shape[1] * _TILE
        for first in range(0, len(source), _ROWS):
            rows = (  # past the end, the last row is done again
                first,
                min(first + 1, last),
                min(first + 2, last),
                min(first + 3, last),
                min(first + 4, last),
                min(first + 5, last),
            )
            a = b = c = d = e = f = load(table, start), load(table, start + WIDTH)
            for i in range(len(inputs)):
                place, column = start + (i + 1) * _TILE, inputs[i]
                weights = load(table, place), load(table, place + WIDTH)
                a = _add_product(spread(source, rows[0] * reads + column), weights, a)
                b = _add_product(spread(source, rows[1] * reads + column), weights, b)
                c = _add_product(spread(source, rows[2] * reads + column), weights, c)
                d = _add_product(spread(source, rows[3] * reads + column), weights, d)
                e = _add_product(spread(source, rows[4] * reads + column), weights, e)
                f = _add_product(spread(source, rows[5] * reads + column), weights, f)
            sums = a, b, c, d, e, f
            for i in range(_ROWS):
                place = rows[i] * writes + at + tile * _TILE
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
