"""A load generator: many live streams of real speech, in 20 ms blocks, at the pace of speech."""

import functools
import gc
import select
import time
from array import array
from collections import Counter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bench.daemon.curve import CurveClient
from bench.report import CORPUS
from talkwire import protocol as p
from talkwire.protocol.keys import load_key
from talkwire_nodes.audio.files import read_audio

BLOCK_S = 0.02
DEADLINE_MS = 20
_SETTLE_S = 2.0
_NAP_S = 0.001
"""The least that the generator sleeps. Waking for each of many blocks would cost more than sending them."""
_PATIENCE_S = 3.0
"""A block that is not acknowledged this long after the last was sent counts as infinitely late."""
_HOPE_S = 15
"""A run is given up if over 1 % of its blocks would be late even after this long with none that is."""
_decode = msgspec.msgpack.Decoder(p.FromDaemon).decode


class Load(NamedTuple):
    streams: int
    per_connection: int
    seconds: float
    rate: int = 16_000
    receive: p.Receive | None = None
    ramp_s: float = 0.0
    """Open the streams one by one over this long, while the others run. Otherwise all before any speaks."""
    give_up_by: float = 0.0
    """Until then, by the monotonic clock, stop as soon as the run is unlikely to be on time."""


class Outcome(NamedTuple):
    admitted: int
    seconds: float
    latencies_ms: Any
    """Of every block after the streams have settled: from when it was due until it was acknowledged."""
    gaps: int
    turns: int
    generator_cpu: float


@functools.cache
def speech_blocks(rate: int) -> list[bytes]:
    """Other sentences of the ten enrolled speakers."""
    people = sorted((CORPUS / "crowd" / "test").iterdir())[:10]
    pcm = p.to_pcm16(
        np.concatenate([read_audio(path, rate) for who in people for path in sorted(who.iterdir())])
    )
    size = 2 * round(BLOCK_S * rate)
    return [pcm[at : at + size] for at in range(0, len(pcm) - size, size)]


class _Line(CurveClient):
    """One connection. Its streams' blocks are due together, and share a message."""

    def __init__(self, url: str, phase_s: float) -> None:
        super().__init__(url, load_key())
        self.phase_s = phase_s
        self.streams: list[int] = []


class Generator:
    """Whatever holds the generator up, in sending or in reading, counts as the daemon's latency."""

    def __init__(self, url: str, load: Load) -> None:
        self._load, self._blocks, self._size = load, speech_blocks(load.rate), round(BLOCK_S * load.rate)
        self._readable = select.epoll()  # before the sockets, since `select` takes only low descriptors
        count = -(-load.streams // load.per_connection)
        self._lines = [_Line(url, BLOCK_S * i / count) for i in range(count)]
        self._by_descriptor = {line.socket.fileno(): line for line in self._lines}
        for line in self._lines:
            self._readable.register(line.socket, select.EPOLLIN)
            line.send(p.encode(p.Hello(p.VERSION)))
        self._acked = [0] * load.streams
        """Of each stream, the number of blocks that are acknowledged, or too early to count."""
        self._latencies, self._events = array("f"), Counter[str]()
        self._began, self._counted_from = 0.0, round((load.ramp_s + _SETTLE_S) / BLOCK_S)
        self._asked = self._answered = self._checked = self._late = 0

    def run(self) -> Outcome:
        load, lines = self._load, self._lines
        while not load.ramp_s and self._answered < load.streams:
            self._open(load.streams, 0)
            self._receive_until(time.monotonic() + BLOCK_S)
        gc.disable()
        self._began, cpu_before = time.monotonic() + 0.1, time.process_time()
        rounds = self._speak(self._counted_from + round(load.seconds / BLOCK_S))
        cpu = (time.process_time() - cpu_before) / (time.monotonic() - self._began)
        patience = time.monotonic() + _PATIENCE_S
        while self._unacknowledged(rounds) and time.monotonic() < patience:
            self._receive_until(time.monotonic() + BLOCK_S)
        gc.enable()
        self._latencies.extend([float("inf")] * self._unacknowledged(rounds))
        self._readable.close()
        for line in lines:
            line.send(p.encode(p.Bye()))
            line.socket.close()
        admitted, latencies_ms = sum(len(line.streams) for line in lines), 1000 * np.array(self._latencies)
        seconds = round((rounds - self._counted_from) * BLOCK_S)
        return Outcome(
            admitted, seconds, latencies_ms, self._events["gap"], self._events["speech_start"], cpu
        )

    def _unacknowledged(self, rounds: int) -> int:
        return sum(rounds - self._acked[stream] for line in self._lines for stream in line.streams)

    def _open(self, count: int, number: int) -> None:
        load = self._load
        for stream in range(self._asked, count):
            request = p.Open(stream, load.rate, start=number * self._size, live=True, receive=load.receive)
            line = self._lines[stream % len(self._lines)]
            line.send(p.encode(request))
            line.streams.append(stream)
            self._acked[stream] = self._counted_from
        self._asked = count

    def _speak(self, rounds: int) -> int:
        """Returns the number of rounds that it sent. Each stream is at a place of its own in the speech."""
        load, blocks, count, now = self._load, self._blocks, len(self._blocks), 0.0
        due: list[Any] = []
        message = p.Blocks(due)
        for number in range(rounds):
            if (
                time.monotonic() < load.give_up_by
                and number % round(1 / BLOCK_S) == 0
                and self._is_hopeless(number)
            ):
                return number
            if load.ramp_s:
                self._open(min(load.streams, int(load.streams * number * BLOCK_S / load.ramp_s)), number)
            began, position = self._began + number * BLOCK_S, number * self._size
            for line in self._lines:
                if began + line.phase_s >= now:
                    now = self._receive_until(began + line.phase_s)
                due.clear()
                for stream in line.streams:
                    due.append((stream, position, blocks[(number + 997 * stream) % count]))
                line.send(p.encode(message))
            now = min(now, began + BLOCK_S)  # however far behind it is, it reads once a round
        return rounds

    def _is_hopeless(self, number: int) -> bool:
        self._late += int(np.sum(np.array(self._latencies[self._checked :]) >= DEADLINE_MS / 1000))
        self._checked = len(self._latencies)
        rounds = min(number - self._counted_from + _HOPE_S / BLOCK_S, self._load.seconds / BLOCK_S)
        return self._late > 0.01 * rounds * self._load.streams

    def _receive_until(self, moment: float) -> float:
        """Returns the time, which is not before `moment`."""
        if len(self._lines) > BLOCK_S / _NAP_S and 0 < moment - time.monotonic() < _NAP_S:
            time.sleep(_NAP_S)
        while True:
            for descriptor, _ in self._readable.poll(0):
                self._receive(self._by_descriptor[descriptor])
            if (now := time.monotonic()) >= moment:
                return now
            select.select([self._readable], [], [], moment - now)  # epoll alone counts whole milliseconds

    def _receive(self, line: _Line) -> None:
        for data in line.receive():
            message = _decode(data)
            if type(message) is p.Update:
                for _, event in message.events:
                    self._events[event["type"]] += 1
                since_first_s, acked = time.monotonic() - self._began - line.phase_s, self._acked
                for stream, position in message.acks:
                    number, done = acked[stream], position // self._size
                    while number < done:
                        self._latencies.append(since_first_s - number * BLOCK_S)
                        number = acked[stream] = number + 1
            elif isinstance(message, p.Refusal) and message.code == "capacity" and message.id is not None:
                line.streams.remove(message.id)
                self._answered += 1
            elif isinstance(message, p.Opened):
                self._answered += 1
            elif isinstance(message, p.Bye):
                raise SystemExit("the daemon dropped a connection")
