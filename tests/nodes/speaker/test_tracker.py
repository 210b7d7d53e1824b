import json
import tracemalloc

import numpy as np
import pytest

from talkwire.frames import Batch, Block
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import Judgement, Model, open_set_confidence
from talkwire_nodes.speaker.rttm import final_verdicts
from talkwire_nodes.speaker.tracker import Tracker

PROFILES = ["paper", "standard", "committee"]
HOP = 256


class Initials(Model):
    """Each row holds its speaker's initial, so the right events are known exactly."""

    hop, threshold = HOP, 0.7

    def __init__(self, *names):
        self.names, self.width, self.calls = names, len(names), 0

    def evidence(self, frames):
        self.calls += 1
        return np.where(frames[:, 1:] == [ord(name[0]) for name in self.names], 1, -1).astype(np.float32)

    def judge(self, sums, frames):
        self.calls += 1
        scores = 12 * sums / (frames[:, None] + 12).astype(np.float32)
        return Judgement(scores, open_set_confidence(scores))


def script(*parts):
    """Rows from (initial, frames): "." is a pause within an utterance and " " lies outside one."""
    rows = [[{" ": 0, ".": 1}.get(who, 2), ord(who)] for who, _ in parts]
    return np.repeat(np.array(rows, np.float32), [frames for _, frames in parts], 0)


def events_of(model, rows, start=0, threshold=None):
    tracker = Tracker(model, threshold)
    tracker.reset(0, start)
    return tracker.step(Batch.one(0, start, rows), last=True).data


def turns_of(events):
    frames = RATE / HOP
    return [
        (e["speaker"], round(e["start"] * frames), round(e["end"] * frames)) for e in final_verdicts(events)
    ]


def heard(model, samples, cuts=()):
    stages, tracker, events = front_end.stages(model.profile), Tracker(model), []
    for number, block in enumerate(np.split(samples, cuts)):
        batch = Batch.one(0, 0, block)
        for stage in [*stages, tracker]:
            batch = stage.step(batch, last=number == len(cuts))
        events += batch.data
    return events


def test_an_utterance_gets_an_early_verdict_and_a_final_one():
    events = events_of(Initials("Ada", "Ben"), script((" ", 10), (".", 3), ("B", 200), (".", 19), (" ", 5)))
    start, early, final, end = events
    assert (start, end) == ({"type": "speech_start", "time": 0.16}, {"type": "speech_end", "time": 3.712})
    assert (early["speaker"], early["final"], early["start"]) == ("Ben", False, 0.16)
    assert early["time"] < 0.16 + 0.5
    assert turns_of(events) == [("Ben", 10, 232)]
    assert final["best"] == "Ben" and final["scores"]["Ben"] > final["scores"]["Ada"]
    assert json.loads(json.dumps(events)) == events


def test_a_speakers_doubtful_first_words_join_their_turn():
    doubtful = [("A", 1), ("Z", 1)] * 75
    events = events_of(Initials("Ada", "Ben"), script(*doubtful, ("A", 150)))
    assert [event["speaker"] for event in events if event.get("final") is False] == [None, "Ada"]
    assert turns_of(events) == [("Ada", 0, 300)]


@pytest.mark.parametrize("order", ["AB", "AZ", "ZA", "ABA", "BZA"])
def test_speakers_change_with_no_pause(order):
    events = events_of(Initials("Ada", "Ben"), script(*((who, 152) for who in order)))
    names, starts, ends = zip(*turns_of(events), strict=True)
    assert list(names) == [{"A": "Ada", "B": "Ben"}.get(who) for who in order]
    np.testing.assert_allclose(starts, 152 * np.arange(len(order)), atol=6)
    assert (*starts[1:], 152 * len(order)) == ends
    assert [event["speaker"] for event in events if event.get("final") is False] == list(names)


def test_a_few_odd_frames_leave_the_label_alone():
    events = events_of(Initials("Ada", "Ben"), script(*[("A", 60), ("B", 5), ("A", 60), ("Z", 8)] * 4))
    assert [event["speaker"] for event in events if event["type"] == "speaker"] == ["Ada", "Ada"]


def test_a_word_too_short_for_an_early_verdict_still_gets_a_final_one():
    assert turns_of(events_of(Initials("Ada"), script(("A", 4), (" ", 2), ("A", 1)))) == [
        ("Ada", 0, 4),
        ("Ada", 6, 7),
    ]


def test_a_threshold_of_one_names_nobody_and_one_of_zero_anybody():
    assert turns_of(events_of(Initials("Ada"), script(("A", 300)), threshold=1)) == [(None, 0, 300)]
    events = events_of(Initials("Ada"), script(("Z", 600)), threshold=0)
    assert turns_of(events) == [("Ada", 0, 600)]
    assert len(events) == 4


def test_with_nobody_enrolled_speech_is_unknown():
    events = events_of(Initials(), script(("A", 300)))
    assert turns_of(events) == [(None, 0, 300)]
    assert all(e["best"] is None and e["scores"] == {} for e in events if e["type"] == "speaker")


@pytest.mark.parametrize("start", [2**31 - 9000, 2**32 - 9000, 2**40])
def test_late_positions_only_shift_the_times(start):
    model, rows = Initials("Ada", "Ben"), script((" ", 3), ("A", 120), ("B", 120), (" ", 3))
    for early, late in zip(events_of(model, rows), events_of(model, rows, start), strict=True):
        for key in early.keys() & {"time", "start", "end"}:
            assert round(late.pop(key) * RATE) == round(early.pop(key) * RATE) + start
        assert late == early


def test_an_endless_utterance_takes_no_more_memory_and_keeps_its_precision():
    tracker, minute = Tracker(Initials("Ada", "Ben")), Batch.one(0, 0, script(("A", 3750)))
    tracker.step(minute)
    tracemalloc.start()
    assert not any(tracker.step(minute).data for _ in range(600))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20_000
    events = tracker.step(Batch.one(0, 0, script(("B", 120))), last=True).data
    assert turns_of(events) == [("Ada", 0, 601 * 3750), ("Ben", 601 * 3750, 601 * 3750 + 120)]


def test_the_model_is_called_for_batches_and_for_whole_turns_only():
    tracker, streams = Tracker(model := Initials("Ada")), range(500)
    for stream in streams:
        tracker.reset(stream)
    batch = Batch.join(streams, [Block(0, script(("A", 60), (" ", 1)))] * len(streams))
    assert len(tracker.step(batch).data) == 4 * len(streams)
    assert model.calls == 2 + len(streams)


def test_a_new_model_cuts_the_turn_and_never_names_someone_removed():
    tracker, events = Tracker(Initials("Ben")), []
    for model in (None, Initials("Ada", "Ben"), Initials("Ben", "Cleo")):
        if model:
            tracker.use(model)
        events.append(tracker.step(Batch.one(0, 0, script(("A", 120)))).data)
    events.append(tracker.finish().data)
    assert [event["speaker"] for event in events[1]] == [None, "Ada"]
    assert "Ada" not in json.dumps(events[2:])
    assert [turn[1:] for some in events for turn in turns_of(some)] == [(0, 120), (120, 240), (240, 360)]


def test_a_reused_stream_remembers_nothing():
    model, rows = Initials("Ada", "Ben"), script(("B", 100))
    tracker = Tracker(model)
    tracker.step(Batch.one(0, 0, script(("A", 77))))
    tracker.reset()
    assert tracker.step(Batch.one(0, 0, rows), last=True).data == events_of(model, rows)


@pytest.mark.parametrize("profile", PROFILES)
def test_events_do_not_depend_on_block_sizes(trained, said, profile):
    samples = np.concatenate((said["Ada"], said["Ben"], np.zeros(RATE, np.float32), said["Cleo"]))
    sizes = np.random.default_rng(0).choice((0, 1, 7, 255, 320, 5000), 200)
    whole = heard(trained(profile), samples)
    assert heard(trained(profile), samples, np.cumsum(sizes)) == whole
    assert heard(trained(profile), samples, range(RATE, RATE + 2000)) == whole
    assert [turn["speaker"] for turn in final_verdicts(whole)][:2] == ["Ada", "Ben"]


@pytest.mark.parametrize("profile", PROFILES)
def test_events_do_not_depend_on_the_batching_of_streams(trained, talk, profile):
    model, random = trained(profile), np.random.default_rng(0)
    rows = front_end.extract(profile, talk)
    left = {stream: np.roll(rows, 97 * stream, 0)[:700] for stream in (0, 1, 2, 5, 40)}
    expected = {stream: events_of(model, own) for stream, own in left.items()}
    tracker, events, promised = Tracker(model), {stream: [] for stream in left}, dict.fromkeys(left, 0)
    for stream in left:
        tracker.reset(stream)
    while any(map(len, left.values())):
        streams, blocks = random.permutation(list(left))[: random.integers(1, 6)].tolist(), []
        for stream in streams:
            block, left[stream] = np.split(
                left[stream], [random.choice((0, 1, 2, 9, 250), p=(0.2, 0.3, 0.3, 0.19, 0.01))]
            )
            blocks.append(Block(0, block))
        for stream, (position, new) in tracker.step(Batch.join(streams, blocks)).blocks():
            assert all(promised[stream] <= round(event["time"] * RATE) <= position for event in new)
            events[stream], promised[stream] = events[stream] + new, position
    assert {stream: events[stream] + tracker.finish(stream).data for stream in events} == expected


@pytest.mark.parametrize("profile", PROFILES)
def test_silence_and_less_than_a_frame_give_no_events(trained, said, profile):
    for samples in (np.zeros(3 * RATE, np.float32), said["Ada"][RATE:][:200], said["Ada"][:0]):
        assert heard(trained(profile), samples) == []


@pytest.mark.parametrize("profile", PROFILES)
def test_a_stream_that_ends_mid_word_is_closed_properly(trained, said, profile):
    loudest = RATE + np.abs(said["Ben"][RATE:]).argmax()
    *_, final, end = heard(trained(profile), said["Ben"][:loudest])
    assert (final["speaker"], final["final"], end["type"]) == ("Ben", True, "speech_end")
    assert loudest / RATE - 0.15 < final["end"] == end["time"] <= loudest / RATE


def test_real_speakers_are_told_apart_with_no_pause(trained, said):
    order = ["Ada", "Ben", "Cleo", "Ada"]
    turns = list(final_verdicts(heard(trained("standard"), np.concatenate([said[name] for name in order]))))
    assert [turn["speaker"] for turn in turns] == ["Ada", "Ben", None, "Ada"]
    changes = np.cumsum([len(said[name]) for name in order[:-1]]) / RATE
    np.testing.assert_allclose([turn["start"] for turn in turns[1:]], changes, atol=0.4)
