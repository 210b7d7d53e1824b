"""What the tracker does where a stream needs an event: it begins, divides and ends turns, and judges them."""

from collections.abc import Iterator

import numpy as np

from talkwire.frames import Batch, Ints
from talkwire_nodes.speaker.model import Judgement, Model
from talkwire_nodes.speaker.similarity import calibration_for
from talkwire_nodes.speaker.tracker.change import LEAST_STEPS, speaker_change, voice_change
from talkwire_nodes.speaker.tracker.labels import NEW_VOICE, PATIENCE, UNKNOWN, Labels
from talkwire_nodes.speaker.tracker.presence import PRESENT_SAMPLES, holders, pull, raised
from talkwire_nodes.speaker.tracker.running_sums import (
    END,
    FIRST,
    HISTORY,
    START,
    STEP_FRAMES,
    Checkpoints,
    RunningSums,
    Totals,
)
from talkwire_nodes.speaker.tracker.turns import Ended, Events, Turn
from talkwire_nodes.speaker.tracker.voices import Voices
from talkwire_nodes.speaker.verdict import Verdict, as_verdict

_LIKELY = 0.15
"""The confidence from which unnamed speech joins the turn of the same speaker that follows it."""


class Follower:
    """Serves one model. The streams' sums, turns and voices outlive it."""

    def __init__(
        self,
        model: Model,
        threshold: float | None,
        sums: RunningSums,
        turns: dict[int, Turn],
        voices: dict[int, Voices],
    ) -> None:
        self.model, self.calibration = model, calibration_for(model)
        self._threshold = model.threshold if threshold is None else threshold
        self._sums, self._turns, self._voices = sums, turns, voices
        self._labels = Labels(model, self._threshold, self.calibration, len(sums.running))
        self._numbers = {name: number for number, name in enumerate(model.names)}

    def interrupt(self, stream: int) -> None:
        """The stream's audio begins afresh."""
        self._turns.pop(stream, None)

    def forget(self, stream: int) -> None:
        self.interrupt(stream)
        self._voices.pop(stream, None)
        self._labels.reset(stream)

    def hear(self, batch: Batch) -> None:
        """Sees every batch, before `follow` is given its checkpoints."""

    def follow(self, streams: Ints, new: Checkpoints, events: Events) -> Iterator[int]:
        """Writes the events of these checkpoints. Yields the block whenever it may have written some."""
        judged = self.model.judgement(new.sums, new.frames)
        bests = judged.scores.argmax(1) if judged.scores.size else np.full(len(new.sums), UNKNOWN)
        return self._follow(streams, new, judged, bests, events)

    def cut(self, stream: int, total: Totals, position: int, ask: bool = True) -> None:
        """End the turn where the utterance had this total, unless it holds no speech, and begin the next.

        Without `ask`, no further second opinion is taken.
        """
        turn = self._turns[stream]
        if (gained := turn.until(total))[-1]:
            turn.owed.append(Ended(turn.start, position, *self._final(stream, gained, position)))
            turn.begin_again(position, total)

    def _follow(
        self, streams: Ints, new: Checkpoints, judged: Judgement, bests: Ints, events: Events
    ) -> Iterator[int]:
        for entry, window in self._labels.stops(streams, new, bests, judged.confidence, self._sums):
            block, kind, number, position = new.entries[entry, :FIRST].tolist()
            stream = int(streams[block])
            if kind == START:
                self._turns[stream] = Turn(position)
                self._labels.begin(stream)
                events.boundary("speech_start", position)
            elif kind == END:
                self._end(events, stream, position, new.totals[entry])
            elif window == NEW_VOICE:
                self._divide(stream, self._voice_change(stream, number)[0])
                events.settle(self._turns[stream], position)
            else:
                frames, confidence = int(new.frames[window]), float(judged.confidence[window])
                found = as_verdict(self.model, judged.scores[window], confidence, frames, self._threshold)
                self._relabel(events, stream, position, number, found, frames // STEP_FRAMES)
            yield block

    def _end(self, events: Events, stream: int, position: int, total: Totals) -> None:
        self.cut(stream, total, position)
        events.settle(self._turns.pop(stream), position)
        events.boundary("speech_end", position)

    def _relabel(
        self, events: Events, stream: int, position: int, number: int, found: Verdict, steps: int
    ) -> None:
        """At checkpoint `number`, this verdict on the last `steps` disagrees with the stream's label."""
        turn, speaker = self._turns[stream], self._label(found)
        began, gain = self._voice_change(stream, number)
        usual = self._labels.usual_length(stream)
        if gain <= self.calibration.change_cost * usual:
            is_same = (
                gain < self.calibration.same_cost * usual and min(speaker, self._labels.speakers[stream]) < 0
            )
            began = 0 if is_same else self._speaker_change(stream, number, speaker, steps)
        if began > self._labels.since[stream]:
            self._divide(stream, began)
        self._labels.speakers[stream] = speaker
        events.settle(turn, position)
        self._announce(events, stream, position, number, found)

    def _announce(self, events: Events, stream: int, position: int, number: int, found: Verdict) -> None:
        self._provisional(events, stream, position, found, self._so_far(stream, number))

    def _provisional(self, events: Events, stream: int, position: int, found: Verdict, total: Totals) -> None:
        voice = self._voices_of(stream).number(total, self._label(found))
        events.provisional(self._turns[stream], position, found, voice)

    def _so_far(self, stream: int, number: int) -> Totals:
        """The turn's evidence at this checkpoint, without second opinions."""
        return self._sums.totals[stream, number % HISTORY] - self._turns[stream].before

    def _divide(self, stream: int, number: int) -> None:
        """Another turn began at this checkpoint."""
        total = self._sums.totals[stream, number % HISTORY].copy()
        lag = round(self.calibration.lag_frames) * self.model.hop if self.model.voiceprint.stop else 0
        position = int(self._sums.positions[stream, number % HISTORY]) - lag
        self.cut(stream, total, max(position, self._turns[stream].start + self.model.hop))
        self._labels.begin(stream, number, total)

    def _voice_change(self, stream: int, number: int) -> tuple[int, float]:
        labels, at = self._labels, self.model.voiceprint.start
        return voice_change(self._sums.totals[stream], at, labels.began[stream], labels.since[stream], number)

    def _speaker_change(self, stream: int, number: int, speaker: int, steps: int) -> int:
        """The checkpoint at which `speaker` began, who fills the last `steps`; perhaps where the turn did."""
        label, since = int(self._labels.speakers[stream]), int(self._labels.since[stream])
        oldest = max(since, number - HISTORY + 1)
        all_theirs = label < 0 and (speaker < 0 or number - since <= steps + PATIENCE // 2)
        if all_theirs or number - oldest < LEAST_STEPS:
            return since
        totals = self._sums.totals[stream, np.arange(oldest, number + 1) % HISTORY]
        steps_before = speaker_change(self.model, totals, label, speaker)
        if speaker >= 0:  # the speech before may have been theirs too, and only too little to name
            best, confidence, _ = self._judged(self._turns[stream].until(totals[steps_before]))
            if best == speaker and confidence >= _LIKELY:
                return since
        return oldest + steps_before

    def _final(self, stream: int, total: Totals, position: int) -> tuple[Verdict, int]:
        """The verdict on a whole turn, and its voice, which learns from it.

        The more surely the turn is of a known voice, the further its odds move to those of all that voice's
        speech. They fall if another voice is more surely the same speaker's.
        """
        voices, settings = self._voices_of(stream), self.calibration
        best, confidence, scores = self._judged(total)
        margins = dict(zip(voices.known, voices.margins(total), strict=True))
        present = {voice for voice in margins if voice.heard_at + PRESENT_SAMPLES > position}
        rival = holders(present).get(best)
        named = best if confidence >= self._threshold else UNKNOWN
        voice = voices.add(voices.match([*margins.values()], total[-1], named), total, position)
        theirs, pooled = best, confidence
        if self.model.voiceprint.stop and voice.evidence[-1] > total[-1]:
            theirs, pooled, _ = self._judged(voice.evidence)
            pooled = raised(pooled, settings.pooled_margin)
        voice.speaker, voice.confidence = theirs if pooled >= self._threshold else UNKNOWN, pooled
        if self.model.names:
            self._labels.presence.update(stream, voices.known)
            odds = 0.0
            if voice in present:
                target = pooled if theirs == best else min(1 - pooled, confidence)
                odds += pull(confidence, target, margins[voice], settings)
            if rival and rival is not voice and rival.confidence > pooled:
                odds += min(max(settings.odds_slope * margins[rival], -settings.most_loss), 0)
            confidence = raised(confidence, odds)
        return as_verdict(self.model, scores, confidence, int(total[-1]), self._threshold), voice.number

    def _judged(self, total: np.ndarray) -> tuple[int, float, np.ndarray]:
        """The nearest speaker, the confidence, and the scores."""
        (scores,), (confidence,) = self.model.judgement(total[None, :-1], total[-1:])
        return int(scores.argmax()) if len(scores) else UNKNOWN, float(confidence), scores

    def _label(self, found: Verdict) -> int:
        return UNKNOWN if found.speaker is None else self._numbers[found.speaker]

    def _voices_of(self, stream: int) -> Voices:
        if stream not in self._voices:
            self._voices[stream] = Voices(self.model, self.calibration)
        return self._voices[stream]
