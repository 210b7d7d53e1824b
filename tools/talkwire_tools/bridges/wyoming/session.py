"""One connection through the proxy."""

import asyncio
from typing import Any, NamedTuple

from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event as Message

from talkwire.client.asynchronous import AsyncClient
from talkwire.errors import Refused
from talkwire_tools.bridges.wyoming.command import Command
from talkwire_tools.bridges.wyoming.entity import SpeakerEntity
from talkwire_tools.bridges.wyoming.peer import Peer, mono
from talkwire_tools.terminal import note
from talkwire_tools.transcripts import TextForm

_CONNECT_S = 5
_IDLE_S = 300
_CHUNK_BYTES = 1 << 13
_NAME_SUFFIX = " with Talkwire"


class Options(NamedTuple):
    upstream: str
    address: tuple[str, int]
    """Of `upstream`."""
    form: TextForm
    drop_strangers: bool
    main_voice: bool
    timeout_s: float
    entity: SpeakerEntity | None


class Session:
    """One client's connection, and the one to the recogniser that goes with it."""

    def __init__(self, options: Options, daemon: AsyncClient, client: Peer) -> None:
        self._options, self._daemon, self._client = options, daemon, client
        self._command: Command | None = None
        self._owed = False
        """The client has asked for something, and waits for the recogniser's answer."""

    async def run(self) -> None:
        name, timeout_s = f"the recogniser at {self._options.upstream}", self._options.timeout_s
        try:
            connecting = asyncio.open_connection(*self._options.address)
            streams = await asyncio.wait_for(connecting, min(_CONNECT_S, timeout_s))
        except (OSError, UnicodeError) as error:
            raise Refused("upstream", f"{name} cannot be reached; is it running?") from error
        self._upstream = Peer(*streams, "upstream", name)
        sides = [asyncio.create_task(side()) for side in (self._requests, self._answers)]
        try:
            async with asyncio.timeout(_IDLE_S) as self._deadline:
                await next(asyncio.as_completed(sides))
        except TimeoutError:
            if self._owed:
                raise self._upstream.fault(f"gave no answer within {timeout_s:g} s; see --timeout") from None
        finally:
            for side in sides:
                side.cancel()
            self._upstream.close()
            await asyncio.gather(*sides, return_exceptions=True)
            if self._command:
                await self._command.relay.end()

    def _expect(self, answer: bool) -> None:
        self._owed = answer
        if not self._deadline.expired():
            wait_s = self._options.timeout_s if answer else _IDLE_S
            self._deadline.reschedule(asyncio.get_running_loop().time() + wait_s)

    async def _requests(self) -> None:
        begun = False  # some clients send no audio-start, and some recognisers answer before the audio-stop
        while message := await self._client.read():
            onward: Message | bytes = self._client.last
            if message.type == "select-program":
                onward = Message(
                    message.type, {"name": str(message.data.get("name")).removesuffix(_NAME_SUFFIX)}
                )
            if AudioStart.is_type(message.type) or (AudioChunk.is_type(message.type) and not begun):
                if self._command:  # its transcript could otherwise get the next speaker's name
                    raise self._client.fault("began a command before the last one was answered")
                self._command, begun = Command(self._daemon, self._options.main_voice), True
                if self._options.entity:
                    self._options.entity.expire()
            if self._command and AudioChunk.is_type(message.type):
                with self._client.checked():
                    self._command.send(*mono(AudioChunk.from_event(message)))
            elif self._command and AudioStop.is_type(message.type):
                self._command.relay.close()
            begun = begun and not AudioStop.is_type(message.type)
            asks = message.type == "describe" or (AudioStop.is_type(message.type) and bool(self._command))
            if self._command and self._options.main_voice and message.type.startswith("audio-"):
                if AudioStop.is_type(message.type):
                    await self._send_main_voice(self._command)
                else:
                    self._expect(self._owed)
                    continue
            owed = self._owed or asks
            self._expect(True)  # a recogniser that stops reading has failed too
            await self._upstream.write(onward)
            self._expect(owed and self._owed)

    async def _send_main_voice(self, command: Command) -> None:
        pcm, rate = await command.main_voice(), command.rate
        self._expect(True)
        await self._upstream.write(AudioStart(rate, 2, 1).event())
        for at in range(0, len(pcm), _CHUNK_BYTES):
            await self._upstream.write(AudioChunk(rate, 2, 1, pcm[at : at + _CHUNK_BYTES]).event())

    async def _answers(self) -> None:
        while message := await self._upstream.read():
            with self._upstream.checked():
                if Error.is_type(message.type):
                    raise self._upstream.fault(f"failed: {message.data.get('text')}")
                if message.type.startswith("transcript-"):  # words whose speaker is not known yet
                    continue
                if message.type in ("info", "transcript"):
                    self._expect(False)
                    if message.type == "info":
                        message = Message(message.type, self._info(message.data))
                    else:
                        message = Message(message.type, await self._named(message.data))
            await self._client.write(message)
        if self._owed or self._command:
            raise self._upstream.fault("closed the connection without an answer")

    async def _named(self, transcript: dict[str, Any]) -> dict[str, Any]:
        speaker, confidence = None, 0.0
        if command := self._command:
            await command.relay.end()
            self._command = None
            if not command.fault:
                speaker, confidence = command.speaker()
            elif self._options.drop_strangers:
                raise Refused("daemon", f"a command is dropped, as its speaker is not known: {command.fault}")
            else:
                note(f"a command goes unnamed: {command.fault}")
        context = (transcript.get("context") or {}) | {"speaker": speaker, "speaker_confidence": confidence}
        text = self._options.form.fill(transcript["text"], speaker)
        if self._options.entity:
            await self._options.entity.show(speaker, confidence)
        dropped = self._options.drop_strangers and speaker is None
        return transcript | {"text": "" if dropped else text, "context": context}

    def _info(self, info: dict[str, Any]) -> dict[str, Any]:
        """Only the recognisers, under names that tell them from the originals in Home Assistant's lists."""
        changes = {"supports_transcript_streaming": False}
        if self._options.main_voice:  # the recogniser hears nothing until the client has ended the command
            changes["requires_external_vad"] = True
        programs = info.get("asr") or ()
        return {"asr": [program | changes | {"name": program["name"] + _NAME_SUFFIX} for program in programs]}
