"""A Wyoming speech-to-text proxy: audio goes on to the recogniser, and its transcript comes back named."""

import asyncio
from contextlib import suppress

from wyoming.error import Error
from wyoming.event import async_write_event

from talkwire.client.asynchronous import AsyncClient
from talkwire.errors import Refused
from talkwire_tools.bridges.wyoming.peer import Peer
from talkwire_tools.bridges.wyoming.session import Options, Session
from talkwire_tools.terminal import note

_LINGER_S = 20


async def attend(
    options: Options, daemon: AsyncClient, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        await Session(options, daemon, Peer(reader, writer, "client", "the client")).run()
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
