"""All that a client does, as futures. The blocking and the asyncio client differ only in how they wait."""

import re
import threading
import zlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

import msgspec

from talkwire import protocol as p
from talkwire.client.clips import Clip, load_clips
from talkwire.client.connection import Connection
from talkwire.client.handle import Handle
from talkwire.client.listening import Listening
from talkwire.client.sending import Sending
from talkwire.errors import Refused, TalkwireError
from talkwire.protocol.keys import load_key, tcp_host
from talkwire.sourced_audio import short_source

Request = TypeVar("Request", bound=p.Request)
RECONNECT_S = 60.0
"""Long enough for a daemon to be started again."""
_CLIP_SAMPLES = 1 << 16
"""Of a clip, in one message: a quarter of the most that a message may hold."""


class ListenOptions(TypedDict, total=False):
    receive: p.Receive | None
    """Also get the audio: `pcm16`, `packets`, or `as_sent`."""
    bitrate: float | None
    """In kbit/s, if the daemon has to code the audio."""


class OpenOptions(ListenOptions, total=False):
    live: bool
    """The source cannot wait: audio that is held up becomes a gap. Otherwise `send` waits."""
    start: int
    """The position of the first sample."""
    encoding: p.Encoding
    """On the wire. Unless set, `packets` if there is a `coding`, or else `pcm16`."""
    coding: Mapping[str, Any]
    """To send packets: `encoder.coding.format.detail`."""
    packets_per_message: int
    """From 1 to 25. Each packet more adds 10 ms of delay, and shares the headers of a message."""


class _Call(Handle):
    """A request that has one answer. Its messages are given the handle's id."""

    patience_s = p.EXPIRY_S

    def __init__(self, connection: Connection, messages: Sequence[p.Request]) -> None:
        super().__init__(next(connection.ids), connection.lock, connection.handles)
        self.connection = connection
        self._messages = [msgspec.structs.replace(message, id=self.id) for message in messages]
        self.outcome: Future[Any] = Future()
        self.outcome.set_running_or_notify_cancel()
        connection.add(self)

    def connected(self) -> None:
        for message in self._messages:
            self.connection.post(message)

    def disconnected(self) -> None:
        self.fail(TalkwireError(f"the daemon at {self.connection.url} went away before it answered"))

    def on_message(self, message: p.FromDaemon) -> None:
        if isinstance(message, p.Reply):
            self.outcome.set_result(message.result)
            self.finish()

    def fail(self, error: TalkwireError) -> None:
        self.outcome.set_exception(error)
        super().fail(error)


class Core:
    def __init__(self, url: str | None, key: str | Path | None, reconnect_s: float) -> None:
        url = url or p.DEFAULT_URL
        ports = re.fullmatch(r"(.*):(\d{1,5})-(\d{1,5})", url)
        self._urls = [f"{ports[1]}:{n}" for n in range(int(ports[2]), int(ports[3]) + 1)] if ports else [url]
        for address in self._urls[-1:] or [url]:
            tcp_host(address)
        self._key, self._reconnect_s = load_key(key), reconnect_s
        self._connections: dict[str, Connection] = {}
        self._lock = threading.Lock()
        self._closed = False

    def connection(self, name: str | None = None) -> Connection:
        """Given a range of ports, a stream's name picks one, and by that a proxy picks a daemon."""
        url = self._urls[zlib.crc32((name or "").encode(errors="replace")) % len(self._urls)]
        with self._lock:
            if self._closed:
                raise TalkwireError("the client is closed")
            known = self._connections.get(url)
            if known is None or (known.welcomed.done() and known.welcomed.exception()):
                self._connections[url] = Connection(url, self._key, self._reconnect_s)
            return self._connections[url]

    def open(self, name: str | None, rate: int, **options: Unpack[OpenOptions]) -> Sending:
        fields: dict[str, Any] = {"name": name, "rate": rate, **options}
        group = fields.pop("packets_per_message", 1)
        if not 1 <= group <= p.MAX_PACKETS_PER_MESSAGE:
            raise TalkwireError(f"a message holds from 1 to {p.MAX_PACKETS_PER_MESSAGE} packets, not {group}")
        fields.setdefault("encoding", "packets" if fields.get("coding") else "pcm16")
        return Sending(self.connection(name), _checked(p.Open, fields), group)

    def listen(self, name: str, wait: bool, **options: Unpack[ListenOptions]) -> Listening:
        return Listening(self.connection(name), _checked(p.Listen, {"name": name, "wait": wait, **options}))

    def call(self, kind: type[p.Request], **fields: Any) -> Future[Any]:
        request = _checked(kind, fields)
        return _Call(self.connection(), [request]).outcome

    def upload(
        self, kind: type[p.ClipsRequest], clips: Clip | Iterable[Clip], rate: int, **fields: Any
    ) -> Future[Any]:
        """Unlike the others, this takes time: it reads and converts the clips before it returns."""
        request = _checked(kind, fields)
        uploads = [
            p.Clip(
                0,
                index,
                clip.samples[offset : offset + _CLIP_SAMPLES].astype("<f4").tobytes(),
                short_source(clip.source),
                clip.timestamp,
            )
            for index, clip in enumerate(load_clips(clips, rate))
            for offset in range(0, len(clip.samples) or 1, _CLIP_SAMPLES)
        ]
        return _Call(self.connection(), [*uploads, request]).outcome

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for connection in self._connections.values():
            connection.close()


def _checked(kind: type[Request], fields: dict[str, Any]) -> Request:
    """Here, so that a bad argument is the caller's error and not the connection's."""
    try:
        request = msgspec.convert({"id": 0, **fields}, kind)
        size = len(p.encode(request))
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise Refused("malformed", str(error).replace("$.", "")) from None
    if size > p.MAX_MESSAGE_BYTES:
        raise Refused("name", f"a name has from 1 to {p.MAX_NAME_CHARACTERS} characters")
    return request
