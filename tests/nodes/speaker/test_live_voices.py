import tracemalloc

import numpy as np
import pytest

from talkwire import Identifier, Store
from talkwire.frames import Batch
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker import similarity
from talkwire_nodes.speaker.committee import CommitteeModel
from talkwire_nodes.speaker.model import Judgement, Model, open_set_confidence, unit
from talkwire_nodes.speaker.rttm import final_verdicts
from talkwire_nodes.speaker.tracker import Tracker
from talkwire_nodes.speaker.tracker.voices import MOST_VOICES

SIZE, HOP = 64, 256
PAUSE = None, 0, 10


class Axes(Model):
    """Person i's voiceprint is axis i. Each row also holds the log odds that it is the first speaker's."""

    hop, threshold, width, voiceprint = HOP, 0.8, SIZE + 1, slice(0, SIZE)

    def __init__(self, *names):
        self.names = names

    def evidence(self, frames):
        return frames[:, 1:]

    def judge(self, sums, frames):
        odds = (sums[:, SIZE:] / frames[:, None]).astype(np.float32)
        return Judgement(odds, open_set_confidence(odds))


@pytest.fixture(autouse=True, scope="module")
def compiled():
    follow(Axes("Ada"), (0, 5, 100), (1, -5, 100))


def script(*parts):
    """Rows from (person, log odds, frames). No person is a pause between utterances."""
    rows = np.zeros((len(parts), SIZE + 2), np.float32)
    for row, (person, odds, _) in zip(rows, parts, strict=True):
        if person is not None:
            row[[0, 1 + person, -1]] = 2, 1, odds
    return rows.repeat([frames for *_, frames in parts], 0)


def heard(tracker, *parts, last=False):
    return tracker.step(Batch.one(0, 0, script(*parts)), last).data


def follow(model, *parts):
    return who(heard(Tracker(model), *parts, last=True))


def who(events):
    return [(turn["voice"], turn["speaker"]) for turn in final_verdicts(events)]


def test_strangers_keep_their_numbers_with_and_without_pauses():
    people = [3, 1, 3, 7, 1]
    expected = [(voice, None) for voice in (1, 2, 1, 3, 2)]
    assert follow(Axes(), *((person, 0, 150) for person in people)) == expected
    assert follow(Axes("Ada"), *(part for one in people for part in ((one, -9, 150), PAUSE))) == expected


def test_a_change_between_strangers_is_dated_back_and_announced():
    events = heard(Tracker(Axes()), (0, 0, 150), (1, 0, 150), last=True)
    assert [event["voice"] for event in events if event.get("final") is False] == [1, 2]
    first, second = final_verdicts(events)
    assert first["end"] == second["start"] == pytest.approx(150 * HOP / RATE, abs=0.2)


def test_a_cough_gets_no_number_of_its_own():
    assert follow(Axes(), (0, 0, 150), PAUSE, (1, 0, 8), PAUSE, (2, 0, 150))[1:] == [(1, None), (2, None)]


def test_a_doubtful_turn_is_named_by_its_voice_but_not_alone_or_much_later():
    sure, doubtful = (0, 6, 200), (0, 0.5, 60)
    turns = follow(Axes("Ada"), sure, PAUSE, doubtful, (None, 0, 200 * RATE // HOP), doubtful)
    assert turns == [(1, "Ada"), (1, "Ada"), (1, None)]
    assert follow(Axes("Ada"), doubtful) == [(1, None)]


def test_a_strangers_lucky_turn_is_not_named():
    lucky = 1, 2, 100
    assert follow(Axes("Ada"), lucky) == [(1, "Ada")]
    assert follow(Axes("Ada"), (1, -6, 300), PAUSE, lucky) == [(1, None), (1, None)]
    assert follow(Axes("Ada"), (0, 6, 300), PAUSE, lucky) == [(1, "Ada"), (2, None)]


def test_somebody_who_is_enrolled_in_mid_stream_keeps_their_number():
    tracker = Tracker(Axes())
    heard(tracker, (0, 0, 150), (1, 0, 150), PAUSE)
    tracker.use(Axes("Ada"))
    assert who(heard(tracker, (1, 6, 150), PAUSE)) == [(2, "Ada")]


def test_voices_outlast_a_gap_and_nothing_of_them_outlasts_the_stream():
    tracker = Tracker(Axes("Ada"))
    heard(tracker, (0, 0, 150), (1, 6, 150), last=True)
    tracker.resume(0, 10 * RATE)
    assert who(heard(tracker, (1, 6, 150), last=True)) == [(2, "Ada")]
    tracker.reset()
    labels = tracker._follower._labels
    kept = tracker._sums.totals, tracker._sums.running, labels.began, labels.presence.voiceprints
    assert not tracker._voices and not any(array.any() for array in kept)
    assert who(heard(tracker, (1, 6, 150), last=True)) == [(1, "Ada")]


def test_a_crowd_takes_bounded_memory_and_no_number_is_given_twice():
    tracker, host = Tracker(Axes()), (0, 0, 100)
    tracemalloc.start()
    for guest in range(1, 5 * MOST_VOICES):
        events = heard(tracker, host, (1 + guest % (SIZE - 1), 0, 100), PAUSE)
        assert who(events) == [(1, None), (1 + guest, None)]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 4000 * MOST_VOICES


def test_less_speech_needs_a_lower_cosine():
    alike = unit(np.ones(SIZE, np.float32)), unit(np.repeat(np.float32((1, 0)), (4, SIZE - 4)))

    def margin(frames):
        totals = np.array([[*one, 0, frames] for one in alike])
        found = similarity.points(Axes(), totals, similarity.calibration_for(Axes()))
        return found.margins(found)[0, 1]

    assert margin(6) > 0 > margin(6000)


def test_real_voices_are_numbered_with_an_empty_store_and_nothing_is_stored(tmp_path, talk):
    identifier = Identifier(Store(tmp_path / "none.db"))
    for _ in range(2):
        assert who(identifier.process(talk) + identifier.flush()) == [(n, None) for n in (1, 2, 3, 2, 1, 3)]
    assert not list(tmp_path.iterdir())


def test_the_committee_numbers_voices_with_nobody_enrolled(campplus, talk):
    model = CommitteeModel.train({}, lambda done, total: None, encoder=str(campplus.exported()))
    identifier = Identifier(model)
    assert model.embedding.stop
    assert [voice for voice, _ in who(identifier.process(talk) + identifier.flush())] == [1, 2, 3, 2, 1, 3]
