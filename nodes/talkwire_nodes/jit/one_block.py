"""For stages that take less time over a live block than `Stage.process` spends in Python.

Such a stage hands an array that needs no conversion to one kernel, which also checks it. Anything else, and
every error, takes the common way.
"""

from typing import Any

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel

_FLOAT32 = np.dtype(np.float32)


def is_ready(frames: Any) -> bool:
    return type(frames) is np.ndarray and frames.dtype == _FLOAT32 and frames.flags.carray


@kernel(inline="always")
def finite_bounds(frames: Floats) -> Ints:
    """Batch bounds for this block, whose first item also names stream 0. Empty unless all is finite."""
    flat, finite = frames.reshape(frames.size), True
    for i in range(len(flat)):
        finite &= abs(flat[i]) < np.inf
    bounds = np.empty(2, np.int64)
    bounds[0], bounds[1] = 0, len(frames)
    return bounds[: 2 * finite]
