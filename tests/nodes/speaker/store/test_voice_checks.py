"""Enrolments that would mix people up, and honest ones that resemble them."""

import shutil

import numpy as np
import pytest
import soundfile

from talkwire.errors import TalkwireError
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.resample import Resampler
from talkwire_nodes.speaker.store import Store, voice_checks
from talkwire_tools import demo_audio


@pytest.fixture(scope="module", params=["standard", "paper"])
def original(request, tmp_path_factory, enrolment):
    store = Store(tmp_path_factory.mktemp("checks") / "pair.db")
    store.enroll({name: enrolment[name] for name in ("Ada", "Ben")}, request.param)
    return store.path


@pytest.fixture
def store(tmp_path, original):
    return Store(shutil.copy(original, tmp_path))


@pytest.fixture
def empty(tmp_path):
    return Store(tmp_path / "empty.db")


@pytest.fixture(scope="module")
def lines(talk):
    """Each speaker's turns in the conversation, joined."""
    found = {}
    for turn in demo_audio.turns():
        found.setdefault(turn["speaker"], []).append(
            talk[int(turn["start"] * RATE) : int(turn["end"] * RATE)]
        )
    return {name: np.concatenate(turns) for name, turns in found.items()}


def clips(store):
    return {entry["name"]: entry["clips"] for entry in store.speakers()}


def by_telephone(samples):
    return Resampler(8000, RATE)(Resampler(RATE, 8000)(samples))


def test_a_conversation_is_not_one_person(store, empty, talk):
    for one in (store, empty):
        with pytest.raises(TalkwireError, match="more than one voice"):
            one.enroll({"Eve": [talk]})
        assert "Eve" not in clips(one)
    assert empty.enroll({"Eve": [talk]}, force=True)[0]["clips"] == 1


def test_two_people_s_clips_are_not_one_person(empty, enrolment):
    with pytest.raises(TalkwireError, match="clips hold more than one voice"):
        empty.enroll({"Eve": enrolment["Ada"] + enrolment["Ben"]})


@pytest.mark.parametrize("at_once", [False, True])
def test_a_call_with_a_party_on_each_channel_is_not_one_person(empty, enrolment, tmp_path, at_once):
    ada, ben = (enrolment[name][0][: 10 * RATE] for name in ("Ada", "Ben"))
    delay = 0 if at_once else len(ada)
    call = np.column_stack((np.pad(ada, (0, delay)), np.pad(ben, (delay, 0))))
    soundfile.write(tmp_path / "call.wav", call, RATE)
    for audio in (call, tmp_path / "call.wav"):
        with pytest.raises(TalkwireError, match="channels hold different voices"):
            empty.enroll({"Eve": audio})


@pytest.mark.parametrize("second", [lambda x: 0 * x, lambda x: np.roll(x, 80) / 4, lambda x: -x])
def test_one_person_in_stereo_is_enrolled(empty, enrolment, second):
    [ada] = enrolment["Ada"]
    assert empty.enroll({"Ada": np.column_stack((ada, second(ada)))})[0]["wanted_s"] == 0


def test_another_person_s_audio_is_not_added_to_a_name(store, lines):
    for other, cause in (("Cleo", "does not sound like the Ada"), ("Ben", "sounds like Ben")):
        with pytest.raises(TalkwireError, match=cause):
            store.enroll({"Ada": [lines[other]]})
    assert clips(store) == {"Ada": 1, "Ben": 1}
    assert store.enroll({"Ada": [lines["Cleo"]]}, force=True)[0]["clips"] == 2


def test_a_speaker_s_own_take_is_added_even_by_telephone(store, enrolment, lines):
    store.enroll({"Ada": [by_telephone(lines["Ada"])], "Ben": [lines["Ben"]]})
    store.enroll({"Cleo": [*enrolment["Cleo"], by_telephone(lines["Cleo"])]})
    assert clips(store) == {"Ada": 2, "Ben": 2, "Cleo": 2}


def test_one_voice_gets_one_name_within_one_enrolment(store, enrolment, lines):
    errors = []
    store.enroll({"Cleo": enrolment["Cleo"], "Clio": [lines["Cleo"]]}, refused=errors.append)
    assert list(clips(store)) == ["Ada", "Ben", "Cleo"] and "Clio: sounds like Cleo" in str(errors[0])


def test_a_newcomer_is_compared_with_the_audio_of_only_the_nearest(empty, enrolment, monkeypatch):
    empty.enroll({str(number): enrolment["Ada"][0][number : 5 * RATE] for number in range(6)}, force=True)
    heard, terms = [], voice_checks.marked_terms
    monkeypatch.setattr(voice_checks, "marked_terms", lambda clip: heard.append(clip) or terms(clip))
    empty.enroll({"Ben": enrolment["Ben"]})
    assert len(heard) == 3


def test_names_differ_by_more_than_case_unless_forced(store, empty, enrolment):
    empty.enroll({"BEN": enrolment["Cleo"]})
    for change in (
        lambda: store.enroll({"ben": enrolment["Cleo"]}),
        lambda: store.rename("Ada", "ben"),
        lambda: store.copy_from(empty),
    ):
        with pytest.raises(TalkwireError, match="only in case from Ben"):
            change()
    store.rename("Ada", "ADA")
    store.rename("ADA", "ben", force=True)
    assert empty.copy_from(store, replace=True) == ["ben", "Ben"]


def test_an_import_mixes_nobody_up_unless_forced(store, empty, lines):
    empty.enroll({"Ada": [lines["Cleo"]], "Benjamin": [lines["Ben"]]})
    for name, cause in (("Ada", "does not sound like the Ada"), ("Benjamin", "sounds like Ben")):
        with pytest.raises(TalkwireError, match=cause):
            store.copy_from(empty, [name])
    store.copy_from(empty, force=True)
    assert clips(store) == {"Ada": 2, "Ben": 1, "Benjamin": 1}


def test_music_is_not_a_person(store, enrolment):
    time_s = np.arange(RATE // 2) / RATE
    notes = 220 * 2 ** (np.random.default_rng(0).choice([0, 2, 4, 7, 9, 12], 60) / 12)
    tune = np.concatenate(
        [
            sum(np.sin(2 * np.pi * k * hz * time_s) / k for k in (1, 2, 3)) * np.exp(-9 * time_s)
            for hz in notes
        ]
    )
    with pytest.raises(TalkwireError, match=r"no speech|mostly music"):
        store.enroll({"Piano": [tune]})
    with pytest.raises(TalkwireError, match="mostly music"):
        store.enroll({"Piano": [np.concatenate((enrolment["Cleo"][0][: 6 * RATE] / 4, tune))]})
