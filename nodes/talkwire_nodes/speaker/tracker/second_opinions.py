"""A model's second opinions on live streams: the speech that they need, and the thread that gives them."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talkwire.frames import Batch, Floats
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.tracker.running_sums import HISTORY, STEP_FRAMES, Totals

FIRST_STEPS, LATER_STEPS = 10, 20
"""Steps of a turn's speech before the first opinion, and between later ones, which are dearer but surer.

The first is due just as a turn with no name would be reported as unknown.
"""
ANSWER_STEPS = 2
"""An opinion counts from this many steps after it was asked for, however soon it came.

So events depend only on the audio, and yet no stream waits for the thread unless that falls 0.2 s behind.
"""
_OWN_SHARE = 0.7
_KEPT_FRAMES = (HISTORY + FIRST_STEPS + 1) * STEP_FRAMES  # a turn may be found to have ended `HISTORY` ago


class Opinion(NamedTuple):
    begin: int
    end: int
    """Both count the speech frames of the utterance."""
    evidence: Future[Floats]

    @property
    def due(self) -> int:
        """The number of the checkpoint from which it counts."""
        return self.end // STEP_FRAMES + ANSWER_STEPS

    def lies_in(self, begin: float, end: float) -> bool:
        """Nearly all of it, since a change of speaker is not placed exactly."""
        return min(end, self.end) - max(begin, self.begin) >= _OWN_SHARE * (self.end - self.begin)


def with_opinions(total: Totals, opinions: Iterable[Opinion]) -> Totals:
    """Waits for any that have not come."""
    total = total.copy()
    for opinion in opinions:
        total[:-1] += opinion.evidence.result()
    return total


@dataclass
class _Speech:
    rows: list[Floats]
    """The audio of a stream's latest speech rows."""
    first: int = 0
    """The number of the first among the current utterance's; negative if it is from an earlier one."""


class SecondOpinions:
    def __init__(self, model: Model) -> None:
        self._model, self._thread = model, ThreadPoolExecutor(1, "second-opinion")
        self._speech: dict[int, _Speech] = {}

    def forget(self, stream: int) -> None:
        self._speech.pop(stream, None)

    def add(self, batch: Batch) -> None:
        """Keeps this batch's speech, and as much before it as the tracker can look back on."""
        at = np.flatnonzero(batch.data[:, 0] == SPEECH)
        bounds = np.searchsorted(at, batch.bounds).tolist()
        for stream, begin, end in zip(batch.streams.tolist(), bounds, bounds[1:], strict=False):
            if end > begin:
                speech = self._speech.setdefault(stream, _Speech([]))
                speech.first += (old := max(len(speech.rows) - _KEPT_FRAMES, 0))
                del speech.rows[:old]
                speech.rows.extend(batch.data[at[begin:end], self._model.audio])

    def end(self, stream: int, frames: int) -> None:
        """The utterance has ended, after so many frames of speech."""
        if speech := self._speech.get(stream):
            speech.first -= frames

    def ask(self, stream: int, begin: int, end: int) -> Opinion:
        """On these recent frames of the utterance."""
        rows = self._rows(stream, begin, end)
        return Opinion(begin, end, self._thread.submit(self._model.second_opinion, rows))

    def at_once(self, stream: int, begin: int, end: int) -> Opinion:
        """Without a wait behind other streams' questions."""
        opinion = Opinion(begin, end, Future())
        opinion.evidence.set_result(self._model.second_opinion(self._rows(stream, begin, end)))
        return opinion

    def _rows(self, stream: int, begin: int, end: int) -> Floats:
        speech = self._speech[stream]
        return np.stack(speech.rows[begin - speech.first : end - speech.first])
