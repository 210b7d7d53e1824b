"""The node that names speakers."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import EVENTS, FEATURES, Batch, Format, Stream
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.speaker.ledger import STEP_FRAMES
from talkwire_nodes.speaker.model import RATE, Model, Profile, model_class
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.tracker import Tracker

_log = logging.getLogger(__name__)
_POLL_S = 0.2


class ScorerNode(node.BatchNode):
    """Reports where speech starts and ends, and who is talking. Follows changes to the speaker store."""

    class Settings(node.Settings, frozen=True):
        speakers: str | None = None
        """The speaker store. Unless set, the one in the user's data folder."""
        profile: Profile = "standard"
        """The profile of the features, which must be the store's. The command line fills it in."""
        threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
        """The confidence from which a speaker is named. Unless set, the profile's own."""

    inputs = {"features": FEATURES.at(RATE)}
    outputs = {"events": EVENTS.at(RATE)}

    @classmethod
    def formats(cls, settings: Any, source: Format) -> Mapping[str, Format]:
        if source.detail.get("profile") != settings.profile:
            raise TalkwireError(
                f"the {settings.profile} profile cannot score these features; feed the scorer from an mfcc "
                f'node whose only key is profile = "{settings.profile}"'
            )
        return cls.outputs

    def __init__(self, settings: Any, emit: Callable[[str, Batch], None]) -> None:
        super().__init__(settings, emit)
        self._store = Store(settings.speakers)
        self._columns = model_class(settings.profile).features()(np.empty((0, 2), np.float32)).shape[1]
        revision = self._store.revision()
        self._latest = self._load()
        self._tracker = Tracker(self._latest, settings.threshold)
        self._closed = threading.Event()
        threading.Thread(target=self._follow, args=(revision,), name="speakers", daemon=True).start()

    def start(self, stream: Stream) -> None:
        self._tracker.reset(stream.id, stream.start)

    def process(self, port: str, batch: Batch) -> None:
        if batch.data.shape[1:] != (self._columns,):
            raise TalkwireError(f"expected feature rows of {self._columns} values, found {batch.data.shape}")
        if (latest := self._latest) is not self._tracker.model:
            self._tracker.use(latest)
        self.emit("events", self._tracker.step(batch))

    def flush(self, stream: int) -> None:
        self.emit("events", self._tracker.finish(stream))

    def close(self) -> None:
        self._closed.set()

    def _load(self) -> Model:
        """The store's model, with its kernels compiled."""
        model = self._store.model()
        if model.profile != self.settings.profile:
            if model.names:
                raise TalkwireError(
                    f"{self._store.path} holds the {model.profile} profile, but the graph runs "
                    f"{self.settings.profile}; start it with the store's profile"
                )
            model = self._nobody()
        rows = np.zeros((STEP_FRAMES, self._columns), np.float32)
        rows[:, 0] = SPEECH
        Tracker(model).step(Batch.one(0, 0, rows), last=True)
        return model

    def _nobody(self) -> Model:
        return model_class(self.settings.profile).train({}, lambda done, total: None)

    def _follow(self, revision: object) -> None:
        """Loads each new model here, so that no stream waits for it."""
        complaint = None
        while not self._closed.wait(_POLL_S):
            if (found := self._store.revision()) == revision:
                continue
            revision = found
            try:
                self._latest, complaint = self._load(), None
            except (TalkwireError, OSError) as error:
                # The old model could name someone who has asked to be removed.
                self._latest = self._nobody()
                if complaint != (complaint := str(error)):
                    _log.warning("naming nobody until the speakers can be read: %s", error)
