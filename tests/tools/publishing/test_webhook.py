import socket

import pytest

from bench.bridges.receivers import HttpReceiver
from daemons import replayed, until
from talkwire import Graph, Run
from talkwire.errors import TalkwireError
from talkwire.frames import EVENTS, Batch, Stream
from talkwire_tools import demo_audio
from talkwire_tools.publishing import outbox
from talkwire_tools.publishing.credentials import read_secret
from talkwire_tools.publishing.webhook import WebhookNode
from talkwire_tools.runs import load_graph


@pytest.fixture
def receiver():
    with HttpReceiver() as server:
        yield server


def graph(store, **webhook):
    tables = load_graph("identify", store, {"type": "file", "path": str(demo_audio.CONVERSATION)}).tables
    return Graph(tables | {"nodes": tables["nodes"] | {"webhook": {"from": "scorer", **webhook}}})


def finals(store):
    return [event for event in replayed(store) if event.get("final")]


def node_given(count, **settings):
    node = WebhookNode(WebhookNode.Settings(events=("tick",), **settings), None)
    node.start(Stream(0, "hall", EVENTS))
    node.process("events", Batch.one(0, 0, [{"type": "tick", "time": time} for time in range(count)]))
    return node


def test_final_verdicts_arrive_in_order_with_the_token_and_without_the_scores(receiver, demo_store, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    list(Run(graph(demo_store, url=f"{receiver.url}/hook?a=1", token_file=str(tmp_path / "token"))).events())
    assert {post[:2] for post in receiver.posts} == {("/hook?a=1", "Bearer s3cret")}
    assert receiver.bodies == [
        {key: value for key, value in event.items() if key not in ("scores", "best")}
        | {"stream": "source", "undelivered": 0}
        for event in finals(demo_store)
    ]


def test_types_verdicts_and_streams_are_chosen(receiver, demo_store):
    chosen = {"events": ["speaker", "end"], "verdicts": "provisional", "scores": True}
    list(Run(graph(demo_store, url=receiver.url, **chosen)).events())
    *verdicts, end = receiver.bodies
    assert end["type"] == "end" and {(body["final"], len(body["scores"])) for body in verdicts} == {
        (False, 2)
    }
    node_given(3, url=receiver.url, streams=("kitchen",)).close()
    assert receiver.bodies[-1] == end


def test_a_receiver_that_hangs_holds_up_no_event_and_all_are_counted(
    receiver, demo_store, caplog, monkeypatch
):
    monkeypatch.setattr(outbox, "DRAIN_S", 0.1)
    receiver.answering.clear()
    events = list(Run(graph(demo_store, url=f"{receiver.url}/s3cret", timeout_s=60)).events())
    assert events[:-1] == replayed(demo_store) and not receiver.posts
    assert f"{receiver.url}: {len(finals(demo_store))} in all" in caplog.text and "s3cret" not in caplog.text


def test_an_absent_receiver_is_reported_once_and_counted(caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        node_given(5, url=f"http://127.0.0.1:{unheard.getsockname()[1]}/s3cret").close()
    assert caplog.text.count("cannot be reached") == 1 and "5 in all" in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize("status", [307, 500])
def test_a_refusal_or_redirect_is_counted_and_the_receiver_is_told_later(receiver, status):
    receiver.status = status
    node = node_given(2, url=receiver.url)
    until(lambda: node.outbox.undelivered == 2)
    receiver.status = 204
    node.process("events", Batch.one(0, 0, [{"type": "tick", "time": 2}]))
    node.close()
    assert [(path, body["undelivered"]) for path, _, body in receiver.posts] == [("/", 0), ("/", 1), ("/", 2)]


def test_an_event_that_is_not_json_costs_only_itself(receiver):
    node = node_given(0, url=receiver.url)
    node.process("events", Batch.one(0, 0, [{"type": "tick", "time": time} for time in (b"", 1)]))
    node.close()
    assert [(body["time"], body["undelivered"]) for body in receiver.bodies] == [(1, 1)]


def test_the_oldest_events_make_room_and_old_ones_are_not_sent(receiver, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING", 3)
    receiver.answering.clear()
    node = node_given(100, url=receiver.url)
    receiver.answering.set()
    node.close()
    times = [body["time"] for body in receiver.bodies]
    assert times[-3:] == [97, 98, 99] and len(times) <= 4 and node.outbox.undelivered == 100 - len(times)
    monkeypatch.setattr(outbox, "MAX_AGE_S", 0)
    (node := node_given(2, url=receiver.url)).close()
    assert node.outbox.undelivered == 2 and len(receiver.bodies) == len(times)


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "127.0.0.1/s3cret"},
        {"url": "http://127.0.0.1:port/s3cret"},
        {"url": "http://ada:s3cret@127.0.0.1"},
        {"url": "http://127.0.0.1", "token_file": "s3cret"},
    ],
)
def test_bad_settings_are_refused_before_the_start_and_no_secret_is_repeated(demo_store, settings):
    with pytest.raises(TalkwireError, match=r"url|token") as error:
        graph(demo_store, **settings).check_nodes()
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("content", [b"", b"s3cret\nmore\n", "s3cret".encode("utf-16"), b"s3cret" * 9999])
def test_a_file_that_is_not_one_secret_is_refused(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(TalkwireError, match=r"one line|UTF-8") as error:
        read_secret(tmp_path / "token")
    assert "s3cret" not in str(error.value).replace(str(tmp_path), "")
