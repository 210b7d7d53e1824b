"""Malformed messages, long streams and many connections leave the daemon correct and its size flat."""

import random

import msgpack
import numpy as np
import psutil
import pytest

from daemons import Daemon, Peer, heard, replayed, talk, until
from talkwire.protocol import to_pcm16
from talkwire.protocol.sockets import new_context

MEGABYTE = 1 << 20
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2**31,
    2**44,
    2**63,
    1.5,
    float("nan"),
    "",
    "x" * 300,
    "\0",
    b"",
    b"\xff" * 17,
]
ODD_VALUES += [[], [[]], [None], {}, {"a": []}, msgpack.ExtType(1, b"x"), "packets", "float32", 8000, 192000]


def sizes(small, large):
    return pytest.mark.parametrize("count", [small, pytest.param(large, marks=pytest.mark.soak)])


def footprint(daemon, client):
    """The memory and the file descriptors of the daemon and its workers, once it is idle."""
    until(lambda: [client.status()[key] for key in ("streams", "listeners", "connections")] == [0, 0, 1])
    processes = [psutil.Process(daemon.process.pid), daemon.worker("identify"), daemon.worker("codec")]
    return sum(p.memory_info().rss for p in processes), sum(p.num_fds() for p in processes)


def assert_flat(daemon, client, before, megabytes):
    spare = 8  # a worker opens its links when it first has something to say
    until(lambda: footprint(daemon, client)[1] <= before[1] + spare, "the file descriptors to be closed")
    assert footprint(daemon, client)[0] - before[0] < megabytes * MEGABYTE


class Fuzzer:
    """Mostly valid messages with one thing wrong, so that they get deep into the daemon."""

    def __init__(self, seed):
        self.random, self.position = random.Random(seed), 0

    def valid(self):
        choose, handle = self.random.choice, self.random.randrange(6)
        rate, name = choose([8000, 16000]), choose("abc")
        wants = {"receive": choose([None, "pcm16", "packets", "as_sent"]), "bitrate": choose([None, 12, 64])}
        opening = {"type": "open", "id": handle, "name": choose([None, name]), "token": bytes(16), **wants}
        coding = {"mode": "standard", "version": 1, "packet_samples": rate // 100}
        self.position += choose([160, 160, 4000, 4001, 10**6])
        data = [
            self.random.randbytes(320),
            np.float32([choose([0, 1e-40, 999, -1])] * 80).tobytes(),
            [self.random.randbytes(self.random.randrange(256)) for _ in range(choose([1, 2]))],
        ][handle % 3]
        return choose(
            [
                *[{"type": "blocks", "blocks": [[handle, self.position, data]]}] * 8,
                *[
                    [
                        opening | {"rate": choose([rate, 11025, 44100]), "live": choose([False, True])},
                        opening | {"rate": rate, "encoding": "float32"},
                        opening | {"rate": rate, "encoding": "packets", "coding": coding},
                    ][handle % 3]
                ]
                * 2,
                {
                    "type": "listen",
                    "id": handle + choose([0, 6]),
                    "name": name,
                    "wait": choose([False, True]),
                    **wants,
                },
                {"type": "end", "id": handle + choose([0, 6])},
                {"type": "heard", "id": handle + 6, "samples": self.position},
                {"type": "clip", "id": handle, "index": 0, "samples": self.random.randbytes(8)},
                {"type": choose(["status", "ping", "hello"]), "id": handle, "version": 1},
            ]
        )

    def mutated(self, value):
        if isinstance(value, dict | list) and value and self.random.random() < 0.9:
            key = self.random.choice(list(value) if isinstance(value, dict) else range(len(value)))
            value = value.copy()
            value[key] = self.mutated(value[key])
            return value
        return self.random.choice(ODD_VALUES)

    def malformed(self):
        packed = bytearray(msgpack.packb(self.valid()))
        match self.random.randrange(10):
            case 0:
                return [packed[: self.random.randrange(len(packed))]]
            case 1:
                packed[self.random.randrange(len(packed))] = self.random.randrange(256)
                return [packed]
            case 2:
                return self.random.choice(
                    [[packed, packed], [b"\x91" * 5000], [b"\x81\xa1x" * 2000], [b"\xdd\xff\xff\xff\xff"]]
                )
        return [msgpack.packb(self.mutated(self.valid()))]


def fuzz(url, seed, count):
    print("seed", seed)
    fuzzer, codes = Fuzzer(seed), set()
    with Peer(url) as peer:
        for number in range(1, count + 1):
            peer.socket.send_multipart(fuzzer.malformed())
            peer.socket.send(msgpack.packb(fuzzer.valid()))
            if number % 100 == 0:
                peer.send("status", id=99)
                while (message := peer.receive()).get("id") != 99:
                    codes.add(message.get("code"))
    return codes


@sizes(5_000, 100_000)
@pytest.mark.parametrize("checked", [False, pytest.param(True, id="boundscheck")])
def test_malformed_messages_cause_no_crash_hang_or_growth(demo_store, tmp_path, count, checked):
    env = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)} if checked else {}
    with Daemon(demo_store, env=env) as daemon, daemon.client() as client:
        fuzz(daemon.url, 0, count)  # brings the heap to its working size
        before = footprint(daemon, client)
        assert {"malformed", "format", "name", "position", "no_stream", "id_taken"} <= fuzz(
            daemon.url, 1, count
        )
        assert_flat(daemon, client, before, 12)
        assert client.status()["restarts"] == 0, daemon.log
        assert heard(client) == replayed(demo_store)


@sizes(1, 24)
def test_hours_of_audio_leave_memory_flat(daemon, count):
    pcm = to_pcm16(talk())

    def stream(client, seconds):
        sender, turns = client.open(), 0
        for _ in range(repeats := round(seconds * 16000 / len(talk()))):
            sender.send(pcm)
            with pytest.raises(TimeoutError):
                while event := sender.get(0):
                    turns += event.get("final", False)
        largest = daemon.worker("identify").memory_info().rss
        sender.end()
        assert turns + sum(event.get("final", False) for event in sender) >= 6 * repeats
        return largest

    with daemon.client() as client:
        short = stream(client, 300)
        before = footprint(daemon, client)
        assert stream(client, 3600 * count) - short < 8 * MEGABYTE
        assert_flat(daemon, client, before, 8)


@sizes(500, 10_000)
def test_many_connections_leave_memory_and_descriptors_flat(daemon, count):
    def connect(context, number):
        with Peer(daemon.url, context=context) as peer:
            assert (
                peer.ask("open", id=0, rate=16000, name=f"call {number}", receive="packets")["type"]
                == "opened"
            )
            peer.send("blocks", blocks=[[0, 0, bytes(640)]])
            if number % 10:  # the others just vanish
                peer.send("end", id=0)
                peer.updates()
                peer.socket.linger = 1000
                peer.send("bye")

    with daemon.client() as client, new_context() as context:
        for number in range(count // 2):
            connect(context, -number - 1)
        before = footprint(daemon, client)
        for number in range(count):
            connect(context, number)
        assert_flat(daemon, client, before, 8)
