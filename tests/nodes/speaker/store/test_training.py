"""When the stored model is trained again, and from what."""

import zlib

import numpy as np
import pytest

from stores import names, same_model, sql
from talkwire.errors import TalkwireError
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store, excerpts
from talkwire_nodes.speaker.store.file import transaction


@pytest.mark.parametrize(
    "damage", ["UPDATE settings SET model_version = 0", "UPDATE arrays SET npy = x'00'", "DELETE FROM arrays"]
)
def test_an_old_or_damaged_model_is_trained_again(store, pair, damage):
    sql(store, damage)
    assert same_model(store, Store(pair))
    assert sql(store, "SELECT * FROM arrays") == sql(Store(pair), "SELECT * FROM arrays")


def test_a_later_release_s_model_is_left_in_the_file(store, pair):
    sql(store, "UPDATE settings SET model_version = 9999")
    before = store.path.read_bytes()
    assert same_model(store, Store(pair)) and store.path.read_bytes() == before


def test_a_change_to_an_old_store_says_that_everybody_is_trained(store, voices, caplog):
    sql(store, "UPDATE settings SET model_version = 1")
    with caplog.at_level("INFO"):
        store.enroll({"Cleo": voices["Cleo"]})
    assert caplog.text.count("again from their audio") == 1


def test_a_stored_voice_without_speech_leaves_the_others_usable(store, voices, turns, caplog):
    hum = (30_000 * np.sin(np.arange(80_000) / 20)).astype("<i2").tobytes()
    change = f"exponent = -15, crc32 = {zlib.crc32(hum)}, pcm = x'{hum.hex()}'"
    sql(store, f"UPDATE clips SET {change} WHERE id = 1")
    sql(store, "UPDATE settings SET model_version = 1")
    assert identify(store.model(), turns["Ben"]).speaker == "Ben" and "Ada is never named" in caplog.text
    revision = store.revision()
    assert store.model().names == ("Ben",) and store.revision() == revision
    store.enroll({"Cleo": voices["Cleo"]})
    assert names(store) == ["Ada", "Ben", "Cleo"] and store.model().names == ("Ben", "Cleo")
    store.enroll({"Ada": voices["Ada"]})
    assert identify(store.model(), turns["Ada"]).speaker == "Ada"


def heard_s(store, name):
    with transaction(store.path) as tables:
        return sum(map(len, excerpts.excerpts(tables, tables.clips(name)))) / 16000


def test_a_short_enrolment_has_more_say_than_as_much_audio_within_a_long_one(store, tmp_path, voices, turns):
    together = Store(tmp_path / "together.db")
    [report] = together.enroll({"Ada": [voices["Ada"], turns["Ada"]]})
    store.enroll({"Ada": turns["Ada"]})
    assert heard_s(together, "Ada") == pytest.approx(report["audio_s"])
    assert heard_s(store, "Ada") > report["audio_s"] + len(turns["Ada"]) / 16000


def test_long_audio_is_sampled_without_its_silence_and_is_stored_whole(store, voices, turns):
    long = np.concatenate([np.zeros(200 * 16000, np.float32), np.tile(voices["Cleo"], 7)])
    store.enroll({"Cleo": long})
    assert 0.9 * excerpts.MOST_S < heard_s(store, "Cleo") < 1.4 * excerpts.MOST_S
    assert identify(store.model(), turns["Cleo"]).speaker == "Cleo"
    [(_, [kept])] = store.voices(["Cleo"])
    assert np.abs(kept - long).max() < 1e-4 and list(store.path.parent.iterdir()) == [store.path]


def test_a_profile_can_be_chosen_before_anybody_is_enrolled(tmp_path, voices):
    store = Store(tmp_path / "new.db")
    with pytest.raises(TalkwireError, match="nobody is enrolled"):
        store.retrain()
    store.retrain("paper")
    store.enroll({"Ada": voices["Ada"][:100_000]})
    assert store.model().profile == "paper"
