"""Asterisk's `chan_websocket`: audio in binary messages, and control messages as plain text or JSON."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Query, WebSocket

from talkwire.errors import Refused
from talkwire_tools.web.bridge import Options, TheBridge
from talkwire_tools.web.calls import g711
from talkwire_tools.web.calls.call import Call, greeting, messages
from talkwire_tools.web.refusals import accept

router = APIRouter()
_LAWS: dict[str, g711.Law] = {"ulaw": "mulaw", "alaw": "alaw"}
_RATES = {
    **dict.fromkeys((*_LAWS, "slin"), 8000),
    **{f"slin{rate // 1000}": rate for rate in (12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000)},
}


class AsteriskOptions(Options):
    call: str | None = None
    track: str = "inbound"
    format: str | None = None
    """For a `MEDIA_START` that has none."""


def _control(message: str | bytes) -> dict[str, Any]:
    """Its fields, with its name as `event`."""
    if isinstance(message, bytes):
        return {}
    if not message.startswith("{"):
        event, *fields = message.split(" ")
        return dict(field.partition(":")[::2] for field in fields) | {"event": event}
    try:
        return json.loads(message)
    except (ValueError, RecursionError) as error:
        raise Refused("malformed", f"not a control message of chan_websocket: {error}") from None


@router.websocket("/v1/asterisk")
async def asterisk(
    socket: WebSocket, bridge: TheBridge, options: Annotated[AsteriskOptions, Query()]
) -> None:
    await accept(socket)
    incoming, track = messages(socket), options.track
    start = _control(await greeting(incoming, bridge.timeout_s))
    if start.get("event") != "MEDIA_START":
        raise Refused("malformed", "a call begins with MEDIA_START")
    if not (codec := str(start.get("format", options.format or ""))):
        raise Refused("format", "MEDIA_START names no format; dial with c(slin16)v(format=slin16)")
    if codec not in _RATES:
        raise Refused("format", f"the format {codec} cannot be decoded; dial with c(slin16)")
    call_id = options.call or str(start.get("channel_id") or start.get("channel", ""))
    async with Call(bridge.daemon, bridge.calls.publish, call_id, [track], _RATES[codec]) as call:
        async for message in incoming:
            if isinstance(message, bytes):
                call.hear(track, g711.to_pcm16(message, _LAWS[codec]) if codec in _LAWS else message)
            elif (control := _control(message)).get("event") == "DTMF_END":
                call.tell("dtmf", track, digit=str(control.get("digit", "")))
