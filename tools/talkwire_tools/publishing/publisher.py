"""What the `mqtt` and `webhook` nodes share: the choice of events, and their fields."""

from collections.abc import Callable
from typing import Any, Literal

from talkwire import node
from talkwire.frames import EVENTS, Batch, Event, Stream
from talkwire_tools.publishing.outbox import Outbox

_PRIVATE = ("scores", "best")
"""They tell who is enrolled, and whom a stranger resembles."""


class PublisherSettings(node.Settings, frozen=True, kw_only=True):
    events: tuple[str, ...] = ("speaker",)
    """The types of event to publish."""
    verdicts: Literal["final", "provisional", "all"] = "final"
    """Which `speaker` events to publish. A provisional one comes while its speaker is still talking."""
    streams: tuple[str, ...] | None = None
    """The names of the streams to publish. Unless set, all."""
    scores: bool = False
    """Include `scores` and `best`, which show who is enrolled."""


class Publisher(node.BatchNode):
    inputs = {"events": EVENTS}

    def __init__(self, settings: Any, emit: Callable[[str, Batch], None], receiver: str) -> None:
        super().__init__(settings, emit)
        self.outbox = Outbox(receiver, self.deliver)
        self._names: dict[int, str] = {}

    def deliver(self, event: Event, patience_s: float) -> None:
        """Called on the outbox's thread. Raises TalkwireError if the receiver did not take the event."""
        raise NotImplementedError

    def see(self, stream: str, event: Event) -> None:
        """Called with every event of the chosen streams, and must not wait."""
        settings = self.settings
        if event["type"] not in settings.events:
            return
        if event["type"] == "speaker" and settings.verdicts == ("provisional" if event["final"] else "final"):
            return
        fields = {key: value for key, value in event.items() if settings.scores or key not in _PRIVATE}
        self.outbox.put(fields | {"stream": stream})

    def start(self, stream: Stream) -> None:
        if self.settings.streams is None or stream.name in self.settings.streams:
            self._names[stream.id] = stream.name

    def process(self, port: str, batch: Batch) -> None:
        if len(batch.data):
            for stream, block in batch.blocks():
                for event in block.data if stream in self._names else ():
                    self.see(self._names[stream], event)

    def flush(self, stream: int) -> None:
        self._names.pop(stream, None)

    def close(self) -> None:
        self.outbox.close()
