"""The demo's synthetic voices, for tests that need no corpus. Ada and Ben are enrolled; Cleo is a stranger.

In a test module: `from voices import demo_store  # noqa: F401`.
"""

import functools
import json

import pytest

from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio

ENROLMENT = {path.parent.name: path for path in sorted(demo_audio.ENROL.glob("*/*"))}


@functools.cache
def line(name, rate=16000):
    """A speaker's first turn in the conversation, about 3 s, with some quiet on either side."""
    turn = next(turn for turn in demo_audio.turns() if turn["speaker"] == name)
    talk = read_audio(demo_audio.CONVERSATION, rate)
    return talk[int((turn["start"] - 0.3) * rate) : int((turn["end"] + 0.3) * rate)]


def json_lines(done):
    return [json.loads(text) for text in done.stdout.splitlines()]


@functools.cache
def _enrolled(folder):
    store = Store(folder / "ada-and-ben.db")
    store.enroll({name: [read_audio(ENROLMENT[name], 16000)] for name in ("Ada", "Ben")})
    return store.path


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    """The path of a store. Copy it before changing it."""
    return _enrolled(tmp_path_factory.getbasetemp())


@functools.cache
def _readers(folder, corpus):
    store = Store(folder / "readers.db")
    people = sorted((corpus / "readers" / "enrol").iterdir())
    store.enroll({who.name: [read_audio(path, 16000) for path in sorted(who.iterdir())] for who in people})
    return store.path


@pytest.fixture(scope="session")
def readers_store(tmp_path_factory, corpus):
    """The path of a store of the corpus's 24 readers."""
    return _readers(tmp_path_factory.getbasetemp(), corpus)
