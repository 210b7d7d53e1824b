"""Clients' requests about speakers. They are slow, so they take turns on a thread of their own."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from talkwire import protocol as p
from talkwire.errors import Refused
from talkwire.server.session import Session


@dataclass
class UploadedClip:
    source: str | None
    timestamp: float | None
    samples: bytearray = field(default_factory=bytearray)
    """As float32."""


SpeakerService = Callable[[p.StoreRequest, list[UploadedClip]], Any]
"""Takes a request and the clips that came before it. Returns the result, or raises TalkwireError."""
_MAX_BYTES = 4 * p.ENROL_RATE * p.MAX_ENROL_S
_MAX_WAITING = 8
"""Each may hold 77 MB of audio."""


class _Upload:
    def __init__(self, handle: int) -> None:
        self.id, self.size = handle, 0
        self.clips: dict[int, UploadedClip] = {}
        self.refused = False


class _Job(NamedTuple):
    session: Session
    id: int
    work: Future[Any]


class SpeakerRequests:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.service: SpeakerService | None = None
        self._wake = wake
        self._uploads: dict[Session, _Upload] = {}
        self._running: list[_Job] = []
        self._thread = ThreadPoolExecutor(1, "talkwire-speakers")

    def take(self, session: Session, message: p.Clip | p.StoreRequest) -> None:
        session.require("speakers")
        if self.service is None:
            raise Refused("speakers", "this daemon's graph has no scorer, and so no speakers")
        if isinstance(message, p.Clip):
            self._add_clip(session, message)
            return
        upload = self._uploads.pop(session, None) if isinstance(message, p.ClipsRequest) else None
        if upload and upload.refused and upload.id == message.id:
            return
        self._check_room()
        clips = upload.clips if upload and upload.id == message.id else {}
        work = self._thread.submit(self.service, message, [clips[index] for index in sorted(clips)])
        self._running.append(_Job(session, message.id, work))
        work.add_done_callback(lambda _: self._wake())

    def answer(self) -> None:
        while self._running and self._running[0].work.done():
            session, handle, work = self._running.pop(0)
            if error := work.exception():
                session.refuse(handle, Refused("speakers", str(error)))
            else:
                session.send(p.Reply(handle, work.result()))

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def forget(self, session: Session) -> None:
        self._uploads.pop(session, None)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self.service = None  # its process ends once no request holds it

    def _check_room(self) -> None:
        if len(self._running) + sum(not upload.refused for upload in self._uploads.values()) >= _MAX_WAITING:
            raise Refused("capacity", f"{_MAX_WAITING} requests about speakers are waiting; try again soon")

    def _add_clip(self, session: Session, clip: p.Clip) -> None:
        """After one refusal the rest of that enrolment is ignored, so that no part of it is enrolled."""
        upload = self._uploads.get(session)
        try:
            if upload is None or upload.id != clip.id:
                self.forget(session)
                upload = _Upload(clip.id)
                self._check_room()
            if upload.refused:
                return
            upload.size += len(clip.samples)
            if upload.size > _MAX_BYTES:
                raise Refused("too_large", f"an enrolment may have {p.MAX_ENROL_S} s of audio")
            if len(clip.samples) % 4:
                raise Refused("malformed", "expected bytes that hold whole float32 samples")
            upload.clips.setdefault(
                clip.index, UploadedClip(clip.source, clip.timestamp)
            ).samples += clip.samples
        except Refused:
            assert upload
            upload.refused = True
            upload.clips.clear()
            raise
        finally:
            if upload:
                self._uploads[session] = upload
