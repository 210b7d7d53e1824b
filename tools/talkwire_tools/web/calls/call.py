"""One call, whichever platform sends it: a stream for each track, and events that carry the call's id."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Self

from fastapi import WebSocket

from talkwire import protocol as p
from talkwire.client.asynchronous import AsyncClient
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import Event
from talkwire_tools.bridges.relay import Relay
from talkwire_tools.bridges.track import TICK_S, Track

Publish = Callable[[Event], None]


class Call:
    """Publishes events from `start` to `end`. A fault in the daemon ends the naming, but not the call."""

    def __init__(
        self, daemon: AsyncClient, publish: Publish, call_id: str, tracks: Iterable[str], rate: int
    ) -> None:
        names = {track: f"{call_id}/{track}" for track in tracks}
        if not call_id or max(map(len, names.values())) > p.MAX_NAME_CHARACTERS:
            raise Refused(
                "name", f"a call's id and track have from 1 to {p.MAX_NAME_CHARACTERS - 1} characters"
            )
        self._publish, self._id = publish, call_id
        self._tracks = {
            track: Track(Relay(daemon, name, self._teller(track), live=True, or_nameless=True), rate)
            for track, name in names.items()
        }

    def hear(self, track: str, pcm: bytes, at_s: float | None = None) -> None:
        """Takes 16-bit mono samples, which begin at `at_s` if the platform says when."""
        if not (heard := self._tracks.get(track)):
            raise Refused("malformed", f"the call has no track called {track!r}")
        if len(pcm) % 2:
            raise Refused("malformed", "expected whole 16-bit samples; check the format")
        heard.hear(pcm, at_s)

    def tell(self, type: str, track: str | None = None, **fields: object) -> None:
        time_s = round(max(each.time_s for each in self._tracks.values()), 6)
        self._publish({"call": self._id, "track": track, "type": type, "time": time_s, **fields})

    def _teller(self, track: str) -> Callable[[Event | TalkwireError], None]:
        def tell(event: Event | TalkwireError) -> None:
            if isinstance(event, TalkwireError):
                self.tell("error", track, message=f"naming has stopped: {event}")
            elif event["type"] != "end":
                self.tell(track=track, **event)

        return tell

    async def _fill_silences(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            for track in self._tracks.values():
                track.tick()

    async def __aenter__(self) -> Self:
        self.tell("start", tracks=list(self._tracks))
        self._filling = asyncio.create_task(self._fill_silences())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._filling.cancel()
        await asyncio.gather(*(track.relay.end() for track in self._tracks.values()))
        if isinstance(error, TalkwireError):
            self.tell("error", message=str(error))
        self.tell("end")


async def messages(socket: WebSocket) -> AsyncIterator[str | bytes]:
    """Up to the hang-up."""
    while (message := await socket.receive())["type"] == "websocket.receive":
        yield message["text"] if message.get("bytes") is None else message["bytes"]


async def greeting(incoming: AsyncIterator[str | bytes], timeout_s: float) -> str | bytes:
    """The next message, which is due at once."""
    try:
        return await asyncio.wait_for(anext(incoming), timeout_s)
    except (TimeoutError, StopAsyncIteration):
        raise Refused("timeout", "the call did not start") from None
