import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from talkwire.errors import TalkwireError
from talkwire.frames import FEATURES, Batch, Stream
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.scorer import ScorerNode
from talkwire_nodes.speaker.store import Store, file, training


class Running:
    """A scorer with one stream, in which Ada never stops talking."""

    def __init__(self, store, samples):
        rows = front_end.extract("standard", samples)
        self.rows, self.events = rows[rows[:, 0] == 2], []
        self.node = ScorerNode(
            ScorerNode.Settings(str(store.path)), lambda _, out: self.events.extend(out.data)
        )
        self.node.start(Stream(3, "room", FEATURES.at(RATE)))

    def label(self):
        self.node.process("features", Batch.one(3, 0, self.rows))
        return self.events[-1]["speaker"]

    def wait_for(self, name):
        deadline = time.monotonic() + 60
        while self.label() != name:
            assert time.monotonic() < deadline, self.events[-1]
            time.sleep(0.02)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "speakers.db")


@pytest.fixture
def running(store, said):
    running = Running(store, said["Ada"])
    yield running
    running.node.close()


def test_changes_to_the_store_reach_a_running_stream(store, running, enrolment):
    assert running.label() is None
    store.enroll({name: enrolment[name] for name in ("Ada", "Ben")})
    running.wait_for("Ada")
    store.rename("Ada", "Countess")
    running.wait_for("Countess")
    store.remove("Countess")
    running.wait_for(None)
    assert list(running.events[-1]["scores"]) == ["Ben"]
    assert [event["type"] for event in running.events].count("speech_start") == 1


def test_the_stream_goes_on_while_a_model_loads(store, running, enrolment, monkeypatch):
    store.enroll({"Ada": enrolment["Ada"]})
    running.wait_for("Ada")
    loading, release, load = threading.Event(), threading.Event(), Store.model

    def slowly(self):
        loading.set()
        assert release.wait(60)
        return load(self)

    monkeypatch.setattr(Store, "model", slowly)
    store.rename("Ada", "Countess")
    assert loading.wait(60)
    assert [running.label() for _ in range(3)] == ["Ada"] * 3
    release.set()
    running.wait_for("Countess")


def test_a_damaged_store_names_nobody_until_it_is_mended(store, running, enrolment, caplog):
    store.enroll({"Ada": enrolment["Ada"]})
    running.wait_for("Ada")
    content = store.path.read_bytes()
    store.path.write_bytes(b"not a database" * 100)
    running.wait_for(None)
    store.path.write_bytes(content)
    running.wait_for("Ada")
    assert "naming nobody" in caplog.text


def test_a_deleted_store_is_reported(store, running, enrolment, caplog):
    store.enroll({"Ada": enrolment["Ada"]})
    running.wait_for("Ada")
    caplog.clear()
    store.path.unlink()
    running.wait_for(None)
    assert f"no speaker store {store.path}" in caplog.text


@pytest.mark.parametrize(("module", "step"), [(training, "train_and_save"), (file, "_compact")])
def test_a_removed_name_is_gone_before_the_store_is_rewritten(
    store, running, enrolment, monkeypatch, module, step
):
    store.enroll({name: enrolment[name] for name in ("Ada", "Ben")})
    running.wait_for("Ada")
    real = getattr(module, step)

    def slowly(*arguments):
        with closing(sqlite3.connect(store.path)) as connection:
            if step == "_compact":
                connection.execute("BEGIN EXCLUSIVE")  # as VACUUM does
            running.wait_for(None)
        running.events.clear()
        running.node.gap(Stream(3, "room", FEATURES.at(RATE), start=1000 * RATE))
        running.label()
        return real(*arguments)

    monkeypatch.setattr(module, step, slowly)
    store.remove("Ada")
    running.label()
    assert "Ben" in str(running.events) and "Ada" not in str(running.events)
    assert list(store.path.parent.iterdir()) == [store.path]


def test_a_removal_that_fails_gives_the_name_back(store, running, enrolment, monkeypatch):
    store.enroll({name: enrolment[name] for name in ("Ada", "Ben")})
    running.wait_for("Ada")

    def interrupted(*arguments):
        running.wait_for(None)
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "train_and_save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        store.remove("Ada")
    running.wait_for("Ada")
    assert set(running.events[-1]["scores"]) == {"Ada", "Ben"}


def test_a_gap_closes_the_turn_and_time_goes_on_after_it(running):
    running.label()
    running.node.gap(Stream(3, "room", FEATURES.at(RATE), start=100 * RATE))
    assert (running.events[-2]["final"], running.events[-1]["type"]) == (True, "speech_end")
    before = len(running.events)
    running.label()
    assert running.events[before] == {"type": "speech_start", "time": 100}


def test_features_of_another_kind_are_refused(store, running, enrolment):
    with pytest.raises(TalkwireError, match='profile = "standard"'):
        ScorerNode.formats(ScorerNode.Settings(), FEATURES.at(RATE, hop=256, profile="paper"))
    with pytest.raises(TalkwireError, match="feature rows"):
        running.node.process("features", Batch.one(3, 0, np.zeros((4, 3), np.float32)))
    store.enroll({"Ada": enrolment["Ada"]})
    with pytest.raises(TalkwireError, match="holds the standard profile"):
        ScorerNode(ScorerNode.Settings(str(store.path), "paper"), print)
