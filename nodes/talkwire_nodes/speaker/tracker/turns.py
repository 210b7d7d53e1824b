"""Turns, and the events that report them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from talkwire.frames import Event
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.tracker.presence import raised
from talkwire_nodes.speaker.tracker.running_sums import Totals
from talkwire_nodes.speaker.tracker.second_opinions import Opinion, with_opinions
from talkwire_nodes.speaker.verdict import Verdict, as_verdict


class Span(NamedTuple):
    """Speech that has ended, with the model that heard it."""

    model: Model
    total: Totals
    start: int
    end: int
    bonuses: dict[int, float]
    """The log odds in favour of each speaker who was present."""


@dataclass
class Turn:
    start: int
    before: Totals | float = 0.0
    """The utterance's totals where the turn began."""
    owed: list[Span] = field(default_factory=list)
    """Earlier speech whose final verdict goes out before the next event."""
    told: Verdict | None = None
    """The latest provisional verdict."""
    opinions: list[Opinion] = field(default_factory=list)
    """The latest second opinions on its speech."""
    considered: int = 0
    """The speech frames of the utterance up to here have had a second opinion, or needed none."""

    @property
    def first_frame(self) -> int:
        return 0 if isinstance(self.before, float) else int(self.before[-1])

    def until(self, total: Totals) -> Totals:
        """Its evidence up to where the utterance had this total, with the second opinions on that speech."""
        gained = total - self.before
        if self.opinions:
            return with_opinions(gained, (one for one in self.opinions if one.lies_in(0, total[-1])))
        return gained

    def begin_again(self, position: int, total: Totals) -> None:
        """Become the next turn. An opinion that straddles the change may be of two voices, and is dropped."""
        self.start, self.before, self.told = position, total, None
        self.opinions = [one for one in self.opinions if one.lies_in(total[-1], np.inf)]
        self.considered = self.opinions[-1].end if self.opinions else 0


class Events:
    """One batch's events. Its final verdicts are judged together, with one call to each model."""

    def __init__(self, threshold: float | None) -> None:
        self.written: list[Event] = []
        self._threshold = threshold
        self._finals: dict[Model, list[tuple[Event, Span]]] = {}

    def boundary(self, kind: str, position: int) -> None:
        self.written.append({"type": kind, "time": position / RATE})

    def provisional(self, turn: Turn, position: int, found: Verdict) -> None:
        turn.told = found
        self._speaker(position, turn.start, position, final=False).update(_fields(found))

    def settle(self, turn: Turn, position: int) -> None:
        """Write the final verdicts that the turn owes."""
        for span in turn.owed:
            event = self._speaker(position, span.start, span.end, final=True)
            self._finals.setdefault(span.model, []).append((event, span))
        turn.owed.clear()

    def complete(self, current: Model) -> list[Event]:
        """Fills in the final verdicts. Those of an earlier model name only whom `current` still knows."""
        for model, finals in self._finals.items():
            totals = np.array([span.total for _, span in finals])
            scores, confidences = model.judgement(totals[:, :-1], totals[:, -1])
            for (event, span), own, confidence in zip(finals, scores, confidences.tolist(), strict=True):
                if span.bonuses:
                    confidence = raised(confidence, span.bonuses.get(own.argmax(), 0.0))
                found = as_verdict(model, own, confidence, int(span.total[-1]), self._threshold)
                event.update(_fields(found if model is current else _among(set(current.names), found)))
        return self.written

    def _speaker(self, position: int, start: int, end: int, final: bool) -> Event:
        span = {"final": final, "start": start / RATE, "end": end / RATE}
        self.written.append({"type": "speaker", "time": position / RATE, **span})
        return self.written[-1]


def _among(names: Collection[str], found: Verdict) -> Verdict:
    scores = {name: score for name, score in found.scores.items() if name in names}
    if found.best not in scores:
        found = found._replace(speaker=None, best=None, confidence=0.0)
    return found._replace(scores=scores)


def _fields(found: Verdict) -> Event:
    return {
        "speaker": found.speaker,
        "best": found.best,
        "confidence": found.confidence,
        "scores": found.scores,
    }
