"""Nodes that join a graph to a daemon, as one of its clients."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from msgspec import Meta

from talkwire import node
from talkwire.client.blocking import Client, Listener, Sender
from talkwire.client.receiving import Item
from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, PACKETS, Batch, Block, Event, Format, Stream
from talkwire.protocol import DEFAULT_URL, MAX_PACKETS_PER_MESSAGE, Bitrate

_LIVE_DELAY_S = 0.5
"""Live packets that have waited longer for the graph are dropped, as a conversation could not use them."""
_END_WAIT_S = 5.0
"""For the last events, from a daemon that is there."""
_RECONNECT_WAIT_S = 1.5
"""Enough for one more attempt to reach a daemon that is away."""
_POLL_S = 0.2
"""How soon a wait for the daemon notices that it is to stop."""


class _ClientSettings(node.Settings, frozen=True):
    name: str
    """The stream's name at the daemon."""
    connect: str = DEFAULT_URL
    """The daemon. A broken connection is tried again for as long as the graph runs."""
    key: str | None = None
    """A key file from `talkwire keygen`. Unless set, your own."""

    def client(self) -> Client:
        return Client(self.connect, self.key, reconnect_s=math.inf)


def open_like(client: Client, name: str | None, stream: Stream, **options: Any) -> Sender:
    """Open a stream at the daemon that carries one of a graph's."""
    form = stream.format
    # A file's samples go as they are, so that the daemon says just what a replay would.
    encoding = "packets" if form.kind == PACKETS.kind else "pcm16" if stream.live else "float32"
    options = {"live": stream.live, "start": stream.start, "encoding": encoding, **options}
    return client.open(name, form.rate, coding=form.detail, **options)


def items_until(listener: Listener, stopped: Callable[[], bool]) -> Iterator[Item]:
    """The stream's items, until it ends or `stopped` holds."""
    while not stopped():
        with contextlib.suppress(TimeoutError):
            if (item := listener.get(_POLL_S)) is None:
                return
            yield item


def events_to_end(sender: Sender, hurried: Callable[[], bool]) -> Iterator[Event]:
    """The stream's events. Once `hurried` holds, it raises TalkwireError rather than wait long for them."""
    deadline = math.inf

    def check_patience() -> bool:
        nonlocal deadline
        if time.monotonic() >= deadline:
            raise TalkwireError("the daemon did not confirm the end of the stream; some may be lost")
        if not hurried():
            deadline = math.inf
        elif deadline == math.inf:
            deadline = time.monotonic() + (_END_WAIT_S if sender.connected else _RECONNECT_WAIT_S)
        return False

    return (item for item in items_until(sender, check_patience) if isinstance(item, dict))


class SendNode(node.BatchNode):
    """Sends audio or packets to a daemon, where others can listen to them."""

    class Settings(_ClientSettings, frozen=True):
        packets_per_message: Annotated[int, Meta(ge=1, le=MAX_PACKETS_PER_MESSAGE)] = 1
        """Each packet more adds 10 ms of delay, and shares the headers of a message."""

    inputs = {"audio": AUDIO, "packets": PACKETS}
    needs_all_inputs = False

    def __init__(self, settings: Any, emit: Callable[[str, Batch], None]) -> None:
        super().__init__(settings, emit)
        self._client = settings.client()
        self._senders: dict[int, Sender] = {}

    def start(self, stream: Stream) -> None:
        group = self.settings.packets_per_message
        self._senders[stream.id] = open_like(
            self._client, self.settings.name, stream, packets_per_message=group
        )

    def process(self, port: str, batch: Batch) -> None:
        for stream, block in batch.blocks():
            sender = self._senders[stream]
            sender.send(block.data, block.position)
            if sender.take_recovery_request():
                self.ask_recovery(stream)
            _discard_waiting_events(sender)

    def gap(self, stream: Stream) -> None:
        pass  # the next block's position shows it

    def flush(self, stream: int) -> None:
        with self._senders.pop(stream) as sender:
            sender.end()
            # A slow listener may hold a file's last seconds back, for as long as the daemon allows.
            for _ in events_to_end(sender, lambda: sender.live or not sender.connected):
                pass

    def close(self) -> None:
        self._client.close()


def _discard_waiting_events(sender: Sender) -> None:
    with contextlib.suppress(TimeoutError):
        while sender.get(0) is not None:
            pass


class ListenNode(node.Source):
    """Gives the packets of a stream at a daemon, which codes them if they were sent as PCM."""

    class Settings(_ClientSettings, frozen=True):
        wait: bool = False
        """Wait for the stream to begin, and for another of that name whenever it ends."""
        bitrate: Bitrate | None = None
        """In kbit/s, if the daemon has to code the stream."""

    outputs = {"packets": PACKETS}

    def read(self) -> Iterator[Format | Block]:
        with self.settings.client() as client:
            yield from self._follow(client)
            while self.settings.wait and not self.stopping.is_set():
                yield from self._follow(client)

    def _follow(self, client: Client) -> Iterator[Format | Block]:
        name, wait, bitrate = self.settings.name, self.settings.wait, self.settings.bitrate
        with client.listen(name, wait, receive="packets", bitrate=bitrate) as listener:
            for item in items_until(listener, self.stopping.is_set):
                if not isinstance(item, dict):
                    self.max_delay_s = _LIVE_DELAY_S if listener.live else None
                    yield item
