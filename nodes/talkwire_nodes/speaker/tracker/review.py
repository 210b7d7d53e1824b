"""Follows turns for a model that gives second opinions. It is asked only while a turn is in doubt."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from talkwire.frames import Batch, Ints
from talkwire_nodes.speaker.model import OPINION_FRAMES, Judgement, Model
from talkwire_nodes.speaker.tracker.follower import Follower
from talkwire_nodes.speaker.tracker.labels import UNKNOWN
from talkwire_nodes.speaker.tracker.presence import raised
from talkwire_nodes.speaker.tracker.running_sums import (
    FIRST,
    HISTORY,
    KIND,
    NUMBER,
    STEP,
    STEP_FRAMES,
    Checkpoints,
    Totals,
)
from talkwire_nodes.speaker.tracker.second_opinions import (
    ANSWER_STEPS,
    FIRST_STEPS,
    LATER_STEPS,
    SecondOpinions,
    with_opinions,
)
from talkwire_nodes.speaker.tracker.turns import Events
from talkwire_nodes.speaker.verdict import Verdict, as_verdict, verdict

_HOPELESS = 0.02
"""A turn that has had a second opinion gets no more for its name on speech with less confidence."""
_SURE_MARGIN = 0.15
"""With a known voice, from which a turn needs no more opinions for its voice."""
_MOST_OPINIONS = 8  # that a turn keeps


class Reviewer(Follower):
    def __init__(self, model: Model, *shared: Any) -> None:
        super().__init__(model, *shared)
        self._opinions = SecondOpinions(model)

    def interrupt(self, stream: int) -> None:
        super().interrupt(stream)
        self._opinions.forget(stream)

    def hear(self, batch: Batch) -> None:
        self._opinions.add(batch)

    def cut(self, stream: int, total: Totals, position: int, ask: bool = True) -> None:
        """A turn that ends in doubt with no second opinion, as a short one may, gets one now."""
        turn, end = self._turns[stream], int(total[-1])
        if (
            ask
            and end - turn.first_frame >= OPINION_FRAMES
            and not any(opinion.lies_in(0, end) for opinion in turn.opinions)
            and self._doubts(stream, turn.until(total), position)
        ):
            begin = max(turn.first_frame, end - FIRST_STEPS * STEP_FRAMES)
            turn.opinions.insert(0, self._opinions.at_once(stream, begin, end))
        super().cut(stream, total, position)

    def _follow(
        self, streams: Ints, new: Checkpoints, judged: Judgement, bests: Ints, events: Events
    ) -> Iterator[int]:
        """After every few steps, the turn is reviewed."""
        is_step = new.entries[:, KIND] == STEP
        reviews = np.flatnonzero(is_step & (new.entries[:, NUMBER] % ANSWER_STEPS == 0)).tolist()
        begin = 0
        for review in reviews:
            yield from super()._follow(streams, new.part(begin, begin := review + 1), judged, bests, events)
            block, _, number, position = new.entries[review, :FIRST].tolist()
            self._review(events, int(streams[block]), position, number)
            yield block
        yield from super()._follow(streams, new.part(begin, len(is_step)), judged, bests, events)

    def _end(self, events: Events, stream: int, position: int, total: Totals) -> None:
        super()._end(events, stream, position, total)
        self._opinions.end(stream, int(total[-1]))

    def _announce(self, events: Events, stream: int, position: int, number: int, found: Verdict) -> None:
        opinions = self._turns[stream].opinions
        if opinions and opinions[0].due <= number:
            self._tell(events, stream, position, number)
        else:
            super()._announce(events, stream, position, number, found)

    def _review(self, events: Events, stream: int, position: int, number: int) -> None:
        """Take in the second opinion that is due, or ask for one if enough doubtful speech has come."""
        turn, totals = self._turns[stream], self._sums.totals[stream]
        if turn.opinions and turn.opinions[-1].due == number:
            self._take_in(events, stream, position, number)
        begin, end = max(turn.considered, turn.first_frame), number * STEP_FRAMES
        if end - begin < (LATER_STEPS if turn.opinions else FIRST_STEPS) * STEP_FRAMES:
            return
        begin = max(begin, end - LATER_STEPS * STEP_FRAMES)  # a change may have been found late
        turn.considered, total = end, totals[number % HISTORY]
        if not self._doubts(stream, so_far := turn.until(total), position):
            return
        fresh = total - totals[begin // STEP_FRAMES % HISTORY]
        if (
            not turn.opinions
            or self._verdict(stream, fresh, position).confidence >= _HOPELESS
            or self._doubts_voice(stream, so_far)
        ):
            turn.opinions = [*turn.opinions[1 - _MOST_OPINIONS :], self._opinions.ask(stream, begin, end)]

    def _doubts(self, stream: int, total: Totals, position: int) -> bool:
        return self.model.doubts(self._verdict(stream, total, position).confidence, self._threshold)

    def _doubts_voice(self, stream: int, total: Totals) -> bool:
        """Whether a turn with one opinion is still not surely of a voice that the stream knows."""
        if not self.model.embedding.stop or len(self._turns[stream].opinions) > 1:
            return False
        return max(self._voices_of(stream).margins(total), default=0) < _SURE_MARGIN

    def _take_in(self, events: Events, stream: int, position: int, number: int) -> None:
        """A new name for the speech that was asked about may also begin a new turn."""
        opinion, totals = self._turns[stream].opinions[-1], self._sums.totals[stream]
        first, last = opinion.begin // STEP_FRAMES, opinion.end // STEP_FRAMES
        total = with_opinions(totals[last % HISTORY] - totals[first % HISTORY], [opinion])
        found = verdict(self.model, total[:-1], int(total[-1]), self._threshold)
        is_new = self._label(found) not in (UNKNOWN, self._labels.speakers[stream])
        if is_new and first > self._labels.since[stream]:
            self._relabel(events, stream, position, number, found, number - first)
        else:
            self._tell(events, stream, position, number)

    def _tell(self, events: Events, stream: int, position: int, number: int) -> None:
        """Report the verdict on the whole turn so far, with the opinions that are due, if it is news."""
        turn = self._turns[stream]
        due = (opinion for opinion in turn.opinions if opinion.due <= number)
        total = with_opinions(self._so_far(stream, number), due)
        found = self._verdict(stream, total, position)
        if found.speaker is not None:  # otherwise the windows keep their label, or they would call it again
            self._labels.speakers[stream] = self._label(found)
        if turn.told is None or turn.told.speaker != found.speaker:
            self._provisional(events, stream, position, found, total)

    def _verdict(self, stream: int, total: Totals, position: int) -> Verdict:
        """With other odds for a speaker who is present."""
        best, confidence, scores = self._judged(total)
        odds = self._labels.presence.bonus(stream, best, total, position)
        return as_verdict(self.model, scores, raised(confidence, odds), int(total[-1]), self._threshold)
