"""Asterisk's AudioSocket: a connection is a call; a frame is a kind, a big-endian length and a payload."""

import asyncio
import statistics
import struct
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress

from talkwire.client.asynchronous import AsyncClient
from talkwire.errors import TalkwireError
from talkwire.frames import Event
from talkwire_tools.bridges.relay import Relay
from talkwire_tools.bridges.track import TICK_S, Track
from talkwire_tools.terminal import note, result_json

_HEADER = struct.Struct(">BH")
_HANG_UP, _CALL_ID, _DTMF, _AUDIO, _ERROR = 0x00, 0x01, 0x03, 0x10, 0xFF
_RATES = dict(enumerate((8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000), _AUDIO))
_ERROR_BITS = {1: "the caller hung up", 2: "it could not forward a frame", 4: "it ran out of memory"}
_SILENCE = _HEADER.pack(_AUDIO, 320) + bytes(320)  # 20 ms at 8 kHz
_BYTES_PER_S = 2 * _RATES[_AUDIO]
_GREETING_S = 5
_GROUP, _GROUPS = 10, 10
"""The pace of a call is judged over this many groups of this many frames."""


async def session(daemon: AsyncClient, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    frames = _frames(reader)
    kind, payload = _HANG_UP, b""
    with suppress(TimeoutError):
        kind, payload = await asyncio.wait_for(anext(frames, (kind, payload)), _GREETING_S)
    if kind != _CALL_ID or len(payload) != 16:
        note(f"dropped {writer.get_extra_info('peername')[0]}: an AudioSocket call begins with its UUID")
        return
    call = _Call(daemon, str(uuid.UUID(bytes=payload)))
    keeper = asyncio.create_task(_fill_pauses(call.track, writer))
    try:
        async for kind, payload in frames:
            call.take(kind, payload)
    finally:
        keeper.cancel()
        writer.close()
        await call.end()


async def _frames(reader: asyncio.StreamReader) -> AsyncIterator[tuple[int, bytes]]:
    """Frames up to a hang-up. Closing the connection is one too, and is what Asterisk does."""
    with suppress(EOFError, OSError):
        while True:
            kind, size = _HEADER.unpack(await reader.readexactly(_HEADER.size))
            if kind == _HANG_UP:
                return
            yield kind, await reader.readexactly(size)


async def _fill_pauses(track: Track, writer: asyncio.StreamWriter) -> None:
    """Asterisk is sent silence too, since it ends a call after 2 s with no frame either way."""
    with suppress(OSError):
        while True:
            await asyncio.sleep(TICK_S)
            if track.tick():
                writer.write(_SILENCE)
                await writer.drain()


class Pace:
    """Finds audio that is not the 8 kHz PCM that its label says, by how fast its bytes come.

    Asterisk gives that label to any codec for which it has none. A call runs in real time, so another
    format shows as a steady, wrong pace. A backlog, a pause or a file sent at once is not steady.
    """

    def __init__(self) -> None:
        self._frames = self._bytes = 0
        self._since_s = 0.0
        self._groups: list[tuple[int, float]] = []

    def wrong_bytes_per_s(self, size: int, at_s: float) -> float | None:
        """Note a frame of `size` bytes that came at `at_s`. Gives the pace once it is known to be wrong."""
        self._frames, self._bytes = self._frames + 1, self._bytes + size
        if self._frames % _GROUP:
            return None
        self._groups = [*self._groups[1 - _GROUPS :], (self._bytes, at_s - self._since_s)]
        self._bytes, self._since_s = 0, at_s
        usual_s = statistics.median(seconds for _, seconds in self._groups)
        steady = [group for group in self._groups if abs(group[1] - usual_s) < 0.2 * usual_s]
        if len(steady) < 0.8 * _GROUPS or usual_s < 0.015 * _GROUP:  # telephones send every 20 ms or more
            return None
        sizes, seconds = zip(*steady, strict=True)
        pace = sum(sizes) / sum(seconds)
        return None if 0.6 < pace / _BYTES_PER_S < 1.4 else pace


def _mislabelled(bytes_per_s: float) -> str:
    if bytes_per_s < _BYTES_PER_S:
        likely = "the call's own codec, such as G.711"
    else:
        likely = f"PCM at {min(_RATES.values(), key=lambda rate: abs(2 * rate - bytes_per_s))} Hz"
    return (
        f"the audio is labelled as 8 kHz PCM, which has {_BYTES_PER_S} bytes a second, but has about "
        f"{round(bytes_per_s, -2):.0f}, so it is probably {likely}; in the dialplan, end the channel's name "
        "with /c(slin), as in AudioSocket/HOST:PORT/UUID/c(slin)"
    )


class _Call:
    """Prints a call's events, from `start` to `end`. A fault ends the naming, but never the call."""

    def __init__(self, daemon: AsyncClient, call_id: str) -> None:
        self._id, self._pace, self._wrong_pace = call_id, Pace(), False
        self.track = Track(Relay(daemon, call_id, self._from_daemon, live=True))
        self._tell(type="start")

    def take(self, kind: int, payload: bytes) -> None:
        """Kinds that are not known are skipped, since the protocol gains new ones."""
        if rate := _RATES.get(kind):
            self.track.rate = rate
            self.track.hear(payload[: len(payload) // 2 * 2])
            if kind == _AUDIO and not self._wrong_pace:
                self._check_pace(len(payload))
        elif kind == _DTMF and payload:
            self._tell(type="dtmf", digit=payload[:1].decode("latin-1"))
        elif kind == _ERROR:
            code = int.from_bytes(payload[:1])
            causes = ", and ".join(cause for bit, cause in _ERROR_BITS.items() if code & bit)
            self._tell(type="error", code=code, message=f"Asterisk says: {causes or 'no known cause'}")

    async def end(self) -> None:
        await self.track.relay.end()
        self._tell(type="end")

    def _check_pace(self, size: int) -> None:
        if pace := self._pace.wrong_bytes_per_s(size, time.monotonic()):
            self._wrong_pace = True
            self.track.correct_pace(pace)
            note(f"call {self._id}: {_mislabelled(pace)}")
            self.track.relay.close()
            self._from_daemon(TalkwireError(_mislabelled(pace)))

    def _from_daemon(self, event: Event | TalkwireError) -> None:
        if isinstance(event, TalkwireError):
            self._tell(type="error", code=None, message=f"naming has stopped: {event}")
        elif event["type"] != "end":
            if self._wrong_pace and "speaker" in event:
                event = {**event, "speaker": None}
            self._tell(**event)

    def _tell(self, type: str, **fields: object) -> None:
        result_json({"call": self._id, "type": type, "time": round(self.track.time_s, 6), **fields})
