"""Carries out requests about speakers in a process of low priority, so that training delays no stream."""

import os
import sys
import weakref
from multiprocessing.connection import Connection
from typing import Any

import msgspec
import numpy as np

from talkwire import protocol as p
from talkwire.errors import TalkwireError
from talkwire.runtime.child_process import ChildProcess, open_lifeline
from talkwire.server.speaker_requests import UploadedClip
from talkwire.sourced_audio import SourcedAudio
from talkwire.text import printable


class StoreProcess:
    """A `SpeakerService`. The process starts at the first request, and ends when this is discarded."""

    def __init__(self, store: str | None) -> None:
        self._arguments = [] if store is None else [store]
        self._child: ChildProcess | None = None

    def __call__(self, request: p.StoreRequest, clips: list[UploadedClip]) -> Any:
        if self._child is None or self._child.process.poll() is not None:
            self._child = ChildProcess(__name__, *self._arguments)
            weakref.finalize(self, _end, self._child)
        lifeline = self._child.lifeline
        try:
            lifeline.send((request, [(clip.source, clip.timestamp) for clip in clips]))
            for clip in clips:
                lifeline.send_bytes(clip.samples)  # pickling them would hold up the daemon's other threads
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


def _carry_out(path: str | None, request: p.StoreRequest, clips: list[SourcedAudio]) -> Any:
    from talkwire_nodes.speaker.store import Store
    from talkwire_tools import analysis

    store = Store(path)
    match request:
        case p.Speakers():
            return store.speakers()
        case p.Enroll(_, name, replace, force):
            return store.enroll({name: clips}, replace=replace, force=force)[0]
        case p.Identify(_, threshold):
            return analysis.identified(analysis.of_clips(clips), store.model(), threshold)
        case p.Diarize(_, voices, threshold):
            return analysis.diarized(analysis.of_clips(clips), store.model(), threshold, voices)
        case p.Remove(_, name):
            store.remove(name)
        case p.Rename(_, name, to):
            store.rename(name, to)
        case p.Clips(_, name):
            return store.clips(name)
        case p.RemoveClip(_, name, clip):
            store.remove_clip(name, clip)
        case p.Merge(_, name, into, force):
            store.merge(name, into, force)
        case p.Threshold():
            return store.threshold()
        case p.SetThreshold(_, threshold):
            store.set_threshold(threshold)
    return None


def _serve(lifeline: Connection, path: str | None) -> None:
    while True:
        request, origins = lifeline.recv()
        clips = [SourcedAudio(np.frombuffer(lifeline.recv_bytes(), "<f4"), *origin) for origin in origins]
        try:
            outcome = msgspec.to_builtins(_carry_out(path, request, clips))
        except (TalkwireError, OSError) as error:
            outcome = TalkwireError(printable(error))
        del clips  # nobody's audio waits in memory for the next request
        lifeline.send(outcome)


if __name__ == "__main__":
    lifeline = open_lifeline()
    os.nice(19)
    try:
        _serve(lifeline, sys.argv[1] if len(sys.argv) > 1 else None)
    except (EOFError, OSError):  # the lifeline has closed
        os._exit(0)
