import tracemalloc

import numpy as np
import pytest

from talkwire.errors import TalkwireError
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.model import open_set_confidence
from talkwire_nodes.speaker.profiles import model_class
from talkwire_nodes.speaker.verdict import Verdict


@pytest.fixture(params=["paper", "standard", "committee"])
def model(request, trained):
    return trained(request.param)


def test_an_enrolled_speaker_is_named_with_a_score_for_everyone(model, said):
    for name in model.names:
        found = identify(model, said[name])
        assert found.speaker == found.best == name == max(found.scores, key=found.scores.get)
        assert list(found.scores) == ["Ada", "Ben"]
        assert model.threshold <= found.confidence <= 1 < found.speech_s < len(said[name]) / RATE


def test_a_stranger_is_unknown_except_to_the_closed_set(model, said):
    found = identify(model, said["Cleo"])
    assert found.speaker == (found.best if model.profile == "paper" else None)
    assert identify(model, said["Cleo"], threshold=0).speaker == found.best is not None


def test_the_verdict_does_not_depend_on_block_sizes(model, talk):
    cuts = np.cumsum(np.random.default_rng(0).choice((0, 1, 255, 320, 9000), 150))
    assert identify(model, np.split(talk, cuts)) == identify(model, talk)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("repeats", [1, 12])
def test_a_much_fainter_talker_is_left_out_however_long_they_go_on(trained, said, repeats, order):
    model, television = (
        trained("standard"),
        np.tile(np.r_[said["Cleo"], said["Ben"]], repeats) * np.float32(0.03),
    )
    alone, found = identify(model, said["Ada"]), identify(model, [said["Ada"], television][::order])
    assert found.speaker == "Ada" and found.scores["Ada"] > 0.8 * alone.scores["Ada"]
    assert found.speech_s > 2 * repeats * alone.speech_s


def test_a_bang_does_not_hide_a_quiet_talker(trained, said):
    samples = said["Ben"] * np.float32(0.01)
    samples[RATE : RATE + 800] += np.random.default_rng(0).normal(0, 0.3, 800)
    assert identify(trained("standard"), samples).speaker == "Ben"


def test_without_speech_nobody_is_nearest(model, said):
    for blocks in ([], [np.zeros(0)], [np.zeros(2 * RATE)], [said["Ada"][RATE:][:200]]):
        assert identify(model, blocks) == Verdict(None, None, 0.0, {}, 0.0)


def test_a_clip_that_ends_mid_word_is_judged(model, said):
    assert identify(model, said["Ben"][: RATE + np.abs(said["Ben"][RATE:]).argmax()]).speaker == "Ben"


def test_samples_that_are_not_numbers_are_refused(model):
    with pytest.raises(TalkwireError, match="NaN"):
        identify(model, np.full(RATE, np.nan, np.float32))


def test_with_nobody_enrolled_speech_is_only_measured(model, said):
    found = identify(model_class(model.profile).train({}, lambda done, total: None), said["Ada"])
    assert found[:4] == (None, None, 0.0, {}) and found.speech_s > 1


def test_a_long_recording_takes_the_memory_of_a_short_one(trained, talk):
    model, peaks = trained("standard"), []
    for repeats in (1, 2, 30):
        tracemalloc.start()
        identify(model, [talk] * repeats)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_confidence_is_the_posterior_among_speakers_and_a_stranger():
    odds = np.array([(2, 0), (-3, -3), (900, -900), (-900, -900), (900, 900)], np.float32)
    expected = np.e**2 / (np.e**2 + 1 + 2), 1 / (2 + 2 * np.e**3), 1, 0, 0.5
    np.testing.assert_allclose(open_set_confidence(odds), expected, atol=1e-6)
