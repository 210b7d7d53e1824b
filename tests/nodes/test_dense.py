import os
import subprocess
import sys

import numpy as np
import pytest

from talkwire_nodes.jit.dense import TILE, dense, product, tiled
from talkwire_nodes.jit.fixed_point import quantised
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
    source, matrix = rng.integers(128, size=(13, 40), dtype=np.int8), rng.normal(0, 0.2, (41, 2 * TILE))
    matrix[1:, 0] = 0  # a filter that hears nothing
    found, rows = np.empty((13, 2 * TILE), np.int8), np.arange(13)
    table, outputs = tiled(quantised(matrix, source.mean(0)).words()), found.view(np.int32)
    dense(source.view(np.int32), 10 * rows, np.arange(10), table, outputs, outputs.shape[1] * rows, 0.0)
    expected = (matrix[0] + source @ matrix[1:]).clip(0, 127)
    assert (expected.min(), expected.max()) == (0, 127)
    assert np.abs(found - expected).max() < 2.5 and abs(np.mean(found - expected)) < 0.1


PROGRAM = """
import sys
import numpy as np
from talkwire_nodes.jit.dense import product, tiled
from talkwire_nodes.jit.fixed_point import quantised

x, w = np.random.default_rng(0).standard_normal((2, 101, 100), np.float32)
inputs, layer = (200 * x).clip(0, 127).astype(np.int8), quantised(w.clip(-1, 1), np.zeros(100))
fixed = product(inputs.view(np.int32), tiled(layer.words()), -np.inf)
exact = (layer.biases + inputs.astype(int) @ layer.weights).astype(np.float32) * layer.scales
assert np.array_equal(fixed[:, :100], exact)
np.save(sys.argv[1], (product(x, tiled(w), 0.0), fixed))
"""


@pytest.mark.parametrize("features", ["", "+ssse3", "+avx2,+fma", "+avxvnni"])
def test_a_cpu_with_other_vectors_gives_the_same_outputs(tmp_path, features):
    if not all(feature in CPU_FEATURES for feature in features.split(",")):
        pytest.skip(f"needs {features}")
    other = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    for name, settings in ("own.npy", {}), ("other.npy", other):
        subprocess.run(
            [sys.executable, "-c", PROGRAM, tmp_path / name], env=os.environ | settings, check=True
        )
    (floats, fixed), (own_floats, own_fixed) = np.load(tmp_path / "other.npy"), np.load(tmp_path / "own.npy")
    np.testing.assert_allclose(floats, own_floats, atol=1e-4)
    assert fixed.std() > 0.1 and np.array_equal(fixed, own_fixed)
