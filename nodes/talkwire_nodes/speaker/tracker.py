"""Follows who is talking in live streams.

After every few frames of speech the model judges several windows that end there. A kernel reads those
judgements, and stops only where one disagrees with the stream's label; Python then finds where the turn
changed, and writes the events.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from talkwire.frames import Batch, Event, Floats, Ints
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.kernel import kernel
from talkwire_nodes.speaker.identify import Verdict, as_verdict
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
from talkwire_nodes.speaker.model import RATE, Judgement, Model
from talkwire_nodes.speaker.presence import remember, weighed

WINDOWS = np.array((4, 7, 12, 24))
"""In steps of speech."""
_NAME_MARGINS = np.array((0.75, 0.25, 0, 0))
"""For each window, the log-odds above the threshold at which it names a new speaker."""
_LOSS_MARGINS = np.array((-np.inf, -3, -1.5, -0.75))
"""The same, below which it says that the named speaker has stopped."""
_PRESENT_MARGINS = np.array((np.inf, np.inf, 0, 0))
"""The same, from which the speaker counts as present in the stream."""
_LIKELY = 0.15
"""The confidence from which unnamed speech joins the turn of the same speaker that follows it."""
_PATIENCE = 12
"""Steps after which a turn with no name is reported as unknown."""
_CLOSED_SET_ODDS = 2.5
"""Stands in for the log-odds of a threshold of 0, at which every doubt would be a change of speaker."""
_UNKNOWN, _UNTOLD = -1, -2
_LABEL, _FIRST = range(2)
_NAME, _LOSS, _PRESENT = range(3)


class _Span(NamedTuple):
    """Speech that has ended, with the model that heard it."""

    model: Model
    total: Totals
    start: int
    end: int
    present: Totals
    """The stream's rows of `presence` when it ended."""


@dataclass
class _Turn:
    start: int
    before: Totals | float = 0.0
    """The utterance's totals where the turn began."""
    owed: list[_Span] = field(default_factory=list)
    """Earlier speech whose final verdict goes out before the next event."""

    def cut(self, model: Model, total: Totals, position: int, present: Totals) -> None:
        """End the turn where the utterance had this total, unless it holds no speech, and begin the next."""
        if (gained := total - self.before)[-1]:
            self.owed.append(_Span(model, gained, self.start, position, present.copy()))
            self.start, self.before = position, total


class Tracker:
    """Feature rows to events, for many streams. Events do not depend on how rows are cut into batches."""

    def __init__(self, model: Model, threshold: float | None = None) -> None:
        self._threshold = threshold
        self._ledger = Ledger(model.width, model.hop, WINDOWS)
        self._labels = np.zeros((1, 2), np.int64)
        self._present: Totals
        self._turns: dict[int, _Turn] = {}
        self._events: list[Event] = []
        self._finals: dict[Model, list[tuple[Event, _Span]]] = {}
        self._adopt(model)
        self.reset()
        # Compiled now, as the first change of speaker would otherwise wait for them.
        _fill_pieces(self._ledger.totals[0], 0, nothing := np.empty((0, 0), np.float32))
        _sharpest_rise(nothing, _UNKNOWN, _UNKNOWN)
        weighed(0.0, np.zeros(1), np.zeros(0), 0)

    def reset(self, stream: int = 0, position: int = 0) -> None:
        """Begin a stream."""
        self._ledger.reset(stream, position)
        self._labels = with_row(self._labels, stream)
        self._present = with_row(self._present, stream)
        self._present[stream] = 0
        self._turns.pop(stream, None)
        self._impressions.forget(stream)

    def use(self, model: Model) -> None:
        """Go on with other speakers of the same profile. Turns in progress are cut here."""
        totals, reached = self._ledger.running, self._ledger.reached
        for stream in self._ledger.restart(model.width).tolist():
            turn = self._turns[stream]
            turn.cut(self.model, totals[stream], int(reached[stream]), self._present[stream])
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
        scores, confidences = _judge(model, sums, frames)
        bests = scores.argmax(1) if model.names else np.full(len(sums), _UNKNOWN)
        self._events, bounds = [], np.zeros(len(batch.bounds), np.int64)
        state = (
            ledger.totals,
            ledger.positions,
            self._labels,
            self._present,
            self._limits,
            sums,
            model.traits.start,
        )
        entry = span = 0
        while entry < len(entries):
            entry, span, telling = _watch(
                entry, span, batch.streams, entries, totals, bests, confidences, *state
            )
            if entry < len(entries):
                block, kind, number, position = entries[entry].tolist()
                stream = int(batch.streams[block])
                if kind == START:
                    self._begin(stream, position)
                elif kind == END:
                    self._end(stream, totals[entry], position)
                else:
                    row = scores[telling], float(confidences[telling]), int(frames[telling])
                    self._relabel(stream, number, position, as_verdict(model, *row, self._threshold), row[2])
                bounds[block + 1] = len(self._events)
                entry += 1
        if self._events:
            np.maximum.accumulate(bounds, out=bounds)
            self._judge_finals()
        return Batch(batch.streams, ledger.reached[batch.streams], bounds, self._events)

    def finish(self, stream: int = 0) -> Batch:
        """The stream has ended, and with it any utterance."""
        return self.step(Batch.one(stream, 0, np.empty((0, 1), np.float32)), last=True)

    def _adopt(self, model: Model) -> None:
        self.model, self._impressions = model, Impressions(model)
        self._numbers = {name: number for number, name in enumerate(model.names)}
        self._present = np.zeros(
            (len(self._labels), len(model.names), 1 + model.traits.stop - model.traits.start)
        )
        threshold = model.threshold if self._threshold is None else self._threshold
        odds = math.log(threshold / max(1 - threshold, 1e-9)) if threshold else _CLOSED_SET_ODDS
        margins = np.stack((_NAME_MARGINS, _LOSS_MARGINS, _PRESENT_MARGINS))
        self._limits = 1 / (1 + np.exp(-odds - margins))
        if not threshold:  # somebody is always named, so only another's long lead ends a turn
            self._limits[_LOSS] = 1e-300 * (WINDOWS >= _PATIENCE)

    def _begin(self, stream: int, position: int) -> None:
        self._turns[stream] = _Turn(position)
        self._labels[stream] = _UNTOLD, 0
        self._events.append({"type": "speech_start", "time": position / RATE})

    def _end(self, stream: int, total: Totals, position: int) -> None:
        turn = self._turns.pop(stream)
        turn.cut(self.model, total, position, self._present[stream])
        self._settle(turn, position)
        self._events.append({"type": "speech_end", "time": position / RATE})

    def _relabel(self, stream: int, number: int, position: int, found: Verdict, frames: int) -> None:
        """The latest `frames` disagree with the stream's label."""
        turn, ledger = self._turns[stream], self._ledger
        rival = _UNKNOWN if found.speaker is None else self._numbers[found.speaker]
        cut = self._change(stream, number, rival, frames // STEP_FRAMES)
        at = stream, cut % HISTORY
        if cut > self._labels[stream, _FIRST] and not self._was(rival, ledger.totals[at] - turn.before):
            turn.cut(self.model, ledger.totals[at].copy(), int(ledger.positions[at]), self._present[stream])
            self._labels[stream, _FIRST] = cut
        self._labels[stream, _LABEL] = rival
        self._settle(turn, position)
        self._tell(position, turn.start, position, final=False).update(_fields(found))

    def _was(self, speaker: int, total: Totals) -> bool:
        """Whether the speech before a new name was likely theirs too, and only too little to name."""
        if speaker < 0:
            return False
        scores, confidences = _judge(self.model, total[None, :-1], total[-1:].astype(np.int64))
        return bool(scores.argmax() == speaker and confidences[0] >= _LIKELY)

    def _change(self, stream: int, number: int, rival: int, steps: int) -> int:
        """The checkpoint at which the present speaker began, which may be where the turn did."""
        label, first = self._labels[stream].tolist()
        if label < 0 and (rival < 0 or number - first <= steps + _PATIENCE // 2):
            return first
        oldest = max(first, number - HISTORY + 1)
        if number - oldest < 3:
            return first
        pieces = np.empty((number - oldest, self.model.width), np.float32)
        _fill_pieces(self._ledger.totals[stream], oldest, pieces)
        scores = _judge(self.model, pieces, np.full(len(pieces), STEP_FRAMES)).scores
        return oldest + _sharpest_rise(np.ascontiguousarray(scores, np.float32), rival, label)

    def _settle(self, turn: _Turn, position: int) -> None:
        for span in turn.owed:
            self._finals.setdefault(span.model, []).append(
                (self._tell(position, span.start, span.end, True), span)
            )
        turn.owed.clear()

    def _judge_finals(self) -> None:
        """Fills in the batch's final verdicts, with one call to each model."""
        while self._finals:
            model, finals = self._finals.popitem()
            totals = np.array([span.total for _, span in finals])
            scores, confidences = _judge(model, totals[:, :-1], totals[:, -1].astype(np.int64))
            for (event, span), own, confidence in zip(finals, scores, confidences.tolist(), strict=True):
                if model.names:
                    confidence = weighed(
                        confidence, span.present[own.argmax()], span.total[model.traits], span.end
                    )
                found = as_verdict(model, own, confidence, int(span.total[-1]), self._threshold)
                event.update(_fields(found if model is self.model else self._without_the_removed(found)))

    def _without_the_removed(self, found: Verdict) -> Verdict:
        scores = {name: score for name, score in found.scores.items() if name in self._numbers}
        if found.best not in scores:
            found = found._replace(speaker=None, best=None, confidence=0.0)
        return found._replace(scores=scores)

    def _tell(self, position: int, start: int, end: int, final: bool) -> Event:
        """A new speaker event, which still lacks its verdict."""
        span = {"final": final, "start": start / RATE, "end": end / RATE}
        self._events.append({"type": "speaker", "time": position / RATE, **span})
        return self._events[-1]


def _fields(found: Verdict) -> Event:
    return {
        "speaker": found.speaker,
        "best": found.best,
        "confidence": found.confidence,
        "scores": found.scores,
    }


def _judge(model: Model, sums: Floats | Totals, frames: Ints) -> Judgement:
    if not (len(sums) and model.names):
        return Judgement(np.empty((len(sums), len(model.names)), np.float32), np.zeros(len(sums), np.float32))
    scores, confidences = model.judge(np.ascontiguousarray(sums, np.float32), frames)
    return Judgement(scores, np.ascontiguousarray(confidences, np.float32))


@kernel()
def _fill_pieces(history: Totals, oldest: int, pieces: Floats) -> None:
    """The evidence between each checkpoint and the next, from the oldest on."""
    for step in range(len(pieces)):
        before, after = history[(oldest + step) % HISTORY], history[(oldest + step + 1) % HISTORY]
        for j in range(pieces.shape[1]):
            pieces[step, j] = after[j] - before[j]


@kernel()
def _sharpest_rise(scores: Floats, rival: int, label: int) -> int:
    """How many steps lie before the likeliest rise in the rival's mean lead. An unknown voice scores 0."""
    count, mean, below = len(scores), 0.0, 0.0
    rises = np.full(count + 1, -np.inf)
    for step in range(count):
        mean += _lead(scores[step], rival, label) / count
    for before in range(1, count):
        below += mean - _lead(scores[before - 1], rival, label)
        rises[before] = below / np.sqrt(before * (count - before))
    return int(rises.argmax())


@register_jitable
def _lead(scores: Floats, rival: int, label: int) -> float:
    return (scores[rival] if rival >= 0 else 0.0) - (scores[label] if label >= 0 else 0.0)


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
    present: Totals,
    limits: Totals,
    sums: Floats,
    traits_at: int,
) -> tuple[int, int, int]:
    """File checkpoints up to the first that needs an event.

    Returns that entry, the next entry's first span, and the span that calls for a verdict.
    """
    while entry < len(entries):
        stream, number = streams[entries[entry, BLOCK]], entries[entry, NUMBER]
        kept, total = history[stream, number % HISTORY], totals[entry]
        for j in range(len(total)):
            kept[j] = total[j]
        positions[stream, number % HISTORY] = entries[entry, POSITION]
        if entries[entry, KIND] != STEP:
            return entry, span, 0
        label, age = labels[stream, _LABEL], number - labels[stream, _FIRST]
        first, span = span, span + len(WINDOWS)
        for window in range(len(WINDOWS)):
            steps = min(WINDOWS[window], number)
            if steps > age:
                break
            best, confidence = bests[first + window], confidences[first + window]
            if best >= 0:
                now, sure = entries[entry, POSITION], confidence >= limits[_PRESENT, window]
                known = present[stream, best]
                traits = sums[first + window, traits_at : traits_at + len(known) - 1]
                confidences[first + window] = weighed(confidence, known, traits, now)
                confidence = confidences[first + window]
                if sure:
                    remember(known, traits, now)
            named = best != label and best >= 0 and confidence >= limits[_NAME, window]
            doubted = label >= 0 and steps == WINDOWS[window] and limits[_LOSS, window] > 0
            lost = doubted and (best != label or confidence < limits[_LOSS, window])
            if named or lost or (label == _UNTOLD and steps >= _PATIENCE):
                return entry, span, first + window
            if steps == number:
                break
        entry += 1
    return entry, span, 0
