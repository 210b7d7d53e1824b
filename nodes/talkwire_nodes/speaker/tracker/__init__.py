"""Follows who is talking in live streams.

After every step of a few frames of speech, the model judges several windows that end there. A kernel reads
those judgements, and stops only where one disagrees with the stream's label. Python then finds where the turn
changed, and writes the events.
"""

import numpy as np

from talkwire.frames import Batch, Floats
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.model import Judgement, Model
from talkwire_nodes.speaker.tracker.change import change_point
from talkwire_nodes.speaker.tracker.impressions import Impressions
from talkwire_nodes.speaker.tracker.labels import PATIENCE, UNKNOWN, WINDOWS, Labels
from talkwire_nodes.speaker.tracker.presence import bonus, raised
from talkwire_nodes.speaker.tracker.running_sums import (
    END,
    HISTORY,
    START,
    STEP_FRAMES,
    Checkpoints,
    RunningSums,
    Totals,
)
from talkwire_nodes.speaker.tracker.turns import Events, Span, Turn
from talkwire_nodes.speaker.verdict import as_verdict

_LIKELY = 0.15
"""The confidence from which unnamed speech joins the turn of the same speaker that follows it."""
_LEAST_STEPS = 3  # in which to look for a change


class Tracker:
    """Feature rows to events, for many streams. Events do not depend on how rows are cut into batches.

    `threshold` is the confidence from which a speaker is named; unless given, the model's own.
    """

    def __init__(self, model: Model, threshold: float | None = None) -> None:
        self._threshold = threshold
        self._sums = RunningSums(model.width, model.hop, WINDOWS)
        self._turns: dict[int, Turn] = {}
        self._adopt(model)
        self.reset()
        # Compiled now, as the first final verdict would otherwise wait for them.
        raised(0.0, bonus(self._labels.presence, 0, 0, np.zeros(model.width, np.float32), 0))

    def reset(self, stream: int = 0, position: int = 0) -> None:
        """Begin a stream."""
        self._sums.reset(stream, position)
        self._labels.reset(stream)
        self._turns.pop(stream, None)
        self._impressions.forget(stream)

    def use(self, model: Model) -> None:
        """Go on with other speakers of the same profile. Turns in progress are cut here."""
        totals, reached = self._sums.running, self._sums.reached
        for stream in self._sums.restart(model.width).tolist():
            self._cut(stream, totals[stream], int(reached[stream]))
            self._turns[stream].before = 0.0
        self._adopt(model)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        """Events for the same streams. No later event has a time before its block's position."""
        new = self._sums.add(batch, self._evidence(batch), last)
        events, bounds = Events(self._threshold), np.zeros(len(batch.bounds), np.int64)
        if len(new.entries):
            judged = self.model.judgement(new.sums, new.frames)
            for entry, window in self._labels.stops(batch.streams, new, judged, self._sums):
                block, kind, number, position = new.entries[entry].tolist()
                stream = int(batch.streams[block])
                if kind == START:
                    self._begin(events, stream, position)
                elif kind == END:
                    self._end(events, stream, position, new.totals[entry])
                else:
                    self._relabel(events, stream, position, number, new, judged, window)
                bounds[block + 1] = len(events.written)
            np.maximum.accumulate(bounds, out=bounds)
        return Batch(batch.streams, self._sums.reached[batch.streams], bounds, events.complete(self.model))

    def finish(self, stream: int = 0) -> Batch:
        """The stream has ended, and with it any utterance."""
        return self.step(Batch.one(stream, 0, np.empty((0, 1), np.float32)), last=True)

    def _adopt(self, model: Model) -> None:
        self.model, self._impressions = model, Impressions(model)
        threshold = model.threshold if self._threshold is None else self._threshold
        self._labels = Labels(model, threshold, len(self._sums.running))

    def _evidence(self, batch: Batch) -> Floats:
        """A row for each speech frame of the batch."""
        model, speech = self.model, batch.data[batch.data[:, 0] == SPEECH]
        if len(speech) and model.names:
            evidence = np.require(model.evidence(speech), np.float32, ["C", "W"])
        else:
            evidence = np.zeros((len(speech), model.width), np.float32)
        if model.context and model.names:
            self._impressions.add(batch, evidence)
        return evidence

    def _begin(self, events: Events, stream: int, position: int) -> None:
        self._turns[stream] = Turn(position)
        self._labels.begin(stream)
        events.boundary("speech_start", position)

    def _end(self, events: Events, stream: int, position: int, total: Totals) -> None:
        self._cut(stream, total, position)
        events.settle(self._turns.pop(stream), position)
        events.boundary("speech_end", position)

    def _relabel(
        self,
        events: Events,
        stream: int,
        position: int,
        number: int,
        new: Checkpoints,
        judged: Judgement,
        window: int,
    ) -> None:
        """At checkpoint `number`, the judgement of this window disagrees with the stream's label."""
        turn, frames, scores = self._turns[stream], int(new.frames[window]), judged.scores[window]
        found = as_verdict(self.model, scores, float(judged.confidence[window]), frames, self._threshold)
        speaker = UNKNOWN if found.speaker is None else int(scores.argmax())
        began = self._change(stream, number, speaker, frames // STEP_FRAMES)
        total = self._sums.totals[stream, began % HISTORY].copy()
        if began > self._labels.since[stream] and not self._was(speaker, total - turn.before):
            self._cut(stream, total, int(self._sums.positions[stream, began % HISTORY]))
            self._labels.since[stream] = began
        self._labels.speakers[stream] = speaker
        events.settle(turn, position)
        events.provisional(turn, position, found)

    def _change(self, stream: int, number: int, speaker: int, steps: int) -> int:
        """The checkpoint at which `speaker` began, who fills the last `steps`; perhaps where the turn did."""
        label, since = int(self._labels.speakers[stream]), int(self._labels.since[stream])
        oldest = max(since, number - HISTORY + 1)
        all_theirs = label < 0 and (speaker < 0 or number - since <= steps + PATIENCE // 2)
        if all_theirs or number - oldest < _LEAST_STEPS:
            return since
        totals = self._sums.totals[stream, np.arange(oldest, number + 1) % HISTORY]
        return oldest + change_point(self.model, totals, label, speaker)

    def _was(self, speaker: int, total: Totals) -> bool:
        """Whether the speech before a new name was likely theirs too, and only too little to name."""
        if speaker < 0:
            return False
        scores, confidences = self.model.judgement(total[None, :-1], total[-1:])
        return bool(scores.argmax() == speaker and confidences[0] >= _LIKELY)

    def _cut(self, stream: int, total: Totals, position: int) -> None:
        """End the turn where the utterance had this total, unless it holds no speech, and begin the next."""
        turn = self._turns[stream]
        if (gained := total - turn.before)[-1]:
            voiceprint = gained[self.model.voiceprint].astype(np.float32)
            bonuses = self._labels.presence.bonuses(stream, voiceprint, position)
            turn.owed.append(Span(self.model, gained, turn.start, position, bonuses))
            turn.start, turn.before = position, total
