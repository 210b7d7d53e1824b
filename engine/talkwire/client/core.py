"""All that a client does, as futures. The blocking and the asyncio client differ only in how they wait."""

import re
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

import msgspec
import numpy as np

from talkwire import protocol as p
from talkwire.client.connection import Connection
from talkwire.client.handle import Call
from talkwire.client.listening import Listening
from talkwire.client.sending import Sending
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import Floats
from talkwire.keys import load_key, tcp_host

Request = TypeVar("Request", bound=p.Request)
_CLIP_SAMPLES = 1 << 16
_MOST_PACKETS_A_MESSAGE = 25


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


class Core:
    def __init__(self, url: str, key: str | Path | None, reconnect_s: float) -> None:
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
        if not 1 <= group <= _MOST_PACKETS_A_MESSAGE:
            raise TalkwireError(f"a message holds from 1 to {_MOST_PACKETS_A_MESSAGE} packets, not {group}")
        fields.setdefault("encoding", "packets" if fields.get("coding") else "pcm16")
        return Sending(self.connection(name), _checked(p.Open, fields), group)

    def listen(self, name: str, wait: bool, **options: Unpack[ListenOptions]) -> Listening:
        return Listening(self.connection(name), _checked(p.Listen, {"name": name, "wait": wait, **options}))

    def call(self, kind: type[p.Request], **fields: Any) -> Future[Any]:
        request = _checked(kind, fields)
        return Call(self.connection(), lambda handle: [msgspec.structs.replace(request, id=handle)]).outcome

    def enroll(self, name: str, clips: Iterable[Floats], replace: bool, force: bool) -> Future[Any]:
        request = _checked(p.Enroll, {"name": name, "replace": replace, "force": force})
        arrays = [np.asarray(clip) for clip in clips]
        if not all(clip.ndim == 1 and clip.dtype.kind == "f" for clip in arrays):
            raise ValueError(f"expected a list of clips, each of mono floats at {p.ENROL_RATE} Hz")
        if sum(map(len, arrays)) > p.MAX_ENROL_S * p.ENROL_RATE or len(arrays) > p.MAX_CLIPS:
            raise Refused("too_large", f"an enrolment may have {p.MAX_ENROL_S} s in {p.MAX_CLIPS} clips")

        def messages(handle: int) -> Iterator[p.Message]:
            for index, clip in enumerate(arrays):
                for offset in range(0, len(clip) or 1, _CLIP_SAMPLES):
                    yield p.Clip(handle, index, clip[offset : offset + _CLIP_SAMPLES].astype("<f4").tobytes())
            yield msgspec.structs.replace(request, id=handle)

        return Call(self.connection(), lambda handle: list(messages(handle))).outcome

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
