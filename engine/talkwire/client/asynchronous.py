"""The client for asyncio. Each method means what it does in `talkwire.Client`, and may be cancelled."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any, Self, Unpack

from talkwire import protocol as p
from talkwire.client.core import Core, ListenOptions, OpenOptions
from talkwire.client.handle import Item, Receiving
from talkwire.client.sending import Frames
from talkwire.client.views import SenderView, View
from talkwire.frames import Event, Floats


class AsyncListener(View):
    async def __aiter__(self) -> AsyncIterator[Event]:
        async for item in self.items():
            if isinstance(item, dict):
                yield item

    async def items(self) -> AsyncIterator[Item]:
        while (item := await self.get()) is not None:
            yield item

    async def get(self) -> Item | None:
        if not self._handle.items:
            await asyncio.wrap_future(self._handle.ready())
        return self._handle.pop()


class AsyncSender(AsyncListener, SenderView):
    async def send(self, frames: Frames, position: int | None = None) -> None:
        await asyncio.wrap_future(self._handle.write(frames, position))

    async def end(self) -> None:
        self._handle.end()


class AsyncClient:
    """Use it in `async with`."""

    def __init__(
        self, url: str = p.DEFAULT_URL, key: str | Path | None = None, reconnect_s: float = 60
    ) -> None:
        self._core = Core(url, key, reconnect_s)

    async def open(
        self, name: str | None = None, rate: int = 16_000, **options: Unpack[OpenOptions]
    ) -> AsyncSender:
        return AsyncSender(await _accepted(self._core.open(name, rate, **options)))

    async def listen(self, name: str, wait: bool = False, **options: Unpack[ListenOptions]) -> AsyncListener:
        return AsyncListener(await _accepted(self._core.listen(name, wait, **options)))

    async def status(self) -> dict[str, Any]:
        return await asyncio.wrap_future(self._core.call(p.Status))

    async def speakers(self) -> list[dict[str, Any]]:
        return await asyncio.wrap_future(self._core.call(p.Speakers))

    async def enroll(
        self, name: str, clips: Iterable[Floats], replace: bool = False, force: bool = False
    ) -> dict[str, Any]:
        return await asyncio.wrap_future(self._core.enroll(name, clips, replace, force))

    async def remove(self, name: str) -> None:
        await asyncio.wrap_future(self._core.call(p.Remove, name=name))

    async def rename(self, name: str, to: str) -> None:
        await asyncio.wrap_future(self._core.call(p.Rename, name=name, to=to))

    async def close(self) -> None:
        await asyncio.to_thread(self._core.close)

    async def __aenter__(self) -> Self:
        await asyncio.wrap_future(self._core.connection().welcomed)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _accepted(handle: Receiving) -> Receiving:
    try:
        await asyncio.wrap_future(handle.when(lambda: handle.accepted))
    except asyncio.CancelledError:
        handle.close()
        raise
    return handle
