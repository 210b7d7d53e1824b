"""Clips, merges and the saved threshold."""

import time
from datetime import datetime

import pytest
import soundfile

from stores import names
from talkwire import Identifier
from talkwire.errors import TalkwireError
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store


def test_clips_show_their_date_their_source_and_which_is_another_person_s(store, turns, tmp_path):
    assert store.clips("Ada")[0]["fit"] is None
    soundfile.write(path := tmp_path / "a\x1bda.wav", turns["Ada"], 16000)
    store.enroll({"Ada": path})
    store.enroll({"Ada": turns["Cleo"]}, force=True)
    first, own, other = clips = store.clips("Ada")
    assert [clip["id"] for clip in clips] == [1, 3, 4]
    assert own["source"] == f"{tmp_path}/a\\x1bda.wav" and other["source"] is None
    assert time.time() - datetime.fromisoformat(own["date"]).timestamp() == pytest.approx(0, abs=120)
    assert 0 <= 2 * other["fit"] < min(first["fit"], own["fit"]) <= 1
    copy = Store(tmp_path / "copy.db")
    copy.copy_from(store, ["Ada"])
    assert [clip | {"id": 0} for clip in copy.clips("Ada")] == [clip | {"id": 0} for clip in clips]


def test_the_id_of_a_removed_clip_is_never_given_again(store, turns):
    store.enroll({"Ada": turns["Ada"]})
    store.remove_clip("Ada", 3)
    assert store.enroll({"Ada": turns["Ada"]})[0]["added"] == [4]


def test_a_speaker_goes_with_their_only_clip_but_is_not_left_with_a_scrap(store, turns):
    store.enroll({"Ada": turns["Ada"][:32000]})
    with pytest.raises(TalkwireError, match="left with only"):
        store.remove_clip("Ada", 1)
    store.remove_clip("Ben", 2)
    assert names(store) == ["Ada"] == list(store.model().names)


def test_two_names_of_one_person_become_one_that_is_given_again(store, voices, turns):
    store.enroll({"Benjamin": [voices["Ben"], voices["Ben"][999:]]}, force=True)
    assert identify(store.model(), turns["Ben"]).speaker is None
    store.merge("Benjamin", "Ben")
    assert names(store) == ["Ada", "Ben"] and [clip["id"] for clip in store.clips("Ben")] == [2, 4]
    assert identify(store.model(), turns["Ben"]).speaker == "Ben"


def test_a_saved_threshold_is_followed_and_outlasts_training_and_export(store, turns, tmp_path):
    default, identifier = store.model().threshold, Identifier(store)
    store.set_threshold(0)
    assert store.threshold() == {"threshold": 0, "default": default, "saved": 0}
    events = identifier.process(turns["Cleo"]) + identifier.flush()
    assert any(event.get("speaker") for event in events) and identify(store, turns["Cleo"]).speaker
    assert identify(store, turns["Cleo"], threshold=default).speaker is None
    store.remove("Ben")
    (copy := Store(tmp_path / "copy.db")).copy_from(store)
    assert store.model().threshold == copy.model().threshold == 0
    store.set_threshold(None)
    assert store.threshold()["saved"] is None and identify(store, turns["Cleo"]).speaker is None


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda store: store.clips("Cleo"), "nobody called Cleo"),
        (lambda store: store.remove_clip("Ada", 2), "Ada has no clip 2"),
        (lambda store: store.remove_clip("Ada", "first"), "no clip 'first'"),
        (lambda store: store.merge("Ada", "Ada"), "into itself"),
        (lambda store: store.merge("Ada", "Cleo"), "nobody called Cleo"),
        (lambda store: store.merge("Ada", "Ben"), "Ada does not sound like Ben"),
        (lambda store: store.set_threshold(90), "from 0 to 1"),
        (lambda store: store.set_threshold(float("nan")), "from 0 to 1"),
        (lambda store: store.set_threshold("0.9"), "from 0 to 1"),
        (lambda store: Store(store.path.with_name("typo.db")).set_threshold(0.9), "nobody is enrolled"),
    ],
)
def test_a_mistaken_correction_is_explained_and_changes_nothing(store, pair, call, cause):
    with pytest.raises(TalkwireError, match=cause):
        call(store)
    assert store.path.read_bytes() == pair.read_bytes() and list(store.path.parent.iterdir()) == [store.path]
