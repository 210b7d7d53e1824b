"""The node that passes only chosen speakers' audio."""

import functools
import logging
import math
from collections import deque
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, EVENTS, Block, Event, Floats, Format, Stream
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.scorer import ScorerNode
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.store.enrol import normal_name

_log = logging.getLogger(__name__)


class _Decision(NamedTuple):
    """Whether audio passes, from the sample `first` on. A later decision overrides an earlier one."""

    first: int
    passes: bool


class GateNode(node.Node):
    """Silences all but the chosen speakers' turns. Audio waits for its verdict, so onsets pass."""

    class Settings(node.Settings, frozen=True):
        allow: list[str] | None = None
        """The speakers who pass. Unless set, everyone who is enrolled."""
        delay_s: Annotated[float, Meta(ge=0, le=60)] = 2.0
        """How long audio waits. With less, more of a turn's start is treated as the turn before it."""

    inputs = {"audio": AUDIO, "events": EVENTS.at(RATE)}
    outputs = {"audio": AUDIO}

    @classmethod
    def formats(cls, settings: Any, source: Format) -> Mapping[str, Format]:
        return {"audio": AUDIO.at(source.rate)}

    @classmethod
    def check(cls, settings: Any, context: node.Context) -> None:
        """A daemon only warns: clients can enrol the name, and a removal must not keep it from starting."""
        stores = [
            Store(found.speakers) for found in context.upstream if isinstance(found, ScorerNode.Settings)
        ]
        if not (stores and settings.allow):
            return
        enrolled = {entry["name"] for store in stores for entry in store.speakers()}
        for name in sorted(set(map(normal_name, settings.allow)) - enrolled):
            if not context.serves_clients:
                raise TalkwireError(
                    f"allow has '{name}', who is not enrolled in {stores[0].path}; "
                    "see `talkwire speakers list`"
                )
            _warn_once(name)

    def start(self) -> None:
        allow = self.settings.allow
        self._allow = None if allow is None else {normal_name(name) for name in allow}
        self._rate = self.stream.format.rate
        self._delay = round(self.settings.delay_s * self._rate)
        self._audio: deque[Block] = deque()
        self._decisions: deque[_Decision] = deque()
        self._settled = 0

    def process(self, port: str, block: Block) -> None:
        if port == "audio":
            if len(block.data):
                self._audio.append(block)
        else:
            for event in block.data:
                if event["type"] == "speaker":
                    self._decide(event)
                    self._check_enrolled(event)
            self._settled = max(self._settled, block.position * self._rate // RATE - self._delay)
        self._release(self._settled)

    def flush(self) -> None:
        self._release(math.inf)

    def gap(self, stream: Stream) -> None:
        """Audio and events carry their own positions, and the scorer has closed the turn."""
        self._release(stream.start)

    def _decide(self, event: Event) -> None:
        """A verdict reaches back by the delay at most. Unless it is final, it stands until the next."""
        first = max(round(event["start"] * self._rate), round(event["time"] * self._rate) - self._delay)
        speaker = event["speaker"]
        passes = speaker is not None and (self._allow is None or speaker in self._allow)
        self._decisions.append(_Decision(first, passes))
        if event["final"]:
            self._decisions.append(_Decision(max(first, round(event["end"] * self._rate)), False))

    def _check_enrolled(self, verdict: Event) -> None:
        """A speaker may be renamed or removed while the graph runs."""
        if self._allow and (scores := verdict.get("scores")):
            for name in self._allow:
                if name not in scores:
                    _warn_once(name)

    def _release(self, limit: float) -> None:
        while self._audio and self._audio[0].position < limit:
            position, samples = self._audio.popleft()
            count = int(min(len(samples), limit - position))
            if count < len(samples):
                self._audio.appendleft(Block(position + count, samples[count:]))
            self.emit("audio", Block(position, self._gated(position, samples[:count])))

    def _gated(self, position: int, samples: Floats) -> Floats:
        result = np.zeros_like(samples)
        for first, passes in self._decisions:
            if (begin := max(0, first - position)) < len(samples):
                result[begin:] = samples[begin:] if passes else 0
        while len(self._decisions) > 1 and self._decisions[1].first <= position + len(samples):
            self._decisions.popleft()
        return result


@functools.cache
def _warn_once(name: str) -> None:
    _log.warning("the gate allows '%s', who is not enrolled, so that voice is silenced", name)
