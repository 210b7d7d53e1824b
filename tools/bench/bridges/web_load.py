"""A load generator for the web bridge: a WebSocket for each stream or call, with real speech."""

import base64
import json
import math
import select
import selectors
import socket
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import OPEN
from websockets.uri import parse_uri

from bench.daemon.load import BLOCK_S, speech_blocks
from talkwire.frames import Event
from talkwire_nodes.speaker.identifier import Identifier
from talkwire_nodes.speaker.store import Store
from talkwire_tools.web.calls import g711

_SCRIPTS = 20
"""Different stretches of speech. Each is sent by several streams."""
_TRACKS = ("inbound", "outbound")
_SLOTS = 40
"""The moments within a block's time at which some streams are due."""
_SETTLE_S = 2.0


class Script(NamedTuple):
    messages: list[bytes]
    """Framed beforehand, so that sending costs little."""
    events: list[tuple[int, Event]]
    """What the library says of this audio, each with the number of the block that brings it."""


class Outcome(NamedTuple):
    delays_ms: list[float]
    """Of each event, from when its block was due. Infinite for one that is missing or not the library's."""
    gaps: int
    generator_cpu: float


def scripts(store: Store, seconds: float, twilio: bool) -> list[Script]:
    rate, count = 8000 if twilio else 16_000, round((seconds + _SETTLE_S) / BLOCK_S)
    speech, made = speech_blocks(rate), []
    levels = np.frombuffer(g711.to_pcm16(bytes(range(256)), "mulaw"), "<i2").astype(int)
    for index in range(_SCRIPTS):
        identifier, script = Identifier(store, rate=rate), Script([], [])
        for number in range(count):
            pcm = speech[(number + 997 * index) % len(speech)]
            frame = Frame(Opcode.BINARY, pcm)
            if twilio:
                coded = abs(np.frombuffer(pcm, "<i2")[:, None] - levels).argmin(1).astype(np.uint8).tobytes()
                pcm, frame = g711.to_pcm16(coded, "mulaw"), _twilio_media(_TRACKS[index % 2], number, coded)
            script.messages.append(frame.serialize(mask=True))
            script.events.extend((number, event) for event in identifier.process(pcm))
        made.append(script)
    return made


def _twilio_media(track: str, number: int, coded: bytes) -> Frame:
    stamps = {"chunk": str(number + 1), "timestamp": str(20 * number)}
    media = {"track": track, **stamps, "payload": base64.b64encode(coded).decode()}
    message = {
        "event": "media",
        "sequenceNumber": str(number + 2),
        "media": media,
        "streamSid": "MZ" + 32 * "0",
    }
    return Frame(Opcode.TEXT, json.dumps(message).encode())


class _Peer:
    def __init__(self, url: str, token: str) -> None:
        uri = parse_uri(url)
        self.socket, self.protocol = socket.create_connection((uri.host, uri.port)), ClientProtocol(uri)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request = self.protocol.connect()
        request.headers["Authorization"] = f"Bearer {token}"
        self.protocol.send_request(request)
        self.flush()
        while self.protocol.state is not OPEN:
            self.read()

    def flush(self) -> None:
        for data in self.protocol.data_to_send():
            self.socket.sendall(data)

    def read(self) -> list[Event]:
        if not (data := self.socket.recv(1 << 16)):
            raise ConnectionResetError
        self.protocol.receive_data(data)
        self.flush()  # answers to pings
        frames = [each for each in self.protocol.events_received() if isinstance(each, Frame)]
        return [json.loads(bytes(frame.data)) for frame in frames if frame.opcode is Opcode.TEXT]


class _Stream(NamedTuple):
    peer: _Peer
    messages: list[bytes]
    expected: deque[tuple[int, Event]]
    slot: int


class Generator:
    """With `twilio`, two streams make a call, and all events come back through `/v1/calls`."""

    def __init__(self, url: str, token: str, streams: int, played: list[Script], twilio: bool) -> None:
        self._url, self._token, self._twilio = url.replace("http", "ws", 1), token, twilio
        self._readable, self._streams = selectors.DefaultSelector(), dict[object, _Stream]()
        self._delays_ms, self._gaps, self._began = list[float](), 0, 0.0
        self._blocks, self._peers = len(played[0].messages), list[_Peer]()
        if twilio:
            self._connect("/v1/calls")
        for index in range(streams):
            call, track = divmod(index, 2)
            if not (twilio and track):
                peer = self._connect("/v1/twilio" if twilio else "/v1/stream?rate=16000&live=true")
                slot = index * _SLOTS // streams
            script = played[index % len(played)]
            key = (f"CA{call}", _TRACKS[track]) if twilio else peer
            self._streams[key] = _Stream(peer, script.messages, deque(script.events), slot)

    def _connect(self, path: str) -> _Peer:
        self._peers.append(peer := _Peer(self._url + path, self._token))
        self._readable.register(peer.socket, selectors.EVENT_READ, peer)
        return peer

    def run(self) -> Outcome:
        slots = [[s for s in self._streams.values() if s.slot == slot] for slot in range(_SLOTS)]
        if self._twilio:
            self._start_calls()
        self._began, cpu_before = time.monotonic() + 0.1, time.process_time()
        for number in range(self._blocks):
            for due in filter(None, slots):
                self._receive_until(self._due_at(number, due[0]))
                for stream in due:
                    with suppress(ConnectionError):  # the events of a stream that was turned away go missing
                        stream.peer.socket.sendall(stream.messages[number])
        cpu = (time.process_time() - cpu_before) / (time.monotonic() - self._began)
        self._receive_until(time.monotonic() + 0.3)
        for peer in self._peers:
            peer.socket.close()
        self._readable.close()
        missing = [math.inf for stream in self._streams.values() for _ in stream.expected]
        return Outcome(self._delays_ms + missing, self._gaps, cpu)

    def _start_calls(self) -> None:
        form = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
        for call, stream in enumerate(list(self._streams.values())[::2]):
            start = {"callSid": f"CA{call}", "tracks": _TRACKS, "mediaFormat": form}
            stream.peer.protocol.send_text(json.dumps({"event": "start", "start": start}).encode())
            stream.peer.flush()

    def _due_at(self, number: int, stream: _Stream) -> float:
        return self._began + BLOCK_S * (number + stream.slot / _SLOTS)

    def _receive_until(self, moment: float) -> None:
        while True:
            wait_s = max(0.0, moment - time.monotonic())
            if select.select([self._readable], [], [], wait_s)[0]:  # epoll alone counts whole milliseconds
                for key, _ in self._readable.select(0):
                    try:
                        for event in key.data.read():
                            self._note(key.data, event)
                    except ConnectionError:
                        self._readable.unregister(key.fileobj)
            if time.monotonic() >= moment:
                return

    def _note(self, peer: _Peer, event: Event) -> None:
        self._gaps += event["type"] == "gap"
        stream = self._streams.get((event.pop("call"), event.pop("track")) if self._twilio else peer)
        if stream and stream.expected:
            number, expected = stream.expected.popleft()
            same = all(event.get(field) == expected.get(field) for field in ("type", "time", "speaker"))
            if number * BLOCK_S >= _SETTLE_S:
                self._delays_ms.append(
                    1000 * (time.monotonic() - self._due_at(number, stream)) if same else math.inf
                )
