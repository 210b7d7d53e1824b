import json

import numpy as np
import pytest
import soundfile

from daemons import talk, until
from talkwire.protocol import to_pcm16
from voices import json_lines, line
from web_peers import STREAM_TOKEN, finished, named, pieces, received


@pytest.fixture(scope="module")
def replay(talkwire, store, tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "talk.wav"
    soundfile.write(path, np.frombuffer(to_pcm16(talk()), "<i2"), 16000)
    events = json_lines(talkwire("replay", path, "--speakers", store, "--json"))
    assert named(events) == {"Ada", "Ben"}
    return [{key: value for key, value in event.items() if key != "file"} for event in events]


@pytest.mark.parametrize(("encoding", "size"), [("pcm16", 641), ("pcm16", 1 << 20), ("float32", 9999)])
def test_events_equal_replays_wherever_the_messages_are_cut(web, replay, encoding, size):
    data = to_pcm16(talk())
    if encoding == "float32":
        data = (np.frombuffer(data, "<i2") / 32768).astype("<f4").tobytes()
    with web.socket("/v1/stream", rate=16000, encoding=encoding) as socket:
        for piece in pieces(data, size):
            socket.send(piece)
        assert finished(socket) == replay
        assert socket.close_code == 1000


def test_a_skip_is_a_gap_and_a_listener_gets_the_senders_events(web):
    with (
        web.socket("/v1/listen", name="hall", wait=True) as listener,
        web.socket("/v1/stream", rate=48000, name="hall", start=48000) as socket,
    ):
        socket.send(bytes(96000))
        socket.send(json.dumps({"type": "skip", "position": 5 * 48000}))
        socket.send(to_pcm16(line("Ben", 48000)))
        events = finished(socket)
        assert received(listener) == events
    assert [(e["time"], e["end"], e["cause"]) for e in events if e["type"] == "gap"] == [(2, 5, "source")]
    assert named(events) == {"Ben"}


def test_a_flood_loses_audio_only_if_it_is_live(web):
    def gaps(live):
        with web.socket("/v1/stream", rate=8000, live=live) as socket:
            for _ in range(2):
                socket.send(bytes(1_000_000))
            events = finished(socket)
        assert events[-1] == {"type": "end", "time": 125}
        return [event for event in events if event["type"] == "gap"]

    assert gaps(live=True) and not gaps(live=False)


def test_a_token_for_streams_learns_only_the_name_that_is_given(web):
    with web.socket("/v1/stream", STREAM_TOKEN, rate=16000) as socket:
        socket.send(to_pcm16(np.concatenate([line("Ada"), line("Cleo")])))
        events = finished(socket)
    verdicts = [event for event in events if event["type"] == "speaker"]
    assert {event["speaker"] for event in verdicts} == {"Ada", None}
    assert all(e["best"] == e["speaker"] and set(e["scores"]) <= {e["speaker"]} for e in verdicts)


@pytest.mark.parametrize(
    ("query", "messages", "code", "words"),
    [
        ({}, [], "malformed", "rate: Field required"),
        ({"rate": 16001}, [], "format", "8000, 11025"),
        ({"rate": 16000, "channels": 2}, [], "malformed", "channels"),
        ({"rate": 16000, "name": "n" * 101}, [], "name", "100"),
        ({"rate": 16000}, ["AAAA"], "malformed", "binary"),
        ({"rate": 16000}, [bytes(8), '{"type": "skip", "position": 1}'], "malformed", "before"),
        ({"rate": 16000, "encoding": "float32"}, [b"\xff" * 4], "malformed", "NaN"),
    ],
)
def test_a_mistake_is_named_in_a_last_message(web, query, messages, code, words):
    with web.socket("/v1/stream", **query) as socket:
        for message in messages:
            socket.send(message)
        [error] = received(socket)
    assert (error["type"], error["code"], socket.close_code) == ("error", code, 1008)
    assert words in error["message"]


def test_a_name_is_held_until_its_sender_leaves(web):
    with web.socket("/v1/stream", rate=16000, name="door"):
        with web.socket("/v1/stream", rate=16000, name="door") as second:
            assert received(second)[0]["code"] == "name_taken"
        assert "door" in web.streams()
    until(lambda: "door" not in web.streams())
