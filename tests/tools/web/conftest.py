import shutil
import subprocess

import pytest

from web_peers import web_bridge


@pytest.fixture(scope="session")
def store(demo_store, tmp_path_factory):
    return shutil.copy(demo_store, tmp_path_factory.mktemp("web"))


@pytest.fixture(scope="module")  # so that no file reads the lines that another left in its log
def web(store):
    """With a private daemon that knows Ada and Ben. Tests leave those as they found them."""
    sites = ("--host", "talkwire.test", "--origin", "https://App.test:443/")
    with web_bridge("--speakers", store, *sites) as running:
        yield running


@pytest.fixture(scope="session")
def ffmpeg():
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")

    def run(*arguments, data=None):
        command = ["ffmpeg", "-v", "error", *map(str, arguments)]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    return run
