import numpy as np

from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.tracker.presence import Presence, raised, remember

OWN, OTHER = np.array([[3, 1, 0], [0, -1, 2]], np.float32)
ADA = 7


def heard(voiceprint):
    presence = Presence.of_nobody(2, len(voiceprint))
    remember(presence, 0, ADA, voiceprint, 0)
    return presence


def test_the_same_voice_is_favoured_and_no_other():
    assert heard(OWN).bonuses(0, OTHER, RATE) == {ADA: 0}
    assert 0.85 < raised(0.5, heard(OWN).bonuses(0, OWN / 7, RATE)[ADA]) < 0.95


def test_nobody_is_favoured_in_another_stream_or_a_minute_after():
    assert heard(OWN).bonuses(1, OWN, 0) == heard(OWN).bonuses(0, OWN, 61 * RATE) == {}


def test_a_voiceprint_is_forgotten_with_the_presence_and_with_the_stream():
    presence = heard(100 * OWN)
    remember(presence, 0, ADA, OTHER, 61 * RATE)
    assert presence.bonuses(0, OWN, 62 * RATE) == {ADA: 0}
    assert not presence.without(0).voiceprints.any()


def test_in_a_crowd_the_speaker_heard_longest_ago_is_forgotten():
    presence = heard(OWN)
    for speaker in range(6):
        remember(presence, 0, speaker, OWN, 1 + speaker)
    assert sorted(presence.bonuses(0, OWN, RATE)) == list(range(6))


def test_a_profile_without_voiceprints_favours_whoever_is_present():
    assert heard(OWN[:0]).bonuses(0, OWN[:0], RATE)[ADA] > 1
