"""FreeSWITCH's `mod_audio_stream`: bare 16-bit audio, whose form the address has to state."""

from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query, WebSocket

from talkwire.errors import Refused
from talkwire.frames import Event
from talkwire_tools.web.bridge import Options, TheBridge, first_of
from talkwire_tools.web.calls.call import Call, messages
from talkwire_tools.web.calls.events import Subscription
from talkwire_tools.web.refusals import accept
from talkwire_tools.web.streams import send_events

router = APIRouter()
_TRACKS = {"mono": ["inbound"], "mixed": ["mixed"], "stereo": ["inbound", "outbound"]}
_RATES = {"8k": 8000, "8000": 8000, "16k": 16000, "16000": 16000}


class FreeSwitchOptions(Options):
    """`mix` and `rate` repeat the arguments of `uuid_audio_stream`."""

    call: str
    mix: Literal["mono", "mixed", "stereo"]
    rate: Literal["8k", "8000", "16k", "16000"]


@router.websocket("/v1/freeswitch")
async def freeswitch(
    socket: WebSocket, bridge: TheBridge, options: Annotated[FreeSwitchOptions, Query()]
) -> None:
    await accept(socket)
    tracks, replies = _TRACKS[options.mix], Subscription()

    def publish(event: Event) -> None:
        bridge.calls.publish(event)
        replies.put(event)  # the module raises each as `mod_audio_stream::json`

    async with Call(bridge.daemon, publish, options.call, tracks, _RATES[options.rate]) as call:
        await first_of(_hear(socket, call, tracks), send_events(socket, replies))


async def _hear(socket: WebSocket, call: Call, tracks: list[str]) -> None:
    async for message in messages(socket):
        if isinstance(message, bytes):  # text is the dialplan's metadata, which is not for us
            if len(message) % (2 * len(tracks)):
                raise Refused("malformed", f"expected 16-bit samples on {len(tracks)} channels; check `mix`")
            channels = np.frombuffer(message, "<i2").reshape(-1, len(tracks)).T
            for track, samples in zip(tracks, channels, strict=True):
                call.hear(track, samples.tobytes())
