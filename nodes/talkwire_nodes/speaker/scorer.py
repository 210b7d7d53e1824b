"""The node that names speakers."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from msgspec import Meta

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import EVENTS, FEATURES, Batch, Event, Format, Stream
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.identify import nobody
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.profiles import Profile, model_class
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.store.removals import being_removed
from talkwire_nodes.speaker.tracker import Tracker
from talkwire_nodes.speaker.tracker.warm_up import feature_columns, warm_up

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
        """The confidence from which a speaker is named. Unless set, the store's."""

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

    @classmethod
    def check(cls, settings: Any, context: node.Context) -> None:
        """Only a daemon refuses, as it would make a second store at a mistyped path. Others warn."""
        path = Store(settings.speakers).path
        if context.serves_clients and settings.speakers is not None and not path.exists():
            mend = "enrol somebody in it, or make it an empty file for clients to enrol in"
            raise TalkwireError(f"there is no speaker store {path}; check the path, or {mend}")

    def __init__(self, settings: Any, emit: Callable[[str, Batch], None]) -> None:
        super().__init__(settings, emit)
        self._store = Store(settings.speakers)
        self._columns = feature_columns(model_class(settings.profile))
        self._revision = self._store.revision()
        """Of the store, as `_latest` has it."""
        self._warning: str | None = None
        self._latest = self._load()
        self._leaving = frozenset[str]()
        """Who is being removed, or has been and may still be in `_latest`."""
        self._withheld = frozenset[str]()
        """Those of them that the tracker knows."""
        self._tracker = Tracker(self._latest, settings.threshold)
        self._closed = threading.Event()
        for watch in (self._follow_store, self._follow_removals):
            threading.Thread(target=watch, name="speakers", daemon=True).start()

    def start(self, stream: Stream) -> None:
        self._tracker.reset(stream.id, stream.start)

    def process(self, port: str, batch: Batch) -> None:
        if batch.data.shape[1:] != (self._columns,):
            raise TalkwireError(f"expected feature rows of {self._columns} values, found {batch.data.shape}")
        self._catch_up()
        self._report(self._tracker.step(batch))

    def flush(self, stream: int) -> None:
        self._catch_up()
        self._report(self._tracker.finish(stream))
        self._tracker.reset(stream)

    def gap(self, stream: Stream) -> None:
        self._catch_up()
        self._report(self._tracker.finish(stream.id))
        self._tracker.resume(stream.id, stream.start)

    def status(self) -> dict[str, float | bool]:
        fixed = self.settings.threshold is not None
        threshold = self.settings.threshold if fixed else self._latest.threshold
        return {"threshold": float(threshold), "threshold_is_fixed": fixed}

    def close(self) -> None:
        self._closed.set()

    def _catch_up(self) -> None:
        """Turns in progress are cut at a change, so that no verdict from before it stands."""
        leaving, latest = self._leaving, self._latest  # in this order, as the model changes first
        withheld = leaving and leaving.intersection(latest.names)
        if latest is not self._tracker.model or withheld != self._withheld:
            self._tracker.use(latest)
            self._withheld = withheld

    def _report(self, events: Batch) -> None:
        if self._withheld:
            events = events._replace(data=[_without(self._withheld, event) for event in events.data])
        self.emit("events", events)

    def _load(self) -> Model:
        """The store's model, with its kernels compiled."""
        model = self._store.model()
        if model.profile != self.settings.profile:
            if model.names:
                raise TalkwireError(
                    f"{self._store.path} holds the {model.profile} profile, but the graph runs "
                    f"{self.settings.profile}; start it with the store's profile"
                )
            model = nobody(self.settings.profile)
        if model.names:
            self._warning = None
        else:
            cause = "nobody is enrolled in" if self._store.path.exists() else "there is no speaker store"
            self._warn(f"naming nobody, as {cause} {self._store.path}")
        warm_up(model)
        return model

    def _warn(self, warning: str) -> None:
        if warning != self._warning:
            self._warning = warning
            _log.warning("%s", warning)

    def _follow_store(self) -> None:
        """Loads each new model here, so that no stream waits for it."""
        while not self._closed.wait(_POLL_S):
            if (revision := self._store.revision()) == self._revision:
                continue
            try:
                self._latest = self._load()
            except (TalkwireError, OSError) as error:
                # The old model could name someone who has asked to be removed.
                self._latest = nobody(self.settings.profile)
                self._warn(f"naming nobody until the speakers can be read: {error}")
            self._revision = revision

    def _follow_removals(self) -> None:
        """Apart from the loading, which waits for as long as a removal trains and compacts the store."""
        while not self._closed.wait(_POLL_S):
            if names := being_removed(self._store.path, self._latest.names):
                self._leaving |= names
            elif self._leaving and self._revision == self._store.revision():
                self._leaving = frozenset()


def _without(names: frozenset[str], event: Event) -> Event:
    if event["type"] != "speaker":
        return event
    event = event | {"scores": {name: score for name, score in event["scores"].items() if name not in names}}
    return event | {"speaker": None, "best": None, "confidence": 0.0} if event["best"] in names else event
