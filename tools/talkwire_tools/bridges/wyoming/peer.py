"""Wyoming messages from a peer that may send anything."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

import numpy as np
from wyoming.audio import AudioChunk
from wyoming.event import Event as Message
from wyoming.event import async_read_event, async_write_event

from talkwire.errors import Refused

MAX_MESSAGE_BYTES = 1 << 22


class Peer:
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


def mono(chunk: AudioChunk) -> tuple[bytes, int]:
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
