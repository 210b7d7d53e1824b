"""A store of Ada and Ben, to whom Cleo is a stranger."""

import shutil

import pytest

from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio


@pytest.fixture(scope="session")
def voices():
    return {path.parent.name: read_audio(path, 16000) for path in sorted(demo_audio.ENROL.glob("*/*"))}


@pytest.fixture(scope="session")
def turns():
    talk = read_audio(demo_audio.CONVERSATION, 16000)
    return {t["speaker"]: talk[int(t["start"] * 16000) : int(t["end"] * 16000)] for t in demo_audio.turns()}


@pytest.fixture(scope="session")
def pair(tmp_path_factory, voices):
    store = Store(tmp_path_factory.mktemp("store") / "pair.db")
    store.enroll({name: [voices[name]] for name in ("Ada", "Ben")})
    return store.path


@pytest.fixture
def store(tmp_path, pair):
    return Store(shutil.copy(pair, tmp_path / "spëakers ?#%.db"))
