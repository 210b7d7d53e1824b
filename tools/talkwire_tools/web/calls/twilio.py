"""Twilio's Media Streams: JSON messages, with base64 mu-law at 8 kHz on a track for each party."""

from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, WebSocket
from msgspec import Meta, Struct

from talkwire.errors import Refused
from talkwire_tools.web.access import Right
from talkwire_tools.web.bridge import TheBridge
from talkwire_tools.web.calls import g711
from talkwire_tools.web.calls.call import Call, greeting, messages
from talkwire_tools.web.refusals import accept

router = APIRouter()
Track = Literal["inbound", "outbound"]


class _Format(Struct, rename="camel"):
    encoding: Literal["audio/x-mulaw"]
    sample_rate: Literal[8000]
    channels: Literal[1]


class _Start(Struct, rename="camel"):
    call_sid: str
    tracks: Annotated[list[Track], Meta(min_length=1)]
    media_format: _Format
    custom_parameters: dict[str, str] = {}


class _Media(Struct):
    track: Track
    timestamp: Annotated[int, Meta(ge=0, le=1 << 40)]
    """Milliseconds from the start of the stream."""
    payload: bytes


class _Dtmf(Struct):
    digit: str


class _Message(Struct):
    event: str
    start: _Start | None = None
    media: _Media | None = None
    dtmf: _Dtmf | None = None


_decoder = msgspec.json.Decoder(_Message, strict=False)  # its numbers come as strings


def _parsed(text: str | bytes) -> _Message:
    try:
        return _decoder.decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refused("malformed", f"not a message of Twilio's Media Streams: {error}") from None


@router.websocket("/v1/twilio")
async def twilio(socket: WebSocket, bridge: TheBridge) -> None:
    await accept(socket)
    incoming = messages(socket)
    if (message := _parsed(await greeting(incoming, bridge.timeout_s))).event == "connected":
        message = _parsed(await greeting(incoming, bridge.timeout_s))
    if not (start := message.start):
        raise Refused("malformed", "a call begins with `start`")
    if not socket.state.right:
        if "token" not in start.custom_parameters:
            raise Refused("token", 'add <Parameter name="token" value="..."/> to the <Stream>')
        bridge.access.right_of(start.custom_parameters["token"], Right.STREAMS)
    rate = start.media_format.sample_rate
    async with Call(bridge.daemon, bridge.calls.publish, start.call_sid, start.tracks, rate) as call:
        async for text in incoming:
            if media := (message := _parsed(text)).media:
                call.hear(media.track, g711.to_pcm16(media.payload, "mulaw"), media.timestamp / 1000)
            elif message.dtmf:
                call.tell("dtmf", "inbound", digit=message.dtmf.digit)
            elif message.event == "stop":
                await socket.close()
                break
