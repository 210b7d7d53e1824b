"""A Wyoming speech-to-text proxy: audio goes on to the recogniser, and its transcript comes back named."""

import asyncio
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import compress
from typing import Any, cast

import numpy as np
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event as Message
from wyoming.event import async_read_event, async_write_event

from talkwire.client.asynchronous import AsyncClient
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import Event
from talkwire_nodes.speaker.foreground import PIECE_S, foreground_power, is_foreground
from talkwire_tools.bridges.relay import Relay
from talkwire_tools.bridges.server import host_and_port
from talkwire_tools.terminal import note

MAX_MESSAGE_BYTES = 1 << 22
_CONNECT_S = 5
_IDLE_S = 300
_LINGER_S = 20
_NAME_SUFFIX = " with Talkwire"
_FIELD = re.compile(r"\{(text|speaker)\}")
_NO_BRACKETS = str.maketrans("[]", "()")


class Proxy:
    """`form` is a named speaker's transcript, with `{text}` and `{speaker}` filled in."""

    def __init__(self, upstream: str, form: str, drop_strangers: bool, timeout_s: float) -> None:
        if "{text}" not in form or re.search(r"[{}]", _FIELD.sub("", form)):
            raise TalkwireError("--text needs {text}, and may have {speaker}; it takes no other field")
        self.address = host_and_port(upstream, "--upstream")
        self.upstream, self.form = upstream, form
        self.drop_strangers, self.timeout_s = drop_strangers, timeout_s

    async def session(
        self, daemon: AsyncClient, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            await _Session(self, daemon, _Peer(reader, writer, "client", "the client")).run()
        except Refused as error:
            note(error)
            # Home Assistant waits on past an error, until the connection ends. It reads only when it has
            # sent all its audio, and a close before that would reset the connection and lose the message.
            with suppress(OSError):
                async with asyncio.timeout(_LINGER_S):
                    await async_write_event(Error(str(error), error.code).event(), writer)
                    writer.write_eof()
                    while await reader.read(1 << 16):
                        pass

    def transcript(self, text: str, speaker: str | None) -> str:
        if "{speaker}" in self.form:  # so that only we can write a name in brackets
            text = text.translate(_NO_BRACKETS)
        if speaker is None or not text.strip():
            return "" if self.drop_strangers else text
        if self.form == "{text}":
            return text
        fields = {"text": text.strip(), "speaker": speaker}
        return _FIELD.sub(lambda field: fields[field[1]], self.form)


def main_speaker(turns: list[Event]) -> tuple[str | None, float]:
    """Who is named for most of a command's speech, if anybody, and with what mean confidence."""
    by_name: defaultdict[str | None, list[Event]] = defaultdict(list)
    for turn in turns:
        by_name[turn["speaker"]].append(turn)
    for name, theirs in by_name.items():
        if name is not None and 2 * sum(_seconds(theirs)) > sum(_seconds(turns)):
            return name, float(np.average([turn["confidence"] for turn in theirs], weights=_seconds(theirs)))
    return None, 0.0


def _seconds(turns: list[Event]) -> list[float]:
    return [turn["end"] - turn["start"] for turn in turns]


class _Peer:
    """One side of the proxy. Whatever goes wrong with it is raised as Refused, under its `code`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, code: str, name: str):
        self._reader, self._writer, self._code, self._name = reader, writer, code, name
        self.close = writer.close
        self.last = b""
        """The last message as it came. Passing that on costs a fraction of encoding it again."""

    def fault(self, what: str) -> Refused:
        return Refused(self._code, f"{self._name} {what}")

    async def readline(self) -> bytes:
        self.last = await self._reader.readline()
        return self.last

    async def readexactly(self, size: int) -> bytes:
        """The library would hold as many bytes as a header claims."""
        if size > MAX_MESSAGE_BYTES:
            raise self.fault(f"sent a message of {size} bytes; the limit is {MAX_MESSAGE_BYTES}")
        part = await self._reader.readexactly(size)
        self.last += part
        return part

    async def read(self) -> Message | None:
        """The next message, or None at the end."""
        with self.checked(), suppress(OSError, EOFError):
            message = await async_read_event(cast(asyncio.StreamReader, self))
            if message and not (isinstance(message.type, str) and isinstance(message.data, dict)):
                raise TypeError("expected a type and an object of data")
            return message
        return None

    async def write(self, message: Message | bytes) -> None:
        """A lost connection shows in `read`, after any last message that says why."""
        with self.checked(), suppress(OSError):
            if isinstance(message, Message):
                await async_write_event(message, self._writer)
            else:
                self._writer.write(message)
                await self._writer.drain()

    @contextmanager
    def checked(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise self.fault(f"does not speak Wyoming ({error!r})") from error


class _Command:
    """One spoken command, as the daemon hears it."""

    def __init__(self, daemon: AsyncClient) -> None:
        self.relay = Relay(daemon, f"wyoming-{secrets.token_hex(6)}", self._hear, live=False)
        self.turns: list[Event] = []
        self.fault: TalkwireError | None = None
        self._heard_s = 0.0
        self._energies: defaultdict[int, float] = defaultdict(float)
        """Of each piece of `PIECE_S`, by its number."""

    def send(self, pcm: bytes, rate: int) -> None:
        self.relay.send(pcm, rate)
        if rate > 0 and pcm:
            samples, size = np.frombuffer(pcm, "<i2"), 1 + rate // 50  # about 20 ms
            for part in np.split(samples, range(size, len(samples), size)):
                self._energies[int(self._heard_s / PIECE_S)] += float(part.var()) * len(part)
                self._heard_s += len(part) / rate

    def foreground(self) -> list[Event]:
        """The turns, less those of much fainter talkers."""
        spans = (range(int(turn["start"] / PIECE_S), 1 + int(turn["end"] / PIECE_S)) for turn in self.turns)
        pieces = [[self._energies[number] for number in span] for span in spans]
        if not pieces:
            return []
        loudest = foreground_power(np.concatenate(pieces))
        # Not a turn's loudest piece, since a turn may begin with the end of another's word.
        levels = [np.percentile(own, 70) for own in pieces]
        return list(compress(self.turns, is_foreground(levels, loudest)))

    def _hear(self, event: Event | TalkwireError) -> None:
        if isinstance(event, TalkwireError):
            self.fault = event
        elif event["type"] == "speaker" and event["final"]:
            self.turns.append(event)


class _Session:
    """One client's connection, and the one to the recogniser that goes with it."""

    def __init__(self, proxy: Proxy, daemon: AsyncClient, client: _Peer) -> None:
        self._proxy, self._daemon, self._client = proxy, daemon, client
        self._command: _Command | None = None
        self._owed = False
        """The client has asked for something, and waits for the recogniser's answer."""

    async def run(self) -> None:
        name, timeout_s = f"the recogniser at {self._proxy.upstream}", self._proxy.timeout_s
        try:
            connecting = asyncio.open_connection(*self._proxy.address)
            streams = await asyncio.wait_for(connecting, min(_CONNECT_S, timeout_s))
        except (OSError, UnicodeError) as error:
            raise Refused("upstream", f"{name} cannot be reached; is it running?") from error
        self._upstream = _Peer(*streams, "upstream", name)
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
            wait_s = self._proxy.timeout_s if answer else _IDLE_S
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
                self._command, begun = _Command(self._daemon), True
            if self._command and AudioChunk.is_type(message.type):
                with self._client.checked():
                    self._command.send(*_mono(AudioChunk.from_event(message)))
            elif self._command and AudioStop.is_type(message.type):
                self._command.relay.close()
            begun = begun and not AudioStop.is_type(message.type)
            asks = message.type == "describe" or (AudioStop.is_type(message.type) and bool(self._command))
            owed = self._owed or asks
            self._expect(True)  # a recogniser that stops reading has failed too
            await self._upstream.write(onward)
            self._expect(owed and self._owed)

    async def _answers(self) -> None:
        while message := await self._upstream.read():
            with self._upstream.checked():
                if Error.is_type(message.type):
                    raise self._upstream.fault(f"failed: {message.data.get('text')}")
                if message.type.startswith("transcript-"):  # words whose speaker is not known yet
                    continue
                if message.type in ("info", "transcript"):
                    self._expect(False)
                    data = _info(message.data) if message.type == "info" else await self._named(message.data)
                    message = Message(message.type, data)
            await self._client.write(message)
        if self._owed or self._command:
            raise self._upstream.fault("closed the connection without an answer")

    async def _named(self, transcript: dict[str, Any]) -> dict[str, Any]:
        speaker, confidence = None, 0.0
        if command := self._command:
            await command.relay.end()
            self._command = None
            if not command.fault:
                speaker, confidence = main_speaker(command.foreground())
            elif self._proxy.drop_strangers:
                raise Refused("daemon", f"a command is dropped, as its speaker is not known: {command.fault}")
            else:
                note(f"a command goes unnamed: {command.fault}")
        context = (transcript.get("context") or {}) | {"speaker": speaker, "speaker_confidence": confidence}
        return transcript | {"text": self._proxy.transcript(transcript["text"], speaker), "context": context}


def _info(info: dict[str, Any]) -> dict[str, Any]:
    """Only the recognisers, under names that tell them from the originals in Home Assistant's lists."""
    return {
        "asr": [
            program | {"name": program["name"] + _NAME_SUFFIX, "supports_transcript_streaming": False}
            for program in info.get("asr") or ()
        ]
    }


def _mono(chunk: AudioChunk) -> tuple[bytes, int]:
    """16-bit mono samples, and their rate. The library's converter takes only stereo, and lets it clip."""
    if not (chunk.width in (1, 2, 3, 4) and 1 <= chunk.channels <= 64 and type(chunk.rate) is int):
        raise ValueError("expected a whole rate, a width of 1 to 4 bytes and 1 to 64 channels")
    if (chunk.width, chunk.channels, len(chunk.audio) % 2) == (2, 1, 0):
        return chunk.audio, chunk.rate
    octets = np.frombuffer(chunk.audio, np.uint8).reshape(-1, chunk.width)
    if chunk.width == 1:
        samples = (octets.astype("<i2") - 128) << 8
    else:
        samples = np.ascontiguousarray(octets[:, -2:]).view("<i2")
    return samples.reshape(-1, chunk.channels).mean(1).astype("<i2").tobytes(), chunk.rate
