import numpy as np
import pytest

from talkwire import Graph, Run, TalkwireError
from talkwire.frames import AUDIO, Batch, Block, Stream
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.gate import GateNode
from talkwire_nodes.speaker.tracker import Tracker
from talkwire_tools.demo_audio import CONVERSATION


def verdict(speaker, start, time, end=None):
    span = {"start": start, "end": end or time, "final": end is not None}
    return {"type": "speaker", "time": time, "speaker": speaker, **span}


def gate(rate=RATE, start=0, **settings):
    blocks = []
    stream = Stream(0, "room", AUDIO.at(rate), start)
    return GateNode(GateNode.Settings(**settings), stream, lambda _, block: blocks.append(block)), blocks


def gated(samples, events, rate=RATE, start=0, cuts=(), audio_first=True, **settings):
    """Each block of audio comes before or after the events of its time."""
    (node, blocks), events, position = gate(rate, start, **settings), list(events), start
    for part in np.split(samples, cuts):
        end = position + len(part)
        due = [events.pop(0) for event in list(events) if event["time"] * rate < end]
        inputs = [("audio", Block(position, part)), ("events", Block(end * RATE // rate, due))]
        for port, block in inputs if audio_first else inputs[::-1]:
            node.process(port, block)
        position = end
    node.process("events", Block(position * RATE // rate, events))
    node.flush()
    assert [block.position for block in blocks] == list(
        np.cumsum([start, *(len(b.data) for b in blocks[:-1])])
    )
    return np.concatenate([block.data for block in blocks])


def passed(samples, rate=RATE):
    return (np.flatnonzero(np.diff(samples, prepend=0, append=0)) / rate).tolist()


EVENTS = [
    verdict("Ada", 1, 1.5),
    verdict("Ada", 1, 4, end=3),
    verdict(None, 3, 4),
    verdict(None, 3, 5.5, end=5),
    verdict("Ben", 5, 5.5),
    verdict("Ben", 5, 7, end=7),
]


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
@pytest.mark.parametrize(("allow", "edges"), [(None, [1, 3, 5, 7]), (["Ben"], [5, 7]), ([], [])])
def test_only_the_chosen_pass_from_the_start_of_their_turns(rate, allow, edges):
    assert passed(gated(np.ones(9 * rate, np.float32), EVENTS, rate, allow=allow), rate) == edges


@pytest.mark.parametrize("delay_s", [0, 0.25, 2])
@pytest.mark.parametrize("audio_first", [True, False])
def test_the_output_does_not_depend_on_block_sizes(delay_s, audio_first):
    samples = np.ones(9 * RATE, np.float32)
    cuts = np.cumsum(np.random.default_rng(0).choice((0, 1, 320, 3000), 200))
    whole = gated(samples, EVENTS, delay_s=delay_s)
    np.testing.assert_array_equal(
        gated(samples, EVENTS, cuts=cuts, audio_first=audio_first, delay_s=delay_s), whole
    )
    assert passed(whole)[:2] == [max(1, 1.5 - delay_s), max(3, 4 - delay_s)]


def test_a_final_verdict_takes_back_what_still_waits():
    events = [verdict("Ada", 1, 1.5), verdict(None, 1, 2.5, end=2.5)]
    assert not gated(np.ones(5 * RATE, np.float32), events).any()


@pytest.mark.parametrize("start", [2**31 - RATE, 2**32 - RATE])
def test_late_positions_are_exact(start):
    events = [verdict("Ada", *(start / RATE + time for time in (0.5, 1.5, 1.5)))]
    assert passed(gated(np.ones(3 * RATE, np.float32), events, start=start)) == [0.5, 1.5]


def test_audio_waits_no_longer_than_the_delay_and_a_gap_releases_it():
    node, blocks = gate(delay_s=1)
    node.process("audio", Block(0, np.ones(3 * RATE, np.float32)))
    node.process("events", Block(3 * RATE, [verdict("Ada", 0, 0.5)]))
    assert sum(len(block.data) for block in blocks) == 2 * RATE
    node.process("events", Block(3 * RATE, [verdict("Ada", 0, 3, end=3)]))
    node.gap(Stream(0, "room", AUDIO.at(RATE), 10 * RATE))
    node.process("audio", Block(10 * RATE, np.ones(RATE, np.float32)))
    node.flush()
    assert [(block.position, block.data.mean()) for block in blocks] == [
        (0, 1),
        (2 * RATE, 1),
        (10 * RATE, 0),
    ]


def test_a_real_speakers_onset_passes_and_the_others_do_not(trained, said):
    pause = np.zeros(RATE, np.float32)
    parts = [said["Cleo"], pause, said["Ben"], pause, said["Ada"], said["Ben"]]
    samples = np.concatenate(parts)
    rows = Batch.one(0, 0, front_end.extract("standard", samples))
    output = gated(samples, Tracker(trained("standard")).step(rows, last=True).data, allow=["Ben"])
    cleo, _, ben, _, ada, ben_again = np.split(output, np.cumsum([len(part) for part in parts[:-1]]))
    onset = np.argmax(np.abs(said["Ben"]) > 0.02 * np.abs(said["Ben"]).max())
    np.testing.assert_array_equal(ben[onset : 2 * RATE], said["Ben"][onset : 2 * RATE])
    assert np.square(ben_again).sum() > 0.95 * np.square(said["Ben"]).sum()
    assert not cleo.any() and not ada[: -RATE // 2].any()


def gated_graph(store, allow):
    tables = Graph.load("identify", {"type": "file", "path": str(CONVERSATION)}, speakers=store).tables
    nodes = {**tables["nodes"], "gate": {"from": ["resample", "scorer"], "allow": allow}}
    return Graph({**tables, "nodes": nodes})


def test_a_name_that_is_not_enrolled_is_refused(demo_store):
    with pytest.raises(TalkwireError, match="node 'gate': allow has 'Adda', who is not enrolled"):
        list(Run(gated_graph(demo_store, ["Ben", "Adda"])).events())
    assert list(Run(gated_graph(demo_store, ["Ben", "Ada"])).events())[-1]["type"] == "end"


def test_a_name_that_leaves_the_store_is_reported_once(caplog):
    events = [event | {"scores": {"Ada": 1.0, "Ben": 0.0}} for event in EVENTS]
    gated(np.ones(9 * RATE, np.float32), events, allow=["Ada", "Renamed"])
    assert [record.args for record in caplog.records] == [("Renamed",)]
