"""Where the events of calls go: to standard output, and to whoever has subscribed."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager

from talkwire.errors import Refused
from talkwire.frames import Event
from talkwire_tools.terminal import result_json

_MOST_WAITING = 10_000


class Subscription:
    """Events that wait for one reader, who never holds up a call."""

    def __init__(self) -> None:
        self._waiting, self._overflowed = asyncio.Queue[Event](), False

    def put(self, event: Event) -> None:
        self._overflowed |= self._waiting.qsize() >= _MOST_WAITING
        if not self._overflowed:
            self._waiting.put_nowait(event)

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not (self._overflowed and self._waiting.empty()):
            yield await self._waiting.get()
        raise Refused("capacity", f"{_MOST_WAITING} events were unread, and later ones are lost")


class CallEvents:
    """`on_closed_output` is called once nobody reads standard output any longer."""

    def __init__(self, on_closed_output: Callable[[], None]) -> None:
        self._on_closed_output, self._subscriptions = on_closed_output, set[Subscription]()

    def publish(self, event: Event) -> None:
        for subscription in self._subscriptions:
            subscription.put(event)
        try:
            result_json(event)
        except BrokenPipeError:
            self._on_closed_output()

    @contextmanager
    def subscription(self) -> Iterator[Subscription]:
        self._subscriptions.add(subscription := Subscription())
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)
