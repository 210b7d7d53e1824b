"""Carries one stream to the daemon and its events back, without ever making the bridge's peer wait."""

import asyncio
import random
from collections.abc import Callable

from talkwire.client.asynchronous import AsyncClient, AsyncSender
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import Event
from talkwire.utterance import Utterance

_MOST_WAITING_BYTES = 1 << 22
_LAST_EVENTS_S = 3
_RETRIES, _BACKOFF_S = 3, (0.2, 0.3)
"""Calls that begin together make a daemon late for a moment. The audio that waits fits in a live window."""


class Relay:
    """`tell` gets each event, or at last the error that has ended the stream. It opens at the first audio.

    With `or_nameless`, a stream whose `name` is taken goes without one.
    """

    def __init__(
        self,
        daemon: AsyncClient,
        name: str,
        tell: Callable[[Event | TalkwireError], None],
        live: bool,
        or_nameless: bool = False,
    ) -> None:
        self._tell, self._rate, self._or_nameless = tell, 0, or_nameless
        self._waiting, self._ended = bytearray(), False
        self._news, self._utterance = asyncio.Event(), Utterance()
        self._task = asyncio.create_task(self._run(daemon, name, live))

    def send(self, pcm: bytes, rate: int) -> None:
        """Takes 16-bit little-endian mono samples."""
        if self._ended:
            return
        if self._rate not in (0, rate):
            self._give_up(f"the sample rate changed from {self._rate} to {rate} Hz")
        elif len(self._waiting) > _MOST_WAITING_BYTES:
            self._give_up("the daemon does not keep up with the audio")
        else:
            self._rate = rate
            self._waiting += pcm
            self._news.set()

    def close(self) -> None:
        """No more audio will come."""
        self._ended = True
        self._news.set()

    async def end(self) -> None:
        """Close, and wait for the last events."""
        self.close()
        await asyncio.wait([self._task], timeout=_LAST_EVENTS_S)
        if not self._task.done():
            self._give_up(f"the daemon gave no verdict within {_LAST_EVENTS_S} s")
        elif not self._task.cancelled():
            self._task.result()

    def _give_up(self, cause: object) -> None:
        self._ended = True
        self._task.cancel()
        for event in self._utterance.close():
            self._tell(event)
        self._tell(TalkwireError(cause))

    async def _run(self, daemon: AsyncClient, name: str, live: bool) -> None:
        await self._news.wait()
        if not self._rate:
            return
        try:
            async with await self._open(daemon, name, live) as stream, asyncio.TaskGroup() as group:
                group.create_task(self._send_audio(stream))
                async for event in stream:
                    self._utterance.see(event)
                    self._tell(event)
        except* TalkwireError as errors:
            self._give_up(errors.exceptions[0])

    async def _open(self, daemon: AsyncClient, name: str | None, live: bool) -> AsyncSender:
        retries = _RETRIES
        while True:
            try:
                return await daemon.open(name, self._rate, live=live)
            except Refused as error:
                if error.code == "name_taken" and self._or_nameless:
                    name = None
                elif error.code == "capacity" and retries:
                    retries -= 1
                    await asyncio.sleep(random.uniform(*_BACKOFF_S))
                else:
                    raise

    async def _send_audio(self, stream: AsyncSender) -> None:
        while self._waiting or not self._ended:
            if pcm := bytes(self._waiting):
                self._waiting.clear()
                await stream.send(pcm)
            else:
                self._news.clear()
                await self._news.wait()
        await stream.end()
