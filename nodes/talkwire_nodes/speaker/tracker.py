"""Follows who is talking in live streams.

After every few frames of speech the model judges several windows that end there. A kernel reads those
judgements, and stops only where one disagrees with the stream's label; Python then finds where the turn
changed, and writes the events.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from talkwire.frames import Batch, Event, Floats, Ints
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.kernel import kernel
from talkwire_nodes.speaker.identify import Verdict, verdict
from talkwire_nodes.speaker.impressions import Impressions
from talkwire_nodes.speaker.ledger import (
    BLOCK,
    END,
    HISTORY,
    KIND,
    NUMBER,
    POSITION,
    START,
    STEP,
    STEP_FRAMES,
    Ledger,
    Totals,
    with_row,
)
from talkwire_nodes.speaker.model import RATE, Model

WINDOWS = np.array((4, 7, 12, 24))
"""In steps of speech."""
_NAME_MARGINS = np.array((1.0, 0.5, 0.5, 0.0))
"""For each window, the log-odds above the threshold at which it names the speaker of an unnamed turn."""
_SWITCH_MARGINS = np.array((1.5, 0.5, 0.0, 0.0))
"""The same, for taking a turn from someone else."""
_LOSS_MARGINS = np.array((-np.inf, -np.inf, -3.0, -2.0))
"""The same, below which it says that the named speaker has stopped."""
_PATIENCE = 12
"""Steps after which a turn with no name is reported as unknown."""
_CLOSED_SET_ODDS = 2.0
"""Stands in for the log-odds of a threshold of 0, at which every doubt would be a change of speaker."""
_UNKNOWN, _UNTOLD = -1, -2
_LABEL, _FIRST = range(2)


class _Span(NamedTuple):
    """Speech that has ended, with the model that heard it."""

    model: Model
    total: Totals
    start: int
    end: int


@dataclass
class _Turn:
    start: int
    before: Totals | float = 0.0
    """The utterance's totals where the turn began."""
    owed: list[_Span] = field(default_factory=list)
    """Earlier speech whose final verdict goes out before the next event."""


class Tracker:
    """Feature rows to events, for many streams. Events do not depend on how rows are cut into batches."""

    def __init__(self, model: Model, threshold: float | None = None) -> None:
        self._threshold = threshold
        self._ledger = Ledger(model.width, model.hop, WINDOWS)
        self._labels = np.zeros((1, 2), np.int64)
        self._turns: dict[int, _Turn] = {}
        self._events: list[Event] = []
        self._adopt(model)
        self.reset()

    def reset(self, stream: int = 0, position: int = 0) -> None:
        """Begin a stream."""
        self._ledger.reset(stream, position)
        self._labels = with_row(self._labels, stream)
        self._turns.pop(stream, None)
        self._impressions.forget(stream)

    def use(self, model: Model) -> None:
        """Go on with other speakers of the same profile. Turns in progress are cut here."""
        totals, reached = self._ledger.running, self._ledger.reached
        for stream in self._ledger.restart(model.width).tolist():
            turn = self._turns[stream]
            total = totals[stream] - turn.before
            if total[-1]:
                turn.owed.append(_Span(self.model, total, turn.start, int(reached[stream])))
                turn.start = int(reached[stream])
            turn.before = 0.0
        self._labels[:] = _UNTOLD, 0
        self._adopt(model)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        """Events for the same streams. No later event has a time before its block's position."""
        model, ledger = self.model, self._ledger
        speech = batch.data[batch.data[:, 0] == SPEECH]
        if len(speech) and model.names:
            evidence = np.require(model.evidence(speech), np.float32, ["C", "W"])
        else:
            evidence = np.zeros((len(speech), model.width), np.float32)
        if model.context and model.names:
            self._impressions.add(batch, evidence)
        entries, totals, sums, frames = ledger.add(batch, evidence, last)
        self._events, bounds = [], np.zeros(len(batch.bounds), np.int64)
        if len(sums) and model.names:
            scores, confidences = model.judge(sums, frames)
            bests, confidences = scores.argmax(1), np.require(confidences, np.float32, ["C", "W"])
        else:
            bests, confidences = np.full(len(sums), _UNKNOWN), np.zeros(len(sums), np.float32)
        state = ledger.totals, ledger.positions, self._labels, self._limits
        entry = span = 0
        while entry < len(entries):
            entry, span, rival, steps = _watch(
                entry, span, batch.streams, entries, totals, bests, confidences, *state
            )
            if entry < len(entries):
                block, kind, number, position = entries[entry].tolist()
                self._react(int(batch.streams[block]), kind, number, position, rival, steps)
                bounds[block + 1] = len(self._events)
                entry += 1
        if self._events:
            np.maximum.accumulate(bounds, out=bounds)
        return Batch(batch.streams, ledger.reached[batch.streams], bounds, self._events)

    def finish(self, stream: int = 0) -> Batch:
        """The stream has ended, and with it any utterance."""
        return self.step(Batch.one(stream, 0, np.empty((0, 1), np.float32)), last=True)

    def _adopt(self, model: Model) -> None:
        self.model, self._impressions = model, Impressions(model)
        threshold = model.threshold if self._threshold is None else self._threshold
        odds = math.log(threshold / max(1 - threshold, 1e-9)) if threshold else _CLOSED_SET_ODDS
        margins = np.stack((_NAME_MARGINS, _SWITCH_MARGINS, _LOSS_MARGINS))
        self._limits = 1 / (1 + np.exp(-odds - margins))

    def _react(self, stream: int, kind: int, number: int, position: int, rival: int, steps: int) -> None:
        if kind == START:
            self._turns[stream] = _Turn(position)
            self._labels[stream] = _UNTOLD, 0
            self._events.append({"type": "speech_start", "time": position / RATE})
            return
        turn, total = self._turns[stream], self._ledger.totals[stream, number % HISTORY]
        if kind == END:
            if (total - turn.before)[-1]:
                turn.owed.append(_Span(self.model, total - turn.before, turn.start, position))
            self._settle(self._turns.pop(stream), position)
            self._events.append({"type": "speech_end", "time": position / RATE})
            return
        if (cut := self._change(stream, number, rival, steps)) > self._labels[stream, _FIRST]:
            before = self._ledger.totals[stream, cut % HISTORY].copy()
            start = int(self._ledger.positions[stream, cut % HISTORY])
            turn.owed.append(_Span(self.model, before - turn.before, turn.start, start))
            turn.start, turn.before, self._labels[stream, _FIRST] = start, before, cut
        self._settle(turn, position)
        found = self._judge(self.model, total - turn.before)
        if rival >= 0 and found.speaker != self.model.names[rival]:
            found = self._judge(self.model, total - self._ledger.totals[stream, (number - steps) % HISTORY])
        self._labels[stream, _LABEL] = self.model.names.index(found.speaker) if found.speaker else _UNKNOWN
        self._tell(found, position, turn.start, position, final=False)

    def _change(self, stream: int, number: int, rival: int, steps: int) -> int:
        """The checkpoint at which the present speaker began, which may be where the turn did."""
        label, first = self._labels[stream].tolist()
        if label < 0 and (rival < 0 or number - first <= steps + _PATIENCE // 2):
            return first
        numbers = np.arange(max(first, number - HISTORY + 1), number + 1)
        if len(numbers) < 4:
            return first
        pieces = np.diff(self._ledger.totals[stream, numbers % HISTORY, :-1], axis=0).astype(np.float32)
        scores = self.model.judge(pieces, np.full(len(pieces), STEP_FRAMES)).scores
        lead: Any = (scores[:, rival] if rival >= 0 else 0) - (scores[:, label] if label >= 0 else 0)
        before = np.arange(1, len(lead))
        rise = -np.cumsum(lead - np.mean(lead))[:-1] / np.sqrt(before * (len(lead) - before))
        return int(numbers[1 + rise.argmax()])

    def _settle(self, turn: _Turn, position: int) -> None:
        for model, total, start, end in turn.owed:
            self._tell(self._judge(model, total), position, start, end, final=True)
        turn.owed.clear()

    def _judge(self, model: Model, total: Totals) -> Verdict:
        found = verdict(model, total[:-1], int(total[-1]), self._threshold)
        if model is self.model:
            return found
        scores = {name: found.scores[name] for name in self.model.names if name in found.scores}
        if found.best not in scores:  # removed since
            found = found._replace(speaker=None, best=None, confidence=0.0)
        return found._replace(scores=scores)

    def _tell(self, found: Verdict, position: int, start: int, end: int, final: bool) -> None:
        self._events.append(
            {
                "type": "speaker",
                "time": position / RATE,
                "speaker": found.speaker,
                "best": found.best,
                "confidence": found.confidence,
                "scores": found.scores,
                "final": final,
                "start": start / RATE,
                "end": end / RATE,
            }
        )


@kernel()
def _watch(
    entry: int,
    span: int,
    streams: Ints,
    entries: Ints,
    totals: Totals,
    bests: Ints,
    confidences: Floats,
    history: Totals,
    positions: Ints,
    labels: Ints,
    limits: Totals,
) -> tuple[int, int, int, int]:
    """File checkpoints up to the first that needs an event.

    Returns that entry and the next span; then who seems to be talking, and in how many of the last steps.
    """
    while entry < len(entries):
        stream, number = streams[entries[entry, BLOCK]], entries[entry, NUMBER]
        kept, total = history[stream, number % HISTORY], totals[entry]
        for j in range(len(total)):
            kept[j] = total[j]
        positions[stream, number % HISTORY] = entries[entry, POSITION]
        if entries[entry, KIND] != STEP:
            return entry, span, _UNKNOWN, 0
        label, age = labels[stream, _LABEL], number - labels[stream, _FIRST]
        span += len(WINDOWS)
        for window in range(len(WINDOWS)):
            steps = min(WINDOWS[window], number)
            if steps > age:
                break
            best, confidence = bests[span - len(WINDOWS) + window], confidences[span - len(WINDOWS) + window]
            if best != label and best >= 0 and confidence >= limits[np.int64(label >= 0), window]:
                return entry, span, best, steps
            lost = best != label or confidence < limits[2, window]
            if lost and label >= 0 and steps == WINDOWS[window] and limits[2, window] > 0:
                return entry, span, _UNKNOWN, steps
            if steps == number:
                break
        if label == _UNTOLD and age >= _PATIENCE:
            return entry, span, _UNKNOWN, age
        entry += 1
    return entry, span, _UNKNOWN, 0
