import threading

import numpy as np
import pytest

from daemons import Peer, bare_daemon, covers, replayed, spans, talk, until
from talkwire import Block, Refused
from talkwire.protocol import to_pcm16
from talkwire_nodes.codec import Decoder, Encoder


def blocks_of(items):
    return [item for item in items if isinstance(item, Block)]


def test_listening_to_an_absent_stream_says_so(daemon):
    with daemon.client() as client, pytest.raises(Refused, match="no stream is called 'attic'") as caught:
        client.listen("attic")
    assert caught.value.code == "no_stream"


def test_a_waiting_listener_gets_every_event_and_sample(daemon, demo_store):
    with daemon.client() as speaker, daemon.client() as hearer:
        listener = hearer.listen("porch", wait=True, receive="as_sent")
        sender = speaker.open("porch", encoding="float32")
        sender.send(talk())
        sender.end()
        items = list(listener.items())
    assert [item for item in items if isinstance(item, dict)][:-1] == replayed(demo_store)
    assert to_pcm16(np.concatenate([block.data for block in blocks_of(items)])) == to_pcm16(talk())


def test_a_late_listener_has_the_sender_send_a_recovery_point(daemon):
    encoder, late = Encoder(16000), 2 * 16000 + 4800
    with daemon.client() as client:
        sender = client.open("late", coding=encoder.coding.format.detail)
        sender.send(packets := encoder.process(talk()[:late]))
        until(lambda: sender.acknowledged == late)
        assert not sender.take_recovery_request()
        listener = client.listen("late", receive="packets")
        until(sender.take_recovery_request)
        encoder.recover()
        sender.send(rest := encoder.process(talk()[late : late + 8000]))
        sender.end()
        blocks = blocks_of(listener.items())
    assert blocks[0].position == late
    decoded = Decoder(16000).process([packet for block in blocks for packet in block.data])
    assert np.array_equal(decoded, Decoder(16000).process(packets + rest)[late:])


def test_a_late_listener_can_have_pcm_coded_for_it(daemon):
    with daemon.client() as client:
        sender = client.open("coded late", encoding="float32")
        sender.send(talk()[:16000])
        listener = client.listen("coded late", receive="packets", bitrate=40)
        sender.send(talk()[16000:48000])
        sender.end()
        blocks = blocks_of(listener.items())
    assert blocks[0].position == 16000
    assert [packet for block in blocks for packet in block.data] == Encoder(16000, 40).process(
        talk()[16000:48000]
    )


def test_a_listener_that_falls_behind_is_told_what_it_missed_and_delays_nobody(daemon, demo_store):
    with daemon.client() as client, Peer(daemon.url) as stalled:
        stalled.ask("listen", id=0, name="busy", wait=True, receive="pcm16")
        sender = client.open("busy", live=True, encoding="float32")
        for start in range(0, len(talk()), 8000):
            sender.send(talk()[start : start + 8000])
            until(lambda start=start: sender.acknowledged > start)
            stalled.send("ping")
        sender.end()
        assert list(sender)[:-1] == replayed(demo_store)
        blocks, events = stalled.updates()
    given, lost = [(at, at + len(data) // 2) for _, at, data in blocks], spans(events, "listener")
    assert given[-1][1] < 2 * 16000
    assert covers(given + lost, 0, len(talk()))
    assert sum(end - start for start, end in given + lost) == len(talk())


def test_a_listener_that_catches_up_gets_audio_again(daemon):
    with daemon.client() as client:
        sender = client.open("stutter", live=True)
        listener = client.listen("stutter", receive="pcm16")
        for second in range(1, 4):
            sender.send(np.zeros(16000, np.float32))
            until(lambda second=second: sender.acknowledged == second * 16000)
        items = [listener.get() for _ in range(6)]  # the format, and the five blocks that fitted
        sender.send(np.zeros(4000, np.float32))
        sender.end()
        items += listener.items()
    assert spans([item for item in items if isinstance(item, dict)]) == [(20000, 48000)]
    assert blocks_of(items)[-1].position == 48000


def test_a_sender_that_reconnects_keeps_its_name_and_its_listeners(daemon):
    opening = {"id": 0, "rate": 16000, "name": "roaming", "token": bytes(range(16))}
    with daemon.client() as client, Peer(daemon.url) as old, Peer(daemon.url) as new:
        old.ask("open", **opening)
        listener = client.listen("roaming", receive="pcm16")
        old.send("blocks", blocks=[[0, 0, bytes(2000)]])
        items = [listener.get(), listener.get()]
        assert new.ask("open", **opening | {"token": bytes(16)})["code"] == "name_taken"
        assert new.ask("open", **opening, start=3000)["type"] == "opened"
        items.append(listener.get())
        new.send("blocks", blocks=[[0, 3000, bytes(2000)]])
        new.send("end", id=0)
        items += listener.items()
    assert [block.position for block in blocks_of(items)] == [0, 3000]
    assert spans([item for item in items if isinstance(item, dict)], "reconnect") == [(1000, 3000)]
    assert items[-1] == {"type": "end", "time": 0.25}


def send_silence(client, name, seconds):
    """At 8 kHz, from a thread."""
    sender = client.open(name, 8000)

    def send():
        sender.send(bytes(16000 * seconds))
        sender.end()

    threading.Thread(target=send, daemon=True).start()
    return sender


def test_a_file_waits_for_a_slow_listener_who_then_gets_all_of_it(tmp_path):
    with bare_daemon(tmp_path) as daemon, daemon.client() as client:
        listener = client.listen("book", wait=True, receive="pcm16")
        sender = send_silence(client, "book", 400)
        until(lambda: sender.acknowledged > 100 * 8000)
        for _ in range(200):  # each is a turn of the daemon, in which the file could go on
            client.status()
        assert sender.acknowledged < 130 * 8000
        items = list(listener.items())
    assert sum(len(block.data) for block in blocks_of(items)) == 400 * 8000
    assert [item for item in items if isinstance(item, dict)] == [{"type": "end", "time": 400}]


@pytest.mark.parametrize("leaves", [False, True])
def test_a_listener_that_stalls_or_leaves_holds_no_file_for_ever(tmp_path, leaves):
    patience = f"clients.listener_patience_s={3600 if leaves else 0.1}"
    with bare_daemon(tmp_path, "--set", patience) as daemon, daemon.client() as client:
        listener = client.listen("book", wait=True, receive="pcm16")
        sender = send_silence(client, "book", 200)
        until(lambda: sender.acknowledged > 110 * 8000)
        if leaves:
            listener.close()
        assert list(sender) == [{"type": "end", "time": 200}]
        lost = spans([item for item in listener.items() if isinstance(item, dict)], "listener")
    assert [end for _, end in lost] == ([] if leaves else [200 * 8000])
