"""Tables of state, with a row for each stream, so that one kernel call serves them all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def with_row(table: NDArray[Any], stream: int) -> NDArray[Any]:
    """`table`, or a longer copy if it has no such row. New rows are zero, and take memory only once used."""
    if stream < len(table):
        return table
    longer = np.zeros((max(stream + 1, 2 * len(table)), *table.shape[1:]), table.dtype)
    longer[: len(table)] = table
    return longer


def with_fresh_row(table: NDArray[Any], stream: int) -> NDArray[Any]:
    """`with_row`, with every byte of the stream's row zero."""
    table = with_row(table, stream)
    (table.view(np.uint8).reshape(len(table), -1) if table.dtype.names else table)[stream] = 0
    return table
