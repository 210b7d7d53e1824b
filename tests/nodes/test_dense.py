import os
import subprocess
import sys

import numpy as np
import pytest

from talkwire_nodes.jit.dense import TILE, dense, product, tiled
from talkwire_nodes.jit.fixed_point import HIDDEN_BITS, VALUE_BITS, pack, quantised
from talkwire_nodes.jit.kernel import CPU_FEATURES


@pytest.mark.parametrize("outputs", [1, 32, 37, 200])
@pytest.mark.parametrize("rows", [0, 1, 6, 13])
def test_a_layer_is_a_matrix_product_whatever_rows_come_with_it(rows, outputs):
    rng = np.random.default_rng(0)
    source, matrix = rng.standard_normal((rows, 9), np.float32), rng.standard_normal((8, outputs), np.float32)
    found = product(source, tiled(matrix), 0.0)
    np.testing.assert_allclose(
        found[:, :outputs], np.maximum(matrix[0] + source[:, :7] @ matrix[1:], 0), atol=1e-5
    )
    for row in range(rows):
        assert np.array_equal(product(source[row : row + 1], tiled(matrix), 0.0)[0], found[row])


def test_a_layer_reads_and_writes_only_where_it_is_told():
    rng = np.random.default_rng(0)
    source, matrix = rng.standard_normal(9, np.float32), rng.standard_normal((3, TILE), np.float32)
    target = np.full((3, TILE + 2), 5, np.float32)
    dense(
        source,
        np.array([4, 0]),
        np.array([3, 1]),
        tiled(matrix),
        target,
        np.array([1, 2 * TILE + 5]),
        -np.inf,
    )
    np.testing.assert_allclose(
        target[::2, 1:-1], matrix[0] + source[[[7, 5], [3, 1]]] @ matrix[1:], atol=1e-5
    )
    assert (target[1] == 5).all() and (target[:, [0, -1]] == 5).all()


def test_a_layer_in_fixed_point_is_within_a_step_of_the_floats_and_saturates():
    rng = np.random.default_rng(0)
    source, matrix = rng.normal(0, 0.5, (13, 40)).astype(np.float32), rng.normal(0, 0.2, (41, 2 * TILE))
    source[0] *= 100
    words, found, rows = np.empty((13, 20), np.int32), np.empty((13, TILE), np.int32), np.arange(13)
    pack(source.ravel(), words.reshape(-1))
    dense(words, 20 * rows, np.arange(20), tiled(quantised(matrix, HIDDEN_BITS)), found, TILE * rows, 0.0)
    expected = (matrix[0] + words.view(np.int16) / 2**VALUE_BITS @ matrix[1:]).clip(0, 64)
    np.testing.assert_allclose(found.view(np.int16)[1:] / 2**VALUE_BITS, expected[1:], atol=2**-VALUE_BITS)
    np.testing.assert_allclose(found.view(np.int16)[0] / 2**VALUE_BITS, expected[0], atol=0.1)
    assert expected[0].max() == 64
    with pytest.raises(ValueError, match="too large"):
        quantised(100 * matrix, HIDDEN_BITS)


PROGRAM = """
import sys
import numpy as np
from talkwire_nodes.jit.dense import product, tiled
from talkwire_nodes.jit.fixed_point import LAST_BITS, quantised

x, w = np.random.default_rng(0).standard_normal((2, 101, 100), np.float32)
words = (500 * x).astype(np.int16).view(np.int32)
np.save(sys.argv[1], (product(x, tiled(w), 0.0), product(words, tiled(quantised(w / 50, LAST_BITS)), -9.0)))
"""


@pytest.mark.parametrize("features", ["", "+avx2,+fma"])
def test_a_cpu_with_other_vectors_gives_the_same_outputs(tmp_path, features):
    if features and "+avx2" not in CPU_FEATURES:
        pytest.skip("needs AVX2")
    other = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    for name, settings in ("own.npy", {}), ("other.npy", other):
        subprocess.run(
            [sys.executable, "-c", PROGRAM, tmp_path / name], env=os.environ | settings, check=True
        )
    (floats, fixed), (own_floats, own_fixed) = np.load(tmp_path / "other.npy"), np.load(tmp_path / "own.npy")
    np.testing.assert_allclose(floats, own_floats, atol=1e-4)
    assert fixed.std() > 0.1 and np.array_equal(fixed, own_fixed)
