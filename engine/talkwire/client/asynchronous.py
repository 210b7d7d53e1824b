"""The client for asyncio. Each method means what it does in `talkwire.Client`, and may be cancelled."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, Unpack

from talkwire import protocol as p
from talkwire.client.clips import Clip
from talkwire.client.core import RECONNECT_S, Core, ListenOptions, OpenOptions
from talkwire.client.receiving import Item, Receiving
from talkwire.client.sending import Frames
from talkwire.client.stream_speech import ENOUGH_S, PATIENCE_S, Progress, StreamSpeech
from talkwire.client.views import SenderView, View
from talkwire.frames import Event


class AsyncListener(View):
    async def __aiter__(self) -> AsyncIterator[Event]:
        async for item in self.items():
            if isinstance(item, dict):
                yield item

    async def items(self) -> AsyncIterator[Item]:
        while (item := await self.get()) is not None:
            yield item

    async def get(self, timeout_s: float | None = None) -> Item | None:
        """The next item, or None after the end. Raises TimeoutError if none comes within `timeout_s`."""
        if not self._handle.items:
            ready = self._handle.ready()
            if ready.done():  # even with no time to wait
                ready.result()
            else:
                await asyncio.wait_for(asyncio.wrap_future(ready), timeout_s)
        return self._handle.pop()

    async def close(self) -> None:
        self._handle.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncSender(AsyncListener, SenderView):
    async def send(self, frames: Frames, position: int | None = None) -> None:
        """Send `frames`, from `position` if that is given, as `Sender.send` describes."""
        room = self._handle.write(frames, position)
        if room.done():  # to wrap it would take longer than to send a live block
            room.result()
            await asyncio.sleep(0)
        else:
            await asyncio.wrap_future(room)

    async def end(self) -> None:
        self._handle.end()


class AsyncClient:
    """`Client` for asyncio, with the same `url`, `key` and `reconnect_s`. Use it in `async with`."""

    def __init__(
        self, url: str | None = None, key: str | Path | None = None, reconnect_s: float = RECONNECT_S
    ) -> None:
        self._core = Core(url, key, reconnect_s)

    async def open(
        self, name: str | None = None, rate: int = 16_000, **options: Unpack[OpenOptions]
    ) -> AsyncSender:
        """Begin a stream called `name` at `rate` Hz, with the `options` that `Client.open` describes."""
        return AsyncSender(await _accepted(self._core.open(name, rate, **options)))

    async def listen(self, name: str, wait: bool = False, **options: Unpack[ListenOptions]) -> AsyncListener:
        """Follow the stream `name`, which with `wait` need not have begun. `options` as in `Client`."""
        return AsyncListener(await _accepted(self._core.listen(name, wait, **options)))

    async def status(self) -> dict[str, Any]:
        return await asyncio.wrap_future(self._core.call(p.Status))

    async def speakers(self) -> list[dict[str, Any]]:
        return await asyncio.wrap_future(self._core.call(p.Speakers))

    async def enroll(
        self,
        name: str,
        clips: Clip | Iterable[Clip],
        replace: bool = False,
        force: bool = False,
        *,
        rate: int = p.ENROL_RATE,
    ) -> dict[str, Any]:
        """Add `clips`, paths or arrays at `rate` Hz, to `name`. `replace` and `force` as in `Client`."""
        return await self._upload(p.Enroll, clips, rate, name=name, replace=replace, force=force)

    async def identify(
        self, audio: Clip, threshold: float | None = None, *, rate: int = p.ENROL_RATE
    ) -> dict[str, Any]:
        """The verdict on `audio`, a path or an array at `rate` Hz. `threshold` as in `Client`."""
        return await self._upload(p.Identify, [audio], rate, threshold=threshold)

    async def diarize(
        self,
        audio: Clip | Iterable[Clip],
        voices: int | None = None,
        threshold: float | None = None,
        *,
        rate: int = p.ENROL_RATE,
    ) -> dict[str, Any]:
        """Who spoke when in `audio`. `voices`, `threshold` and `rate` as in `Client`."""
        return await self._upload(p.Diarize, audio, rate, voices=voices, threshold=threshold)

    async def _upload(
        self, kind: type[p.ClipsRequest], clips: Clip | Iterable[Clip], rate: int, **fields: Any
    ) -> dict[str, Any]:
        outcome = await asyncio.to_thread(self._core.upload, kind, clips, rate, **fields)
        return await asyncio.wrap_future(outcome)

    async def enroll_stream(
        self,
        name: str,
        stream: str,
        seconds: float = ENOUGH_S,
        replace: bool = False,
        force: bool = False,
        progress: Progress | None = None,
        *,
        wait: bool = False,
    ) -> dict[str, Any]:
        """Add `seconds` of the next speech in `stream` to `name`. Cancelled while it listens, it adds none.

        `replace`, `force`, `progress` and `wait` are as in `Client`.
        """
        speech = StreamSpeech(stream, seconds, progress)
        await self.speakers()
        with await self.listen(stream, wait, receive="pcm16") as listener, suppress(TimeoutError):
            speech.begin()
            while speech.wants_more:
                speech.take(await listener.get(PATIENCE_S), listener.live)
        return await self.enroll(name, await asyncio.to_thread(speech.clip), replace, force)

    async def remove(self, name: str) -> None:
        """Delete the speaker called `name`, and their audio."""
        await asyncio.wrap_future(self._core.call(p.Remove, name=name))

    async def rename(self, name: str, to: str) -> None:
        """Give the speaker called `name` the name `to`."""
        await asyncio.wrap_future(self._core.call(p.Rename, name=name, to=to))

    async def clips(self, name: str) -> list[dict[str, Any]]:
        """The `id`, `date`, `source`, `audio_s`, `speech_s` and `fit` of each clip of the speaker `name`."""
        return await asyncio.wrap_future(self._core.call(p.Clips, name=name))

    async def remove_clip(self, name: str, id: int) -> None:
        """Erase the clip `id` of the speaker `name`. With their only clip, the speaker goes too."""
        await asyncio.wrap_future(self._core.call(p.RemoveClip, name=name, clip=id))

    async def merge(self, name: str, into: str, force: bool = False) -> None:
        """Give the clips of `name` to `into`, and erase the name. With `force`, even if the voices differ."""
        await asyncio.wrap_future(self._core.call(p.Merge, name=name, into=into, force=force))

    async def threshold(self) -> dict[str, Any]:
        """The store's `threshold`, the profile's `default`, and the one that was `saved`, or None."""
        return await asyncio.wrap_future(self._core.call(p.Threshold))

    async def set_threshold(self, threshold: float | None) -> None:
        """Save the confidence `threshold` from which speakers are named. None brings back the default."""
        await asyncio.wrap_future(self._core.call(p.SetThreshold, threshold=threshold))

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
