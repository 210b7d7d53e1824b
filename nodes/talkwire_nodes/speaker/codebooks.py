"""Nearest-code search over many codebooks at once."""

from typing import Any

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.kernel import kernel
from talkwire_nodes.speaker.tiles import LANES, WIDE, narrow_tile, wide_tile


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
        frames = np.require(frames, np.float32, "CW")
        if frames.ndim != 2 or frames.shape[1] != self.table.shape[2] - 1:
            raise ValueError(f"expected frames of shape (n, {self.table.shape[2] - 1}), found {frames.shape}")
        return frames


@kernel()
def fill_distortions(frames: Floats, table: Floats, result: Floats) -> None:
    """result[t, book] = min over the book's codes y of |x_t|^2 - 2 x_t.y + |y|^2 (He et al., equation 1)."""
    count, dimensions = frames.shape
    columns = np.zeros((dimensions, WIDE), np.float32)
    norms, least = np.empty(WIDE, np.float32), np.empty(WIDE, np.float32)
    for first in range(0, count, WIDE):
        lanes = min(WIDE, count - first)
        for lane in range(lanes):
            norm = np.float32(0)
            for j in range(dimensions):
                value = frames[first + lane, j]
                columns[j, lane] = np.float32(-2) * value
                norm += value * value
            norms[lane] = norm
        for book in range(len(table)):
            if lanes > LANES:
                wide_tile(columns, table, book, least)
            else:
                narrow_tile(columns, table, book, least)
            for lane in range(lanes):
                result[np.uint64(first + lane), book] = least[lane] + norms[lane]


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
