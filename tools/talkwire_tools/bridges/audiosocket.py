"""Asterisk's AudioSocket: a connection is a call; a frame is a kind, a big-endian length and a payload."""

import asyncio
import struct
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress

from talkwire.client.asynchronous import AsyncClient
from talkwire.errors import TalkwireError
from talkwire.frames import Event
from talkwire_tools.bridges.relay import Relay
from talkwire_tools.terminal import note, result_json

_HEADER = struct.Struct(">BH")
_HANG_UP, _CALL_ID, _DTMF, _AUDIO, _ERROR = 0x00, 0x01, 0x03, 0x10, 0xFF
_RATES = dict(enumerate((8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000), _AUDIO))
_ERROR_BITS = {1: "the caller hung up", 2: "it could not forward a frame", 4: "it ran out of memory"}
_SILENCE = _HEADER.pack(_AUDIO, 320) + bytes(320)  # 20 ms at 8 kHz
_GREETING_S = 5
_QUIET_S = 0.5


async def session(daemon: AsyncClient, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    frames = _frames(reader)
    kind, payload = _HANG_UP, b""
    with suppress(TimeoutError):
        kind, payload = await asyncio.wait_for(anext(frames, (kind, payload)), _GREETING_S)
    if kind != _CALL_ID or len(payload) != 16:
        note(f"dropped {writer.get_extra_info('peername')[0]}: an AudioSocket call begins with its UUID")
        return
    call = _Call(daemon, str(uuid.UUID(bytes=payload)))
    keeper = asyncio.create_task(_keep_alive(call, writer))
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


async def _keep_alive(call: "_Call", writer: asyncio.StreamWriter) -> None:
    """Asterisk ends a call after 2 s with no frame either way, as when a phone suppresses silence."""
    with suppress(OSError):
        while True:
            heard_s = call.heard_s
            await asyncio.sleep(_QUIET_S)
            if call.heard_s == heard_s:
                writer.write(_SILENCE)
                await writer.drain()


class _Call:
    """Prints a call's events, from `start` to `end`. A fault ends the naming, but never the call."""

    def __init__(self, daemon: AsyncClient, call_id: str) -> None:
        self._id, self.heard_s = call_id, 0.0
        self._relay = Relay(daemon, call_id, self._from_daemon, live=True)
        self._tell(type="start")

    def take(self, kind: int, payload: bytes) -> None:
        """Kinds that are not known are skipped, since the protocol gains new ones."""
        if rate := _RATES.get(kind):
            samples = len(payload) // 2
            self._relay.send(payload[: 2 * samples], rate)
            self.heard_s += samples / rate
        elif kind == _DTMF and payload:
            self._tell(type="dtmf", digit=payload[:1].decode("latin-1"))
        elif kind == _ERROR:
            code = int.from_bytes(payload[:1])
            causes = ", and ".join(cause for bit, cause in _ERROR_BITS.items() if code & bit)
            self._tell(type="error", code=code, message=f"Asterisk says: {causes or 'no known cause'}")

    async def end(self) -> None:
        await self._relay.end()
        self._tell(type="end")

    def _from_daemon(self, event: Event | TalkwireError) -> None:
        if isinstance(event, TalkwireError):
            self._tell(type="error", code=None, message=f"naming has stopped: {event}")
        elif event["type"] != "end":
            self._tell(**event)

    def _tell(self, type: str, **fields: object) -> None:
        result_json({"call": self._id, "type": type, "time": round(self.heard_s, 6), **fields})
