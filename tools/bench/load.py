"""A load generator: many live streams of real speech, in 20 ms blocks, at the pace of speech."""

import gc
import secrets
import select
import selectors
import time
from array import array
from collections import Counter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zmq

from bench.report import CORPUS
from talkwire import protocol as p
from talkwire.protocol.keys import load_key
from talkwire.protocol.sockets import connect_secure, new_context
from talkwire_nodes.audio.files import read_audio

BLOCK_S = 0.02
_SETTLE_S = 2.0
_decode = msgspec.msgpack.Decoder(p.FromDaemon).decode


class Load(NamedTuple):
    streams: int
    per_connection: int
    seconds: float
    rate: int = 16_000
    receive: p.Receive | None = None
    ramp_s: float = 0.0
    """Open the streams one by one over this long, while the others run. Otherwise all before any speaks."""


class Outcome(NamedTuple):
    admitted: int
    latencies_ms: Any
    """Of every block after the streams have settled: from when it was due until it was acknowledged."""
    gaps: int
    turns: int
    generator_cpu: float


def speech_blocks(rate: int) -> list[bytes]:
    """Other sentences of the ten enrolled speakers."""
    people = sorted((CORPUS / "crowd" / "test").iterdir())[:10]
    pcm = p.to_pcm16(
        np.concatenate([read_audio(path, rate) for who in people for path in sorted(who.iterdir())])
    )
    size = 2 * round(BLOCK_S * rate)
    return [pcm[at : at + size] for at in range(0, len(pcm) - size, size)]


class _Line:
    """One connection. Its streams' blocks are due together, and share a message."""

    def __init__(self, context: zmq.Context, url: str, phase_s: float) -> None:
        key = load_key()
        self.socket, self.phase_s = context.socket(zmq.DEALER), phase_s
        self.socket.routing_id, self.socket.sndhwm = secrets.token_hex(8).encode(), 0
        connect_secure(self.socket, url, key, key.public)
        self.socket.send(p.encode(p.Hello(p.VERSION)))
        self.streams: list[int] = []


class Generator:
    def __init__(self, url: str, load: Load) -> None:
        self._load, self._blocks, self._size = load, speech_blocks(load.rate), round(BLOCK_S * load.rate)
        self._context, count = new_context(), -(-load.streams // load.per_connection)
        self._context.set(zmq.MAX_SOCKETS, count + 16)
        self._readable = selectors.DefaultSelector()
        self._lines = [_Line(self._context, url, BLOCK_S * i / count) for i in range(count)]
        for line in self._lines:
            self._readable.register(line.socket.fd, selectors.EVENT_READ, line)
        self._acked = [0] * load.streams
        """Of each stream, the number of blocks."""
        self._latencies, self._events = array("f"), Counter[str]()
        self._began, self._counted_from = 0.0, round((load.ramp_s + _SETTLE_S) / BLOCK_S)
        self._asked = self._answered = 0

    def run(self) -> Outcome:
        load, lines = self._load, self._lines
        while not load.ramp_s and self._answered < load.streams:
            self._open(load.streams, 0)
            for line in lines:
                self._receive(line)
        gc.disable()
        self._began, cpu_before = time.monotonic() + 0.1, time.process_time()
        rounds = self._counted_from + round(load.seconds / BLOCK_S)
        for number in range(rounds):
            if load.ramp_s:
                self._open(min(load.streams, int(load.streams * number * BLOCK_S / load.ramp_s)), number)
            for line in lines:
                self._receive_until(self._began + number * BLOCK_S + line.phase_s)
                self._send(line, number)
        cpu = (time.process_time() - cpu_before) / (time.monotonic() - self._began)
        streams, patience = [stream for line in lines for stream in line.streams], time.monotonic() + 10
        while min(self._acked[stream] for stream in streams) < rounds and time.monotonic() < patience:
            self._receive_until(time.monotonic() + BLOCK_S)
        gc.enable()
        self._latencies.extend([float("inf")] * sum(rounds - self._acked[stream] for stream in streams))
        self._readable.close()
        self._context.destroy()
        return Outcome(
            len(streams),
            1000 * np.array(self._latencies),
            self._events["gap"],
            self._events["speech_end"],
            cpu,
        )

    def _open(self, count: int, number: int) -> None:
        load = self._load
        for stream in range(self._asked, count):
            request = p.Open(stream, load.rate, start=number * self._size, live=True, receive=load.receive)
            line = self._lines[stream % len(self._lines)]
            line.socket.send(p.encode(request))
            line.streams.append(stream)
            self._acked[stream] = number
        self._asked = count

    def _send(self, line: _Line, number: int) -> None:
        """Each stream is at a place of its own in the speech."""
        blocks, position = self._blocks, number * self._size
        due: Any = [
            (stream, position, blocks[(number + 997 * stream) % len(blocks)]) for stream in line.streams
        ]
        line.socket.send(p.encode(p.Blocks(due)))
        self._receive(line)  # the send may have taken the edge off its descriptor

    def _receive_until(self, moment: float) -> None:
        while True:
            wait_s = max(0.0, moment - time.monotonic())
            if select.select([self._readable], [], [], wait_s)[0]:  # epoll alone counts whole milliseconds
                for key, _ in self._readable.select(0):
                    self._receive(key.data)
            if not wait_s:
                return

    def _receive(self, line: _Line) -> None:
        while line.socket.get(zmq.EVENTS) & zmq.POLLIN:
            message, now = _decode(line.socket.recv()), time.monotonic()
            if isinstance(message, p.Update):
                self._events.update(event["type"] for _, event in message.events)
                since_first_s, first = now - self._began - line.phase_s, self._counted_from
                for stream, position in message.acks:
                    done = position // self._size
                    for number in range(max(self._acked[stream], first), done):
                        self._latencies.append(since_first_s - number * BLOCK_S)
                    self._acked[stream] = done
            elif isinstance(message, p.Refusal) and message.code == "capacity" and message.id is not None:
                line.streams.remove(message.id)
                self._answered += 1
            elif isinstance(message, p.Opened):
                self._answered += 1
            elif isinstance(message, p.Bye):
                raise SystemExit("the daemon dropped a connection")
