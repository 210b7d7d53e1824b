"""Live identification in a program's own process."""

import logging

from talkwire.errors import TalkwireError
from talkwire.frames import Event, end_event
from talkwire_nodes import front_end
from talkwire_nodes.audio.samples import Chunk, Converter
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.backlog import Backlog
from talkwire_nodes.speaker.identify import check_threshold, model_of
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.tracker import Tracker
from talkwire_nodes.speaker.tracker.warm_up import warm_up

_log = logging.getLogger(__name__)


class Identifier:
    """Follows who is talking in one stream of audio, and gives the events that the daemon would.

    It is ready when it has been made, so the first chunk waits for no compiler. Use it from one thread.

    Args:
        speakers: A store, which may be empty, or a fixed model from `Store.model()`. A change to a store
            applies from the first chunk after it is complete.
        rate: The audio's sample rate in Hz.
        channels: The number of channels that bytes interleave. Arrays show their own.
        threshold: The confidence from which a speaker is named, from 0 to 1. By default the store's.

    Raises:
        TalkwireError: If the store cannot be read, or an argument is not as described.
    """

    def __init__(
        self, speakers: Store | Model, rate: int = RATE, *, channels: int = 1, threshold: float | None = None
    ) -> None:
        check_threshold(threshold)
        self._converter, self._channels = Converter(rate, channels), channels
        self._store = speakers if isinstance(speakers, Store) else None
        self._revision = self._store and self._store.revision()
        model = model_of(speakers)
        if self._store and not self._revision:
            _log.warning("naming nobody, as there is no speaker store %s", self._store.path)
        self._tracker, self._backlog = Tracker(model, threshold), Backlog(model)
        warm_up(model)
        self.flush()  # an empty stream, which compiles the front end's kernels

    def process(self, chunk: Chunk) -> list[Event]:
        """The events that this audio completes. They do not depend on where the audio is cut into chunks.

        Args:
            chunk: 16-bit little-endian PCM as bytes, cut anywhere; or an array of integers or floats, of
                shape [n] or [n, channels].

        Raises:
            TalkwireError: If the chunk is not audio, or the store has changed and cannot be used.
        """
        self._follow_store()
        events = []
        for samples in front_end.pieces(self._converter.process(chunk)):
            if self._backlog.add(samples, self._tracker.frames_to_step(0)):
                events += self._catch_up(last=False)
        return events

    def flush(self) -> list[Event]:
        """End the stream, and give its last events. The next chunk begins a new stream, at a time of 0."""
        self._follow_store()
        self._backlog.add(self._converter.flush(), 0)
        events = self._catch_up(last=True)
        events.append(end_event(self._converter.received, self._converter.rate))
        self._converter = Converter(self._converter.rate, self._channels)
        self._backlog.reset()
        self._tracker.reset()
        return events

    def _catch_up(self, last: bool) -> list[Event]:
        return self._tracker.step(self._backlog.rows(last), last).data

    def _follow_store(self) -> None:
        if self._store and (revision := self._store.revision()) != self._revision:
            if not revision:
                raise TalkwireError(f"the speaker store {self._store.path} has gone")
            model = self._store.model()
            if model.profile != self._tracker.model.profile:
                raise TalkwireError(
                    f"{self._store.path} now holds the {model.profile} profile; make a new Identifier"
                )
            self._catch_up(last=False)  # brings no event, but belongs to the turn that is cut
            self._tracker.use(model)
            self._revision = revision
