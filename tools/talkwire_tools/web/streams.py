"""Streams over WebSocket: PCM in, and the daemon's events out."""

import asyncio
from collections.abc import AsyncIterable
from typing import Annotated, Literal

import msgspec
import numpy as np
from fastapi import APIRouter, Query, WebSocket

from talkwire import protocol as p
from talkwire.client.asynchronous import AsyncSender
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import Event
from talkwire.server.session import only_the_named
from talkwire_tools.web.access import Right
from talkwire_tools.web.bridge import Options, TheBridge, promptly, while_connected
from talkwire_tools.web.refusals import accept

router = APIRouter()


class StreamOptions(Options):
    rate: int
    encoding: Literal["pcm16", "float32"] = "pcm16"
    name: str | None = None
    live: bool = False
    start: int = 0


class ListenOptions(Options):
    name: str
    wait: bool = False


class _End(msgspec.Struct, tag="end", forbid_unknown_fields=True):
    pass


class _Skip(msgspec.Struct, tag="skip", forbid_unknown_fields=True):
    position: p.Position


_decode = msgspec.json.Decoder(_End | _Skip).decode


@router.websocket("/v1/stream")
async def stream(socket: WebSocket, bridge: TheBridge, options: Annotated[StreamOptions, Query()]) -> None:
    async with await promptly(bridge.daemon.open(**options.model_dump())) as sender:
        await accept(socket)
        feeding = asyncio.create_task(_feed(socket, sender, options.encoding))
        try:
            await send_events(socket, sender)
            if feeding.done() and (fault := feeding.result()):
                raise fault
        finally:
            feeding.cancel()
    await socket.close()


@router.websocket("/v1/listen")
async def listen(socket: WebSocket, bridge: TheBridge, options: Annotated[ListenOptions, Query()]) -> None:
    async with await promptly(bridge.daemon.listen(options.name, options.wait)) as listener:
        await accept(socket)
        await while_connected(socket, send_events(socket, listener))
    await socket.close()


@router.websocket("/v1/calls")
async def calls(socket: WebSocket, bridge: TheBridge) -> None:
    with bridge.calls.subscription() as events:
        await accept(socket)
        await while_connected(socket, send_events(socket, events))


async def send_events(socket: WebSocket, events: AsyncIterable[Event]) -> None:
    may_list = socket.state.right == Right.ALL
    async for event in events:
        await socket.send_text(msgspec.json.encode(event if may_list else only_the_named(event)).decode())


async def _feed(socket: WebSocket, sender: AsyncSender, encoding: p.Encoding) -> Refused | None:
    """Until the peer leaves, or makes the mistake that is returned. Either closes the stream.

    While a stream that is not live has no room, nothing is read, and so TCP holds back the peer.
    """
    sample_bytes, rest = p.ITEMS_PER_FRAME[encoding], b""
    try:
        while (message := await socket.receive())["type"] == "websocket.receive":
            if (data := message.get("bytes")) is not None:
                data = rest + data
                whole = len(data) - len(data) % sample_bytes
                data, rest = data[:whole], data[whole:]
                await sender.send(data if encoding == "pcm16" else np.frombuffer(data, "<f4"))
            elif isinstance(request := _decode(message["text"]), _Skip):
                rest = b""
                await sender.send(b"", request.position)
            else:
                await sender.end()
    except msgspec.DecodeError as error:
        return Refused("malformed", f"audio goes in binary messages, and text is `end` or `skip`: {error}")
    except TalkwireError as error:
        return Refused("malformed", str(error))
    finally:
        await sender.close()
    return None
