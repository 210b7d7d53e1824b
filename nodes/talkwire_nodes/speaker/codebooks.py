"""Nearest-code search over many codebooks at once."""

from typing import Any

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import WIDTH, Lanes, fma, load, minimum, splat, spread, store

TILE = 3 * WIDTH
"""Frames measured together: 3 vectors x 4 codes of sums, with their operands, fill the registers of AVX2."""


class Codebooks:
    """Codebooks of one size, from codes [books, size, dimensions]. Distances are squared Euclidean."""

    def __init__(self, codes: Any) -> None:
        codes = np.asarray(codes, np.float32)
        if codes.ndim != 3 or 0 in codes.shape[1:]:
            raise ValueError(f"expected codes of shape (books, size, dimensions), found {codes.shape}")
        norms = np.square(codes).sum(2, keepdims=True)
        self.table: Floats = np.ascontiguousarray(np.concatenate((codes, norms), 2))
        """Each code, then its squared norm: the form that the kernels take."""

    @property
    def codes(self) -> Floats:
        return self.table[:, :, :-1]

    def distortions(self, frames: Floats) -> Floats:
        """[n, books]: from each frame to the nearest code of each book, whatever the other frames are."""
        frames = self.checked(frames)
        result = np.empty((len(frames), len(self.table)), np.float32)
        fill_distortions(frames, self.table, result)
        return result

    def nearest(self, frames: Floats, book: int = 0) -> Ints:
        """[n]: which code of one book is nearest to each frame."""
        return _nearest_codes(self.checked(frames), self.table[book])

    def checked(self, frames: Floats) -> Floats:
        """`frames` as the kernels take them."""
        frames = np.require(frames, np.float32, ["C", "W"])
        if frames.ndim != 2 or frames.shape[1] != self.table.shape[2] - 1:
            raise ValueError(f"expected frames of shape (n, {self.table.shape[2] - 1}), found {frames.shape}")
        return frames


@kernel()
def fill_distortions(frames: Floats, table: Floats, result: Floats) -> None:
    """result[t, book] = min over the book's codes y of |x_t|^2 - 2 x_t.y + |y|^2 (He et al., equation 1).

    Each lane holds one frame, so the minimum needs no shuffle and no result depends on its neighbours.
    """
    count, dimensions = frames.shape
    books, size, stride = table.shape
    space = np.zeros((dimensions + 3) * TILE, np.float32)
    columns = space[-np.int64(space.ctypes.data) // 4 % WIDTH :]  # on a vector boundary
    norms, least = columns[dimensions * TILE :], columns[(dimensions + 1) * TILE :]
    for first in range(0, count, TILE):
        lanes = min(TILE, count - first)
        for lane in range(lanes):
            norm = np.float32(0)
            for j in range(dimensions):
                value = frames[first + lane, j]
                columns[j * TILE + lane] = np.float32(-2) * value
                norm += value * value
            norms[lane] = norm
        for book in range(books):
            for vector in range(0, TILE, WIDTH):
                store(least, vector, splat(np.inf))
            last = (book * size + size - 1) * stride
            for a in range(book * size * stride, last + 1, 4 * stride):
                # Past the end of the book, its last code is tried again.
                b, c, d = min(a + stride, last), min(a + 2 * stride, last), min(a + 3 * stride, last)
                sum_a, sum_b = _thrice(table, a + dimensions), _thrice(table, b + dimensions)
                sum_c, sum_d = _thrice(table, c + dimensions), _thrice(table, d + dimensions)
                for j in range(dimensions):
                    at = j * TILE
                    x = load(columns, at), load(columns, at + WIDTH), load(columns, at + 2 * WIDTH)
                    sum_a = _add_product(spread(table, a + j), x, sum_a)
                    sum_b = _add_product(spread(table, b + j), x, sum_b)
                    sum_c = _add_product(spread(table, c + j), x, sum_c)
                    sum_d = _add_product(spread(table, d + j), x, sum_d)
                _lower(least, 0, sum_a[0], sum_b[0], sum_c[0], sum_d[0])
                _lower(least, WIDTH, sum_a[1], sum_b[1], sum_c[1], sum_d[1])
                _lower(least, 2 * WIDTH, sum_a[2], sum_b[2], sum_c[2], sum_d[2])
            for lane in range(lanes):
                result[np.uint64(first + lane), book] = least[lane] + norms[lane]


@kernel(forceinline=True)
def _thrice(table: Floats, index: int) -> tuple[Lanes, ...]:
    value = spread(table, index)
    return value, value, value


@kernel(forceinline=True)
def _add_product(weight: Lanes, x: tuple[Lanes, ...], sums: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    return fma(weight, x[0], sums[0]), fma(weight, x[1], sums[1]), fma(weight, x[2], sums[2])


@kernel(forceinline=True)
def _lower(least: Floats, index: int, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> None:
    store(least, index, minimum(minimum(minimum(a, b), minimum(c, d)), load(least, index)))


@kernel(fastmath={"reassoc", "contract"})
def nearest_code(frame: Floats, book: Floats) -> int:
    """The row of one book of a table that is nearest to a frame."""
    nearest, least = 0, np.float32(np.inf)
    for k in range(len(book)):
        product = np.float32(0)
        for j in range(len(frame)):
            product += frame[j] * book[k, j]
        distance = book[k, len(frame)] - np.float32(2) * product
        if distance < least:
            nearest, least = k, distance
    return nearest


@kernel()
def _nearest_codes(frames: Floats, book: Floats) -> Ints:
    result = np.empty(len(frames), np.int64)
    for t in range(len(frames)):
        result[t] = nearest_code(frames[t], book)
    return result
