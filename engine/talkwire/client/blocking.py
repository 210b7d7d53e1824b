"""The client for ordinary code. Any thread may use it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, Unpack

from talkwire import protocol as p
from talkwire.client.core import Core, ListenOptions, OpenOptions
from talkwire.client.handle import Item
from talkwire.client.sending import Frames
from talkwire.client.views import SenderView, View
from talkwire.frames import Event, Floats


class _Receiver(View):
    def __iter__(self) -> Iterator[Event]:
        """The stream's events, up to and including `end`."""
        return (item for item in self.items() if isinstance(item, dict))

    def items(self) -> Iterator[Item]:
        """Its events and, if audio was asked for, a `Format` and then `Block`s."""
        while (item := self.get()) is not None:
            yield item

    def get(self, timeout_s: float | None = None) -> Item | None:
        """The next item, or None after the end. Raises TimeoutError if none comes in time."""
        ready = self._handle.ready()
        try:
            ready.result(timeout_s)
        finally:
            ready.cancel()
        return self._handle.pop()


class Listener(_Receiver):
    """Somebody else's stream."""


class Sender(_Receiver, SenderView):
    def send(self, frames: Frames, position: int | None = None) -> None:
        """Waits while the daemon is behind, unless the stream is live. A later `position` makes a gap."""
        self._handle.write(frames, position).result()

    def end(self) -> None:
        """There is no more audio. Read on for the last events."""
        self._handle.end()


class Client:
    """A connection to a daemon. If it breaks, streams go on after a `gap`, or fail after `reconnect_s`."""

    def __init__(
        self, url: str = p.DEFAULT_URL, key: str | Path | None = None, reconnect_s: float = 60
    ) -> None:
        self._core = Core(url, key, reconnect_s)
        self._core.connection().welcomed.result()

    def open(self, name: str | None = None, rate: int = 16_000, **options: Unpack[OpenOptions]) -> Sender:
        """Begin a stream. Others can listen to it only if it has a name."""
        handle = self._core.open(name, rate, **options)
        handle.when(lambda: handle.accepted).result()
        return Sender(handle)

    def listen(self, name: str, wait: bool = False, **options: Unpack[ListenOptions]) -> Listener:
        """Follow a stream from where it stands. With `wait`, it need not have begun."""
        handle = self._core.listen(name, wait, **options)
        handle.when(lambda: handle.accepted).result()
        return Listener(handle)

    def status(self) -> dict[str, Any]:
        return self._core.call(p.Status).result()

    def speakers(self) -> list[dict[str, Any]]:
        return self._core.call(p.Speakers).result()

    def enroll(
        self, name: str, clips: Iterable[Floats], replace: bool = False, force: bool = False
    ) -> dict[str, Any]:
        """Add clips at 16 kHz to a new or enrolled speaker."""
        return self._core.enroll(name, clips, replace, force).result()

    def remove(self, name: str) -> None:
        self._core.call(p.Remove, name=name).result()

    def rename(self, name: str, to: str) -> None:
        self._core.call(p.Rename, name=name, to=to).result()

    def close(self) -> None:
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
