"""Turns, and the events that report them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from talkwire.frames import Event
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.tracker.running_sums import Totals
from talkwire_nodes.speaker.tracker.second_opinions import Opinion, with_opinions
from talkwire_nodes.speaker.verdict import Verdict


class Ended(NamedTuple):
    """A turn that has had its final verdict."""

    start: int
    end: int
    verdict: Verdict
    voice: int

    def among(self, names: Collection[str]) -> "Ended":
        """Without a word of anybody who is no longer enrolled."""
        found = self.verdict._replace(scores={n: s for n, s in self.verdict.scores.items() if n in names})
        if found.best not in names:
            found = found._replace(speaker=None, best=None, confidence=0.0)
        return self._replace(verdict=found)


@dataclass
class Turn:
    start: int
    before: Totals | float = 0.0
    """The utterance's totals where the turn began."""
    owed: list[Ended] = field(default_factory=list)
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


class Events(list[Event]):
    def boundary(self, kind: str, position: int) -> None:
        self.append({"type": kind, "time": position / RATE})

    def provisional(self, turn: Turn, position: int, found: Verdict, voice: int) -> None:
        turn.told = found
        self._speaker(position, False, turn.start, position, found, voice)

    def settle(self, turn: Turn, position: int) -> None:
        """Write the final verdicts that the turn owes."""
        for ended in turn.owed:
            self._speaker(position, True, *ended)
        turn.owed.clear()

    def _speaker(self, position: int, final: bool, start: int, end: int, found: Verdict, voice: int) -> None:
        when = {"time": position / RATE, "final": final, "start": start / RATE, "end": end / RATE}
        who = {"speaker": found.speaker, "voice": voice, "best": found.best}
        self.append(
            {"type": "speaker", **when, **who, "confidence": found.confidence, "scores": found.scores}
        )
