import os
import subprocess
import sys

import numpy as np
import pytest

from talkwire_nodes.jit.dense import TILE, dense, product, tiled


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


def test_a_cpu_with_narrow_vectors_gives_the_same_outputs(tmp_path):
    program = (
        "import numpy as np, sys; from talkwire_nodes.jit.dense import product, tiled; "
        "x, w = np.random.default_rng(0).standard_normal((2, 101, 100), np.float32); "
        "np.save(sys.argv[1], product(x, tiled(w), 0.0))"
    )
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    for name, settings in ("own.npy", {}), ("generic.npy", generic):
        subprocess.run(
            [sys.executable, "-c", program, tmp_path / name], env=os.environ | settings, check=True
        )
    np.testing.assert_allclose(np.load(tmp_path / "generic.npy"), np.load(tmp_path / "own.npy"), atol=1e-4)
