"""The cache of compiled kernels, seen from fresh processes."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import logging, sys
import numpy as np
from talkwire_nodes.jit.kernel import kernel

@kernel(no_cpython_wrapper=True)
def twice(x):
    return 2 * x

@kernel()
def doubled(x):
    out = np.empty(1)
    out[0] = twice(x)
    return out

logging.basicConfig(level=logging.INFO)
print(doubled(21)[0], "numba.np.arraymath" in sys.modules)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    env = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    env |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    return lambda **options: subprocess.run(
        [sys.executable, tmp_path / "program.py"],
        env=env,
        capture_output=True,
        text=True,
        check=True,
        **options,
    )


def test_the_first_run_says_that_it_compiles_and_the_second_does_not_load_the_compiler(run):
    first, second = run(), run()
    assert first.stdout == "42.0 True\n" and first.stderr.count("compiling for this CPU") == 1
    assert second.stdout == "42.0 False\n" and not second.stderr


def test_an_install_that_cannot_be_written_caches_in_the_home_folder(run, tmp_path):
    (tmp_path / "__pycache__").touch()  # unlike permissions, a file in the way stops root too
    assert "later runs" in run().stderr
    assert not run().stderr


def test_with_nowhere_to_cache_it_runs_and_names_the_mend(run, tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    done = run()
    assert done.stdout.startswith("42.0") and "NUMBA_CACHE_DIR" in done.stderr


def test_a_cache_that_cannot_be_saved_does_not_stop_the_run(run):
    resource = pytest.importorskip("resource")
    done = run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)))
    assert done.stdout.startswith("42.0")
    assert "compiling" in run().stderr
