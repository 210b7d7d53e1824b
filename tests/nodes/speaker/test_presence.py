import numpy as np

from talkwire_nodes.speaker.model import RATE
from talkwire_nodes.speaker.presence import remember, weighed

OWN, OTHER = np.array([[3, 1, 0], [0, -1, 2]], np.float32)


def heard(traits):
    known = np.zeros(1 + len(traits))
    remember(known, traits, 0)
    return known


def test_the_same_voice_is_favoured_and_no_other():
    assert weighed(0.5, heard(OWN), OTHER, RATE) == 0.5
    assert 0.75 < weighed(0.5, heard(OWN), OWN / 7, RATE) < 0.85


def test_nobody_is_favoured_before_they_speak_or_a_minute_after():
    assert weighed(0.5, np.zeros(4), OWN, 0) == weighed(0.5, heard(OWN), OWN, 61 * RATE) == 0.5


def test_traits_are_forgotten_with_the_presence():
    known = heard(100 * OWN)
    remember(known, OTHER, 61 * RATE)
    assert np.array_equal(known[1:], OTHER)


def test_a_profile_without_traits_favours_whoever_is_present():
    assert weighed(0.5, heard(OWN[:0]), OWN[:0], RATE) > 0.75
