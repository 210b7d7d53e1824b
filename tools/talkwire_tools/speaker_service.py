"""Carries out requests about speakers in a process of low priority, so that training delays no stream."""

import os
import sys
import weakref
from multiprocessing.connection import Connection
from typing import Any

import msgspec

from talkwire import protocol as p
from talkwire.errors import TalkwireError
from talkwire.runtime.child_process import ChildProcess, open_lifeline
from talkwire.text import printable


class StoreProcess:
    """A `SpeakerService`. The process starts at the first request, and ends when this is discarded."""

    def __init__(self, store: str | None) -> None:
        self._arguments = [] if store is None else [store]
        self._child: ChildProcess | None = None

    def __call__(self, request: p.StoreRequest, clips: list[bytearray]) -> Any:
        if self._child is None or self._child.process.poll() is not None:
            self._child = ChildProcess(__name__, *self._arguments)
            weakref.finalize(self, _end, self._child)
        lifeline = self._child.lifeline
        try:
            lifeline.send((request, len(clips)))
            for clip in clips:
                lifeline.send_bytes(clip)  # pickling them would hold up the daemon's other threads
            outcome = lifeline.recv()
        except (EOFError, OSError):
            raise TalkwireError(
                "the process that changes the speakers died; list them, and try again"
            ) from None
        if isinstance(outcome, TalkwireError):
            raise outcome
        return outcome


def _end(child: ChildProcess) -> None:
    child.quit()
    child.wait()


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


def _serve(lifeline: Connection, path: str | None) -> None:
    while True:
        request, count = lifeline.recv()
        clips = [lifeline.recv_bytes() for _ in range(count)]
        try:
            outcome = msgspec.to_builtins(_carry_out(path, request, clips))
        except (TalkwireError, OSError) as error:
            outcome = TalkwireError(printable(error))
        lifeline.send(outcome)


if __name__ == "__main__":
    lifeline = open_lifeline()
    os.nice(19)
    try:
        _serve(lifeline, sys.argv[1] if len(sys.argv) > 1 else None)
    except (EOFError, OSError):  # the lifeline has closed
        os._exit(0)
