import threading

import numpy as np
import pytest

from talkwire.frames import Batch, Block
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import Judgement, Model, open_set_confidence
from talkwire_nodes.speaker.rttm import final_verdicts
from talkwire_nodes.speaker.tracker import Tracker

SPEECH = {"sure": (9, 1), "doubtful": (0, 1), "impostor": (2, -1), "stranger": (-9, -1), "unclear": (0, 0)}
"""The log odds that Ada is talking, and which way a second opinion moves them."""


class Doubter(Model):
    hop, threshold, sure_from, audio = 256, 0.7, 0.99, slice(2, 3)
    names, width = ("Ada",), 3

    def __init__(self):
        self.heard, self.may_answer = [], threading.Event()
        self.may_answer.set()

    def evidence(self, frames):
        return np.pad(frames[:, 1:2], ((0, 0), (0, 2)))

    def second_opinion(self, audio):
        assert self.may_answer.wait(60)
        self.heard.append(len(audio))
        return np.array((0, audio.sum(), len(audio)), np.float32)

    def judge(self, sums, frames):
        odds = sums[:, :1] / frames[:, None] + 8 * sums[:, 1:2] / np.maximum(sums[:, 2:], 1)
        return Judgement(odds.astype(np.float32), open_set_confidence(odds))


def script(*parts):
    rows = [(0, 0, 0) if kind == "silence" else (2, *SPEECH[kind]) for kind, _ in parts]
    return np.repeat(np.array(rows, np.float32), [frames for _, frames in parts], 0)


def follow(*parts):
    """The provisional names, the final ones, and the lengths that were heard a second time."""
    events = Tracker(model := Doubter()).step(Batch.one(0, 0, script(*parts)), last=True).data
    early = [event["speaker"] for event in events if event.get("final") is False]
    return early, [event["speaker"] for event in final_verdicts(events)], model.heard


def test_a_turn_that_is_sure_is_not_heard_again():
    assert follow(("sure", 600)) == (["Ada"], ["Ada"], [])


def test_one_opinion_names_a_doubtful_turn():
    assert follow(("doubtful", 600)) == (["Ada"], ["Ada"], [60])


def test_an_opinion_takes_the_name_from_an_impostor():
    assert follow(("impostor", 100)) == (["Ada", None], [None], [60])


def test_a_stranger_is_heard_once():
    assert follow(("stranger", 900)) == ([None], [None], [60])


def test_a_turn_is_heard_again_while_the_doubt_remains():
    assert follow(("unclear", 330)) == ([None], [None], [60, 120, 120])


def test_a_short_turn_is_heard_when_it_ends_unless_it_is_too_short():
    assert follow(("doubtful", 10), ("silence", 5), ("doubtful", 40)) == ([], [None, "Ada"], [40])


@pytest.mark.parametrize(("order", "names"), [(1, ["Ada", None]), (-1, [None, "Ada"])])
def test_an_opinion_does_not_outlast_its_turn(order, names):
    assert follow(*[("doubtful", 300), ("stranger", 300)][::order])[1] == names


def test_no_stream_waits_for_an_opinion_until_it_is_due():
    tracker = Tracker(model := Doubter())
    tracker.reset(1)
    model.may_answer.clear()
    blocks = [Block(0, script(("doubtful", 71))), Block(0, script(("sure", 71)))]
    events = tracker.step(Batch.join([0, 1], blocks)).data
    assert [event["speaker"] for event in events if "speaker" in event] == ["Ada"] and not model.heard
    model.may_answer.set()
    (named,) = tracker.step(Batch.one(0, 0, script(("doubtful", 1)))).data
    assert (named["speaker"], named["time"]) == ("Ada", 72 * model.hop / RATE)


def test_events_do_not_depend_on_block_sizes():
    random = np.random.default_rng(0)
    rows = script(*zip(random.choice([*SPEECH, "silence"], 80), random.integers(1, 300, 80), strict=True))
    whole = Tracker(Doubter()).step(Batch.one(0, 0, rows)).data
    for size in (1, 7, 500):
        tracker = Tracker(Doubter())
        blocks = np.split(rows, range(size, len(rows), size))
        assert [event for block in blocks for event in tracker.step(Batch.one(0, 0, block)).data] == whole


def test_a_new_model_in_mid_turn_gives_opinions_of_its_own():
    tracker = Tracker(Doubter())
    tracker.step(Batch.one(0, 0, script(("stranger", 65))))
    tracker.use(model := Doubter())
    events = tracker.step(Batch.one(0, 0, script(("doubtful", 100))), last=True).data
    assert [event["speaker"] for event in final_verdicts(events)] == [None, "Ada"] and model.heard == [60]
