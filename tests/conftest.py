import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytest_plugins = ["daemons", "odd_nodes", "pulse", "voices"]
CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
# A shell's background job ignores Ctrl-C, and so would every program that a test sends it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps tests away from the user's own speakers and keys."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("XDG_DATA_HOME", "XDG_CONFIG_HOME"):
            patch.setenv(variable, str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("needs the speech corpus in ../shared")
    return CORPUS


@pytest.fixture(scope="session")
def talkwire():
    """Runs the command line in a process of its own, and checks its exit status."""

    def run(*arguments, status=0, text=True, **options):
        command = [sys.executable, "-m", "talkwire_tools", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=text, check=False, **options)
        assert "Traceback" not in str(done.stderr), done.stderr
        assert status is None or done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def clone(tmp_path):
    """A copy of the project as it stands, with nothing built."""
    root, copy = Path(__file__).parents[1], tmp_path / "clone"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "node_modules", "dist")
    shutil.copytree(root, copy, symlinks=True, ignore=unwanted)
    return copy
