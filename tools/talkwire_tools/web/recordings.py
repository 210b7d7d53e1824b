"""The routes that identify and diarise an uploaded recording."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import Field

from talkwire.sourced_audio import SourcedAudio
from talkwire_tools.web import schemas
from talkwire_tools.web.bridge import Bridge, Options, TheBridge, while_connected
from talkwire_tools.web.uploads import Upload

router = APIRouter()
AUDIO_BODY = {
    "requestBody": {
        "description": "An audio file in any common format. Its stated type does not matter.",
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
Voices = Annotated[int | None, Field(ge=1, le=100, description="How many people talk, if you know.")]


class AudioOptions(Options):
    channel: int | None = Field(None, ge=1, description="Use only this channel, from 1.")
    rate: int | None = Field(
        None, description="A body with no header is 16-bit little-endian mono at this rate."
    )


class IdentifyOptions(AudioOptions):
    threshold: float | None = Field(None, ge=0, le=1, description="Name a speaker from this confidence.")


class DiarizeOptions(IdentifyOptions):
    voices: Voices = None


@router.post("/v1/identify", response_model=schemas.Identified, openapi_extra=AUDIO_BODY)
async def identify(request: Request, bridge: TheBridge, options: Annotated[IdentifyOptions, Query()]) -> Any:
    """Say who is talking in a recording, as `talkwire identify --json` does."""
    async with bridge.uploads.received(request) as upload:
        work = analyse(bridge, upload, options, "identify", threshold=options.threshold)
        return upload.with_warnings({"file": "-", **await while_connected(request, work)})


@router.post("/v1/diarize", response_model=schemas.Diarized, openapi_extra=AUDIO_BODY)
async def diarize(request: Request, bridge: TheBridge, options: Annotated[DiarizeOptions, Query()]) -> Any:
    """Say who spoke when in a recording. Nobody need be enrolled."""
    async with bridge.uploads.received(request) as upload:
        work = analyse(bridge, upload, options, "diarize", threshold=options.threshold, voices=options.voices)
        return upload.with_warnings(await while_connected(request, work))


async def analyse(
    bridge: Bridge, upload: Upload, audio: AudioOptions, kind: str, **options: Any
) -> dict[str, Any]:
    """A private daemon's store is at hand, so the audio need not travel. Any other keeps its voiceprints."""
    if bridge.store:
        return await upload.work("analyse", audio.channel, audio.rate, bridge.store, kind, options)
    by_party = kind == "diarize" and options["voices"] != 1
    clips = [
        SourcedAudio(each) for each in await upload.work("for_daemon", audio.channel, audio.rate, by_party)
    ]
    if kind == "identify":
        return await bridge.requests.identify(clips[0], **options)
    return await bridge.requests.diarize(clips, **options)
