import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from talkwire_nodes.jit.lanes import (
    aligned,
    load,
    log,
    maximum,
    minimum,
    splat,
    spread,
    store,
    total,
    transpose,
)


def test_transpose_gives_the_columns():
    @numba.njit
    def turn(a, out):
        rows = (
            load(a, 0),
            load(a, 8),
            load(a, 16),
            load(a, 24),
            load(a, 32),
            load(a, 40),
            load(a, 48),
            load(a, 56),
        )
        for i, column in enumerate(transpose(rows)):
            store(out, 8 * i, column)

    square, out = np.arange(64, dtype=np.float32).reshape(8, 8), np.empty((8, 8), np.float32)
    turn(square, out)
    assert np.array_equal(out, square.T)


def test_log_has_float32_precision_over_the_whole_range():
    @numba.njit
    def logs(values, out):
        for i in range(0, len(values), 8):
            store(out, i, log(load(values, i)))

    values, out = np.geomspace(1e-37, 1e38, 80_000).astype(np.float32), np.empty(80_000, np.float32)
    logs(values, out)
    np.testing.assert_allclose(out, np.log(values.astype(float)), rtol=2e-7, atol=2e-7)


def test_arithmetic_rounds_as_numpy_does_and_total_adds_by_halves():
    @numba.njit
    def mixed(a, b):
        return total(
            minimum(
                maximum((load(a, 0) * load(b, 0) + spread(b, 3)) / load(b, 0) - load(b, 0), splat(-1)),
                splat(2),
            )
        )

    for a, b in np.random.default_rng(1).standard_normal((200, 2, 8), np.float32):
        assert mixed(a, b) == ((a * b + b[3]) / b - b).clip(-1, 2).reshape(2, 2, 2).sum(0).sum(0).sum(0)


def test_a_strided_array_is_refused():
    with pytest.raises(numba.TypingError):
        numba.njit(lambda a: total(load(a, 0)))(np.zeros(32, np.float32)[::2])


def test_aligned_copies_begin_on_a_cache_line():
    for size in range(1, 40):
        copy = aligned(np.arange(size))
        assert copy.ctypes.data % 64 == 0
        assert np.array_equal(copy, np.arange(size))


def test_numbas_bounds_check_covers_the_last_lane():
    code = """
import numba, numpy as np
from talkwire_nodes.jit.lanes import load, total
read = numba.njit(lambda a, i: total(load(a, i)))
print(read(np.ones(9, np.float32), 1))
read(np.ones(9, np.float32), 2)
"""
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.stdout == "8.0\n"
    assert "IndexError" in done.stderr
