import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from daemons import Peer, covers, heard, replayed, spans, talk, until
from talkwire import AsyncClient, Block, Format, Refused
from talkwire.protocol import to_pcm16
from talkwire.protocol.sockets import new_context
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.codec import Decoder, Encoder
from talkwire_tools import demo_audio


def names(events):
    return [event["speaker"] for event in events if event.get("final")]


def frames(items):
    return [frame for item in items if isinstance(item, Block) for frame in item.data]


def test_a_stream_gets_the_events_of_a_replay_twice_in_a_row(daemon, demo_store):
    with daemon.client() as client:
        assert heard(client, name="again") == heard(client, name="again") == replayed(demo_store)


def test_twenty_clients_at_once_each_get_their_own_events(daemon, demo_store):
    def one(number):
        with daemon.client() as client:
            return heard(client, talk()[16000 * (number % 2) * 4 :])

    with ThreadPoolExecutor(20) as pool:
        found = list(pool.map(one, range(20)))
    assert found[0::2] == [replayed(demo_store)] * 10
    assert found[1::2] == [one(1)] * 10 != found[0::2]


def test_the_asyncio_client_runs_many_streams_on_one_connection(daemon, demo_store):
    async def one(client):
        sender = await client.open(encoding="float32")
        with pytest.raises(TimeoutError):  # a cancelled wait loses nothing
            await asyncio.wait_for(sender.get(), 0.01)
        for start in range(0, len(talk()), 5000):
            await sender.send(talk()[start : start + 5000])
        await sender.end()
        return [event async for event in sender][:-1]

    async def several():
        async with AsyncClient(daemon.url) as client:
            assert [entry["name"] for entry in await client.speakers()] == ["Ada", "Ben"]
            return await asyncio.gather(*(one(client) for _ in range(4)))

    assert asyncio.run(several()) == [replayed(demo_store)] * 4


def test_an_asyncio_stream_times_out_and_closes_as_a_blocking_one_does(daemon):
    async def wait_and_leave():
        async with AsyncClient(daemon.url) as client:
            async with await client.open() as sender:
                with pytest.raises(TimeoutError):
                    await sender.get(0.01)
            return await sender.get(0)

    assert asyncio.run(wait_and_leave()) is None


@pytest.mark.parametrize("rate", [22050, 44100, 48000])
def test_pcm_at_other_rates_names_the_same_speakers(daemon, demo_store, rate):
    with daemon.client() as client:
        sender = client.open(rate=rate)
        sender.send(to_pcm16(read_audio(demo_audio.CONVERSATION, rate)))
        sender.end()
        assert names(sender) == names(replayed(demo_store))


def test_a_sender_of_pcm_can_have_it_coded(daemon):
    encoder = Encoder(16000, 24)
    with daemon.client() as client:
        sender = client.open(encoding="float32", receive="packets", bitrate=24)
        sender.send(talk())
        sender.end()
        items = list(sender.items())
    assert [item for item in items if isinstance(item, Format)] == [encoder.coding.format]
    assert frames(items) == encoder.process(talk()) + encoder.flush()


@pytest.mark.parametrize("packets_per_message", [1, 10])
def test_a_sender_of_packets_is_identified_and_can_have_them_decoded(daemon, packets_per_message):
    encoder = Encoder(16000)
    packets, coding = encoder.process(talk()), encoder.coding.format.detail
    with daemon.client() as client:
        sender = client.open(coding=coding, receive="pcm16", packets_per_message=packets_per_message)
        for packet in packets:
            sender.send([packet])
        sender.end()
        items = list(sender.items())
    assert names(item for item in items if isinstance(item, dict))[:2] == ["Ada", "Ben"]
    assert to_pcm16(np.array(frames(items))) == to_pcm16(Decoder(16000).process(packets))


def test_a_jump_in_position_is_an_exact_gap(daemon):
    with daemon.client() as client:
        sender = client.open(start=100)
        sender.send(talk()[:1000])
        sender.send(talk()[:1000], position=5000)
        sender.end()
        events = list(sender)
    assert spans(events, "source") == spans(events) == [(1100, 5000)]
    assert events[-1] == {"type": "end", "time": 6000 / 16000}
    assert sender.acknowledged == 6000


def test_a_fast_file_sender_is_held_to_its_window(daemon):
    with daemon.client() as client, client.open() as sender:
        for second in range(1, 121):
            sender.send(talk()[:16000])
            assert second * 16000 - sender.acknowledged <= 2 * 8 * 16000


def test_a_sender_that_overruns_its_window_is_told_what_was_dropped(daemon):
    with Peer(daemon.url) as peer:
        window = peer.ask("open", id=0, rate=16000, live=True)["window"]
        peer.send("blocks", blocks=[[0, 0, bytes(2 * 10 * window)]])
        peer.send("end", id=0)
        assert spans(peer.updates()[1], "overload") == [(0, 9 * window)]


@pytest.mark.parametrize("power", [31, 32, 40])
def test_a_stream_runs_on_past_a_power_of_two(daemon, demo_store, power):
    start = (2**power - 3 * 16000) // 2560 * 2560
    with daemon.client() as client:
        sender = client.open(start=start, encoding="float32", receive="packets")
        sender.send(talk())
        sender.end()
        items = list(sender.items())
    events = [item for item in items if isinstance(item, dict)][:-1]
    expected = replayed(demo_store)
    assert [event.get("speaker") for event in events] == [event.get("speaker") for event in expected]
    assert [e["time"] - start / 16000 for e in events] == pytest.approx(
        [e["time"] for e in expected], abs=1e-4
    )
    blocks = [item for item in items if isinstance(item, Block)]
    assert covers([(at, at + 160 * len(data)) for at, data in blocks], start, start + len(talk()))


def test_a_name_is_held_until_its_stream_ends(daemon):
    with daemon.client() as first, daemon.client() as second:
        held = first.open("kitchen")
        with pytest.raises(Refused, match="kitchen") as caught:
            second.open("kitchen")
        assert caught.value.code == "name_taken"
        held.end()
        assert list(held) == [{"type": "end", "time": 0}]
        second.open("kitchen").close()


def test_status_counts_streams_latency_gaps_and_time_in_nodes(daemon):
    with daemon.client() as client:
        before = client.status()
        with client.open("hall", live=True) as sender:
            sender.send(talk()[:40000], position=160)
            until(lambda: sender.acknowledged == 40160)
            until(lambda: client.status()["nodes"]["scorer"]["busy_s"] > before["nodes"]["scorer"]["busy_s"])
            status = client.status()
    (hall,) = [stream for stream in status["open_streams"] if stream["name"] == "hall"]
    assert (hall["speaker"], hall["talking"], hall["time"]) == ("Ada", True, 2.51)
    assert -70 < hall["level_db"] < 0
    assert status["blocks"] > before["blocks"]
    assert 0 < status["latency_ms"]["p50"] <= status["latency_ms"]["p99"]
    assert status["lost_s"]["source"] - before["lost_s"].get("source", 0) == pytest.approx(0.01)


def test_importing_the_clients_loads_no_numba():
    code = "import sys; from talkwire import Client, AsyncClient; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_blocks_that_gather_from_many_connections_are_all_acknowledged(daemon):
    with ExitStack() as stack:
        context = stack.enter_context(new_context())
        peers = [stack.enter_context(Peer(daemon.url, context=context)) for _ in range(45)]
        for peer in peers:
            assert peer.ask("open", id=0, rate=16000, live=True)["type"] == "opened"
        for position in range(0, 1600, 320):
            for peer in peers:
                peer.send("blocks", blocks=[[0, position, bytes(640)]])
            assert [peer.receive()["acks"] for peer in peers] == [[[0, position + 320]]] * 45
        for peer in peers:
            peer.send("end", id=0)
            assert peer.updates()[1] == [{"type": "end", "time": 0.1}]
            peer.socket.linger = 1000
            peer.send("bye")
