"""Carries out requests about speakers in a process of low priority, so that training delays no stream.

The process reads requests from its standard input, and ends when that does.
"""

import os
import subprocess
import sys
import weakref
from typing import IO, Any

import msgspec

from talkwire import protocol as p
from talkwire.errors import TalkwireError
from talkwire.signals import ignore_stop_signals, stop_signals_blocked
from talkwire.text import printable


class StoreProcess:
    """A `SpeakerService`. The process starts at the first request."""

    def __init__(self, store: str | None) -> None:
        self._arguments = [] if store is None else [store]
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self, request: p.StoreRequest, clips: list[bytearray]) -> Any:
        if self._process is None or self._process.poll() is not None:
            command = [sys.executable, "-P", "-m", __name__, *self._arguments]
            with stop_signals_blocked():
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            weakref.finalize(self, self._process.communicate)
        assert self._process.stdin and self._process.stdout
        try:
            _write(self._process.stdin, p.encode((request, len(clips))))
            for clip in clips:
                _write(self._process.stdin, clip)
            failure, outcome = msgspec.msgpack.decode(_read(self._process.stdout))
        except (EOFError, BrokenPipeError):
            raise TalkwireError(
                "the process that changes the speakers died; list them, and try again"
            ) from None
        if failure:
            raise TalkwireError(failure)
        return outcome


def _write(pipe: IO[bytes], data: bytes | bytearray) -> None:
    pipe.write(len(data).to_bytes(4))
    pipe.write(data)
    pipe.flush()


def _read(pipe: IO[bytes]) -> bytes:
    header = pipe.read(4)
    data = pipe.read(int.from_bytes(header))
    if len(header) < 4 or len(data) < int.from_bytes(header):
        raise EOFError
    return data


def _carry_out(path: str | None, request: p.StoreRequest, clips: list[bytes]) -> Any:
    from talkwire_nodes.speaker.store import Store

    store = Store(path)
    match request:
        case p.Speakers():
            return store.speakers()
        case p.Enroll(_, name, replace, force):
            voice = [p.to_samples(clip, "float32") for clip in clips]
            return store.enroll({name: voice}, replace=replace, force=force)[0]
        case p.Remove(_, name):
            store.remove(name)
        case p.Rename(_, name, to):
            store.rename(name, to)
    return None


def _serve(path: str | None) -> None:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    while True:
        request, count = msgspec.msgpack.decode(_read(requests), type=tuple[p.StoreRequest, int])
        clips = [_read(requests) for _ in range(count)]
        try:
            reply = p.encode((None, _carry_out(path, request, clips)))
        except (TalkwireError, OSError) as error:
            reply = p.encode((printable(error), None))
        _write(replies, reply)


if __name__ == "__main__":
    ignore_stop_signals()
    os.nice(19)
    try:
        _serve(sys.argv[1] if len(sys.argv) > 1 else None)
    except (EOFError, BrokenPipeError):
        os._exit(0)
