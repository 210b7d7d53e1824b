"""Follows who is talking in live streams.

After every step of a few frames of speech, the model judges several windows that end there. A kernel reads
those judgements, and stops only where one disagrees with the stream's label. Python then finds where the turn
changed, and writes the events.

A model that gives second opinions is asked for them on turns, not windows, and only while a turn is in doubt.
"""

from collections.abc import Iterator

import numpy as np

from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.model import OPINION_FRAMES, Judgement, Model
from talkwire_nodes.speaker.tracker.change import change_point
from talkwire_nodes.speaker.tracker.labels import PATIENCE, UNKNOWN, WINDOWS, Labels
from talkwire_nodes.speaker.tracker.presence import bonus, raised, remember
from talkwire_nodes.speaker.tracker.running_sums import (
    END,
    HISTORY,
    KIND,
    NUMBER,
    START,
    STEP,
    STEP_FRAMES,
    Checkpoints,
    RunningSums,
    Totals,
)
from talkwire_nodes.speaker.tracker.second_opinions import (
    ANSWER_STEPS,
    FIRST_STEPS,
    LATER_STEPS,
    SecondOpinions,
    with_opinions,
)
from talkwire_nodes.speaker.tracker.turns import Events, Span, Turn
from talkwire_nodes.speaker.verdict import Verdict, as_verdict, verdict

_LIKELY = 0.15
"""The confidence from which unnamed speech joins the turn of the same speaker that follows it."""
_LEAST_STEPS = 3  # in which to look for a change
_HOPELESS = 0.02
"""A turn that has had a second opinion gets no more on speech with less confidence, such as a stranger's."""
_MOST_OPINIONS = 8  # that a turn keeps


class Tracker:
    """Feature rows to events, for many streams. Events do not depend on how rows are cut into batches.

    `threshold` is the confidence from which a speaker is named; unless given, the model's own.
    """

    def __init__(self, model: Model, threshold: float | None = None) -> None:
        self._threshold = threshold
        self._sums = RunningSums(model.width, model.hop, WINDOWS)
        self._turns: dict[int, Turn] = {}
        self._opinions: SecondOpinions | None
        self._adopt(model)
        if model.sure_from:  # compiled now, as the first second opinion would otherwise wait for it
            remember(self._labels.presence, 0, 0, np.zeros(model.width, np.float32), 0)
        self.reset()
        # Compiled now, as the first final verdict would otherwise wait for them.
        raised(0.0, bonus(self._labels.presence, 0, 0, np.zeros(model.width, np.float32), 0))

    def reset(self, stream: int = 0, position: int = 0) -> None:
        """Begin a stream."""
        self._sums.reset(stream, position)
        self._labels.reset(stream)
        self._turns.pop(stream, None)
        if self._opinions:
            self._opinions.forget(stream)

    def use(self, model: Model) -> None:
        """Go on with other speakers of the same profile. Turns in progress are cut here."""
        totals, reached = self._sums.running, self._sums.reached
        self._opinions = None  # to ask for them in every stream at once would hold all up
        for stream in self._sums.restart(model.width).tolist():
            self._cut(stream, totals[stream], int(reached[stream]))
            turn = self._turns[stream]
            turn.before, turn.opinions, turn.considered = 0.0, [], 0
        self._adopt(model)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        """Events for the same streams. No later event has a time before its block's position."""
        new = self._sums.add(batch, self._evidence(batch), last)
        if self._opinions:
            self._opinions.add(batch)
        events, bounds = Events(self._threshold), np.zeros(len(batch.bounds), np.int64)
        if len(new.entries):
            judged = self.model.judgement(new.sums, new.frames)
            stops = self._stops_and_reviews if self._opinions else self._labels.stops
            for entry, window in stops(batch.streams, new, judged, self._sums):
                block, kind, number, position = new.entries[entry].tolist()
                stream = int(batch.streams[block])
                if kind == START:
                    self._begin(events, stream, position)
                elif kind == END:
                    self._end(events, stream, position, new.totals[entry])
                elif window is None:
                    self._review(events, stream, position, number)
                else:
                    frames, confidence = int(new.frames[window]), float(judged.confidence[window])
                    found = as_verdict(self.model, judged.scores[window], confidence, frames, self._threshold)
                    self._relabel(events, stream, position, number, found, frames // STEP_FRAMES)
                bounds[block + 1] = len(events.written)
            np.maximum.accumulate(bounds, out=bounds)
        return Batch(batch.streams, self._sums.reached[batch.streams], bounds, events.complete(self.model))

    def finish(self, stream: int = 0) -> Batch:
        """The stream has ended, and with it any utterance."""
        return self.step(Batch.one(stream, 0, np.empty((0, 1), np.float32)), last=True)

    def _adopt(self, model: Model) -> None:
        self.model = model
        self._opinions = SecondOpinions(model) if model.sure_from and model.names else None
        threshold = model.threshold if self._threshold is None else self._threshold
        self._labels = Labels(model, threshold, len(self._sums.running))

    def _evidence(self, batch: Batch) -> Floats:
        """A row for each speech frame of the batch."""
        model, speech = self.model, batch.data[batch.data[:, 0] == SPEECH]
        if len(speech) and model.names:
            evidence = np.require(model.evidence(speech), np.float32, ["C", "W"])
        else:
            evidence = np.zeros((len(speech), model.width), np.float32)
        return evidence

    def _stops_and_reviews(
        self, streams: Ints, new: Checkpoints, judged: Judgement, sums: RunningSums
    ) -> Iterator[tuple[int, int | None]]:
        """`Labels.stops`, and after every few steps a stop with no window, to review the turn."""
        is_step = new.entries[:, KIND] == STEP
        reviews = np.flatnonzero(is_step & (new.entries[:, NUMBER] % ANSWER_STEPS == 0)).tolist()
        rows, begin = [0, *(len(WINDOWS) * is_step.cumsum()).tolist()], 0
        for review in [*reviews, None]:
            end = len(is_step) if review is None else review + 1
            windows = slice(rows[begin], rows[end])
            part = Judgement(judged.scores[windows], judged.confidence[windows])
            for entry, window in self._labels.stops(
                streams, new.part(slice(begin, end), windows), part, sums
            ):
                yield begin + entry, windows.start + window
            if review is not None:
                yield review, None
            begin = end

    def _begin(self, events: Events, stream: int, position: int) -> None:
        self._turns[stream] = Turn(position)
        self._labels.begin(stream)
        events.boundary("speech_start", position)

    def _end(self, events: Events, stream: int, position: int, total: Totals) -> None:
        self._cut(stream, total, position)
        events.settle(self._turns.pop(stream), position)
        events.boundary("speech_end", position)
        if self._opinions:
            self._opinions.end(stream, int(total[-1]))

    def _relabel(
        self, events: Events, stream: int, position: int, number: int, found: Verdict, steps: int
    ) -> None:
        """At checkpoint `number`, this verdict on the last `steps` disagrees with the stream's label."""
        turn, speaker = self._turns[stream], self._label(found)
        began = self._change(stream, number, speaker, steps)
        total = self._sums.totals[stream, began % HISTORY].copy()
        if began > self._labels.since[stream] and not self._was(speaker, turn.until(total)):
            self._cut(stream, total, int(self._sums.positions[stream, began % HISTORY]))
            self._labels.since[stream] = began
        self._labels.speakers[stream] = speaker
        events.settle(turn, position)
        if turn.opinions and turn.opinions[0].due <= number:
            self._tell(events, stream, position, number)
        else:
            events.provisional(turn, position, found)

    def _label(self, found: Verdict) -> int:
        return UNKNOWN if found.speaker is None else self.model.names.index(found.speaker)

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
        turn, end = self._turns[stream], int(total[-1])
        if (gained := turn.until(total))[-1]:
            if self._opinions and self._needs_last_opinion(stream, gained, end, position):
                begin = max(turn.first_frame, end - FIRST_STEPS * STEP_FRAMES)
                gained[:-1] += self._opinions.at_once(stream, begin, end)
            voiceprint = gained[self.model.voiceprint].astype(np.float32)
            bonuses = self._labels.presence.bonuses(stream, voiceprint, position)
            turn.owed.append(Span(self.model, gained, turn.start, position, bonuses))
            turn.begin_again(position, total)

    def _needs_last_opinion(self, stream: int, gained: Totals, end: int, position: int) -> bool:
        """Whether a turn ends in doubt and with no second opinion, as a short one may."""
        return (
            gained[-1] >= OPINION_FRAMES
            and not any(opinion.lies_in(0, end) for opinion in self._turns[stream].opinions)
            and self.model.doubts(self._verdict(stream, gained, position).confidence, self._threshold)
        )

    def _review(self, events: Events, stream: int, position: int, number: int) -> None:
        """Take in the second opinion that is due, or ask for one if enough doubtful speech has come."""
        assert self._opinions
        turn, totals = self._turns[stream], self._sums.totals[stream]
        if turn.opinions and turn.opinions[-1].due == number:
            self._take_in(events, stream, position, number)
        begin, end = max(turn.considered, turn.first_frame), number * STEP_FRAMES
        if end - begin < (LATER_STEPS if turn.opinions else FIRST_STEPS) * STEP_FRAMES:
            return
        begin = max(begin, end - LATER_STEPS * STEP_FRAMES)  # a change may have been found late
        turn.considered, total = end, totals[number % HISTORY]
        if not self.model.doubts(
            self._verdict(stream, turn.until(total), position).confidence, self._threshold
        ):
            return
        fresh = total - totals[begin // STEP_FRAMES % HISTORY]
        if not turn.opinions or self._verdict(stream, fresh, position).confidence >= _HOPELESS:
            turn.opinions = [*turn.opinions[1 - _MOST_OPINIONS :], self._opinions.ask(stream, begin, end)]

    def _take_in(self, events: Events, stream: int, position: int, number: int) -> None:
        """A new name for the speech that was asked about may also begin a new turn."""
        opinion, totals = self._turns[stream].opinions[-1], self._sums.totals[stream]
        first, last = opinion.begin // STEP_FRAMES, opinion.end // STEP_FRAMES
        total = with_opinions(totals[last % HISTORY] - totals[first % HISTORY], [opinion])
        found = verdict(self.model, total[:-1], int(total[-1]), self._threshold)
        if (speaker := self._label(found)) != UNKNOWN:
            voiceprint = total[self.model.voiceprint].astype(np.float32)
            remember(self._labels.presence, stream, speaker, voiceprint, position)
            if speaker != self._labels.speakers[stream] and first > self._labels.since[stream]:
                self._relabel(events, stream, position, number, found, number - first)
                return
        self._tell(events, stream, position, number)

    def _tell(self, events: Events, stream: int, position: int, number: int) -> None:
        """Report the verdict on the whole turn so far, with the opinions that are due, if it is news."""
        turn = self._turns[stream]
        due = (opinion for opinion in turn.opinions if opinion.due <= number)
        total = with_opinions(self._sums.totals[stream, number % HISTORY] - turn.before, due)
        found = self._verdict(stream, total, position)
        if found.speaker is not None:  # otherwise the windows keep their label, or they would call it again
            self._labels.speakers[stream] = self._label(found)
        if turn.told is None or turn.told.speaker != found.speaker:
            events.provisional(turn, position, found)

    def _verdict(self, stream: int, total: Totals, position: int) -> Verdict:
        """With better odds for a speaker who is present."""
        (scores,), (confidence,) = self.model.judgement(total[None, :-1], total[-1:])
        voiceprint = total[self.model.voiceprint].astype(np.float32)
        odds = bonus(self._labels.presence, stream, int(scores.argmax()), voiceprint, position)
        return as_verdict(
            self.model, scores, raised(float(confidence), odds), int(total[-1]), self._threshold
        )
