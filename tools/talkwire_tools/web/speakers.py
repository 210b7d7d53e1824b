"""The routes that list, enrol, rename and remove speakers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, WebSocket
from pydantic import Field

from talkwire.client.stream_speech import ENOUGH_S
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import Floats
from talkwire.sourced_audio import SourcedAudio
from talkwire_tools.web import schemas
from talkwire_tools.web.bridge import Bridge, Options, TheBridge, first_of, promptly, while_connected
from talkwire_tools.web.recordings import AUDIO_BODY, AudioOptions, Voices, analyse
from talkwire_tools.web.refusals import accept
from talkwire_tools.web.uploads import Upload

router, sockets = APIRouter(), APIRouter()
_SPEAKER, _CLIPS = "/v1/speakers/{name:path}", "/v1/clips/{name:path}"
_PROGRESS_S = 0.2
Force = Annotated[bool, Field(description="Go on although the audio or the name seems to mix people up.")]


class EnrollOptions(AudioOptions):
    replace: bool = Field(False, description="Erase the speaker's earlier audio.")
    force: Force = False
    voice: int | None = Field(None, ge=1, description="Take only this voice of `/v1/diarize`.")
    voices: Voices = None
    source: str = Field("upload", description="What the list of clips says of this one.")


class RenameOptions(Options):
    to: str
    merge: bool = Field(False, description="`to` is enrolled too, and the two are one person.")
    force: Force = False


class ClipOptions(Options):
    id: int


class ListenOptions(Options):
    name: str
    stream: str
    seconds: float = Field(ENOUGH_S, gt=0, le=600)
    replace: bool = False
    force: bool = False


@router.get("/v1/speakers", response_model=list[schemas.Speaker])
async def speakers(bridge: TheBridge) -> Any:
    """List the enrolled speakers."""
    return await bridge.requests.speakers()


@router.post(_SPEAKER, response_model=schemas.Enrolled, openapi_extra=AUDIO_BODY)
async def enroll(
    request: Request, bridge: TheBridge, name: str, options: Annotated[EnrollOptions, Query()]
) -> Any:
    """Add a recording to a new or an enrolled speaker."""
    async with bridge.uploads.received(request) as upload:
        clip = SourcedAudio(await while_connected(request, _speech(bridge, upload, options)), options.source)
        return upload.with_warnings(await bridge.requests.enroll(name, clip, options.replace, options.force))


async def _speech(bridge: Bridge, upload: Upload, options: EnrollOptions) -> Floats:
    if options.voice is None:
        return await upload.work("clip", options.channel, options.rate, options.force)
    found = await analyse(bridge, upload, options, "diarize", threshold=None, voices=options.voices)
    if options.voice > len(found["voices"]):
        raise Refused("audio", f"there is no voice {options.voice}: the recording has {len(found['voices'])}")
    channel = found["voices"][options.voice - 1]["channel"] or options.channel
    return await upload.work("voice", channel, options.rate, options.voice, found["turns"])


@router.patch(_SPEAKER, status_code=204)
async def rename(bridge: TheBridge, name: str, options: Annotated[RenameOptions, Query()]) -> None:
    """Give a speaker another name."""
    async with _enrolled(bridge, name):
        if options.merge:
            await bridge.requests.merge(name, options.to, options.force)
        else:
            await bridge.requests.rename(name, options.to)


@router.delete(_SPEAKER, status_code=204)
async def remove(bridge: TheBridge, name: str, _: Annotated[Options, Query()]) -> None:
    """Erase a speaker: the name, the audio and their part of the model."""
    async with _enrolled(bridge, name):
        await bridge.requests.remove(name)


@router.get(_CLIPS, response_model=list[schemas.Clip])
async def clips(bridge: TheBridge, name: str) -> Any:
    """List a speaker's clips."""
    async with _enrolled(bridge, name):
        return await bridge.requests.clips(name)


@router.delete(_CLIPS, status_code=204)
async def remove_clip(bridge: TheBridge, name: str, options: Annotated[ClipOptions, Query()]) -> None:
    """Erase one clip. With their only clip, the speaker goes too."""
    async with _enrolled(bridge, name):
        await bridge.requests.remove_clip(name, options.id)


@asynccontextmanager
async def _enrolled(bridge: Bridge, name: str) -> AsyncIterator[None]:
    """Tells a speaker who is not there from the store's other refusals."""
    try:
        yield
    except Refused as error:
        if error.code == "speakers" and all(
            each["name"] != name for each in await bridge.requests.speakers()
        ):
            raise Refused("not_found", str(error)) from None
        raise


@sockets.websocket("/v1/enroll")
async def enroll_stream(
    socket: WebSocket, bridge: TheBridge, options: Annotated[ListenOptions, Query()]
) -> None:
    """A peer that leaves while the bridge is listening enrols nobody."""
    await accept(socket)
    latest: dict[str, Any] = {}

    def progress(speech_s: float, wanted_s: float) -> None:
        latest.update(type="progress", speech_s=speech_s, wanted_s=wanted_s)

    async def tell_progress() -> None:
        while True:
            await asyncio.sleep(_PROGRESS_S)
            if latest:
                await socket.send_json(latest)

    enrolment = bridge.requests.enroll_stream(**options.model_dump(), progress=progress)
    try:
        report = await while_connected(socket, first_of(enrolment, tell_progress()))
    except Refused:
        raise
    except TalkwireError as error:
        await promptly(bridge.requests.status())  # if the daemon is there, the fault was in the audio
        raise Refused("audio", str(error)) from None
    await socket.send_json({"type": "enrolled", **report})
    await socket.close()
