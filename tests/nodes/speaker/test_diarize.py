import numpy as np
import pytest
import soundfile

from talkwire import Store, TalkwireError, diarize, identify, voice_audio, voiceprint
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.committee import CommitteeModel
from talkwire_nodes.speaker.diarize import clustering
from talkwire_nodes.speaker.identify import nobody
from talkwire_nodes.speaker.similarity import calibration_for
from talkwire_nodes.speaker.standard import StandardModel
from talkwire_tools import demo_audio

SCRIPT = demo_audio.turns()
VOICES = [1, 2, 3, 2, 1, 3]


def voices_of(turns):
    return [turn.voice for turn in turns]


@pytest.fixture(scope="module")
def found(talk):
    return diarize(talk)


@pytest.fixture(scope="module")
def call(said):
    """Ada on the left; Ben on the right, who begins before she ends. Each echoes in the other channel."""
    parties = np.zeros((12 * RATE, 2), np.float32)
    for channel, name, start_s in ((0, "Ada", 0.5), (1, "Ben", 3), (0, "Ada", 8)):
        parties[int(start_s * RATE) :, channel][: len(said[name])] = said[name]
    return parties + np.float32(0.04) * np.roll(parties[:, ::-1], RATE // 8, 0)


def test_strangers_are_numbered_in_the_order_in_which_they_first_talk(found):
    assert voices_of(found) == VOICES and {turn.speaker for turn in found} == {None}
    np.testing.assert_allclose(
        [turn[:2] for turn in found], [(t["start"], t["end"]) for t in SCRIPT], atol=0.5
    )


def test_voices_change_with_no_pause(said):
    order = ["Cleo", "Ben", "Ada", "Cleo"]
    turns = diarize(np.concatenate([said[name] for name in order]))
    assert voices_of(turns) == [1, 2, 3, 1]
    changes = np.cumsum([len(said[name]) for name in order[:-1]]) / RATE
    np.testing.assert_allclose([turn.start for turn in turns[1:]], changes, atol=0.4)


@pytest.mark.parametrize("profile", ["standard", "committee", "paper"])
def test_the_enrolled_are_named_and_change_no_number_or_time(trained, talk, found, profile):
    turns = diarize(talk, trained(profile))
    assert [turn[:3] for turn in turns] == [turn[:3] for turn in found]
    assert [turn.speaker for turn in turns[:2]] == ["Ada", "Ben"]
    assert (turns[2].speaker is None) == (profile != "paper")


def test_a_threshold_of_zero_names_everybody(trained, talk):
    assert None not in {turn.speaker for turn in diarize(talk, trained("standard"), threshold=0)}


def test_the_weaker_of_two_voices_that_are_nearest_to_one_speaker_gets_worse_odds(enrolment, said):
    model = StandardModel.train({"Ada": enrolment["Ada"]}, lambda done, total: None)
    alone = identify(model, said["Cleo"]).confidence
    assert diarize(said["Cleo"], model, threshold=0.6 * alone)[0].speaker == "Ada"
    together = diarize([said["Cleo"], np.zeros(RATE), said["Ada"]], model, threshold=0.6 * alone)
    assert [turn.speaker for turn in together] == [None, "Ada"]


def test_the_committee_hears_strangers_with_its_encoder(campplus, talk):
    model = CommitteeModel.train({}, lambda done, total: None, encoder=str(campplus.exported()))
    assert model.embedding.stop and voices_of(diarize(talk, model)) == VOICES


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_a_given_number_of_voices_is_found(talk, count):
    assert set(voices_of(diarize(talk, voices=count))) == set(range(1, count + 1))


def test_one_person_is_one_voice(enrolment):
    assert set(voices_of(diarize(enrolment["Ben"][0]))) == {1}


def test_neither_chunks_nor_repeated_speech_matter_in_a_recording_of_some_minutes(talk):
    long = np.tile(talk, 16)
    turns = diarize(long)
    assert voices_of(turns) == 16 * VOICES
    assert diarize(iter(np.array_split(long, 77))) == turns


def test_an_iterable_that_can_be_read_only_once_loses_nothing(talk, found):
    chunks = iter(np.array_split(talk, 5))

    class Microphone:
        def __iter__(self):
            return (chunk for chunk in chunks)

    assert diarize(Microphone()) == found


def test_silence_has_no_turns_and_a_word_has_one(said):
    for audio in (np.zeros(0), np.zeros(RATE), np.zeros((RATE, 2)), np.zeros((0, 2)), []):
        assert diarize(audio) == diarize(audio, voices=2) == []
    assert voices_of(diarize(said["Ada"][: RATE // 2], voices=100))[:1] == [1]


def test_a_call_has_a_party_on_each_channel_and_no_echo(call, trained, tmp_path):
    turns = diarize(call, trained("standard"))
    assert [turn[2:] for turn in turns] == [(1, "Ada"), (2, "Ben"), (1, "Ada")]
    assert turns[1].start < turns[0].end - 0.5
    soundfile.write(tmp_path / "call.wav", call, RATE, "FLOAT")
    for audio in (tmp_path / "call.wav", iter(np.array_split(call, 9))):
        assert diarize(audio, trained("standard")) == turns
    assert voiceprint(voice_audio(call, 2)) @ voiceprint(call[3 * RATE : 7 * RATE, 1]) > 0.9


@pytest.mark.parametrize("right", [1, 0.5, 0.05, 0])
def test_channels_that_hear_the_same_people_are_mixed(talk, right):
    assert voices_of(diarize(np.column_stack((talk, right * talk)))) == VOICES


def test_a_voice_is_enrolled_by_its_number_and_found_elsewhere(talk, enrolment, tmp_path):
    store = Store(tmp_path / "speakers.db")
    for name, voice in (("Ben", 2), ("Cleo", 3)):
        store.enroll({name: voice_audio(iter([talk]), voice, store)})
    assert [identify(store, clips[0]).speaker for clips in enrolment.values()] == [None, "Ben", "Cleo"]


@pytest.mark.parametrize(
    ("call_it", "message"),
    [
        (lambda talk: voice_audio(talk, 4), "no voice 4: the recording has 3 voices"),
        (lambda talk: voice_audio(0 * talk, 1), "has no speech"),
        (lambda talk: voice_audio(talk, "2"), "whole number from 1 as the voice"),
        (lambda talk: diarize(talk, voices=0), "from 1 to 100"),
        (lambda talk: diarize(talk, voices=2.5), "from 1 to 100"),
        (lambda talk: diarize(talk, threshold=2), "threshold from 0 to 1"),
        (lambda talk: diarize(talk, "speakers.db"), "expected a Store"),
        (lambda talk: diarize(talk * np.nan), "NaN"),
        (lambda talk: diarize([np.zeros((9, 2)), talk]), "2 channels"),
        (lambda talk: diarize("missing.wav"), "missing.wav"),
    ],
)
def test_bad_input_is_named(talk, call_it, message):
    with pytest.raises(TalkwireError, match=message):
        call_it(talk)


def test_thousands_of_segments_are_clustered_in_groups():
    model, random = nobody(), np.random.default_rng(0)
    people, size = random.integers(25, size=2000), model.voiceprint.stop - model.voiceprint.start
    totals = np.zeros((len(people), model.width + 1), np.float32)
    totals[:, model.voiceprint] = (
        random.normal(size=(25, size))[people] + random.normal(size=(2000, size)) / 2
    )
    totals[:, -1] = 150
    labels = clustering.cluster(model, totals, np.zeros(len(people), int), calibration_for(model), None)
    assert len(set(labels)) == len(set(zip(labels, people, strict=True))) == 25
