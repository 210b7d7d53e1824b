"""Follows who is talking in live streams.

After every step of a few frames of speech, the model judges several windows that end there. A kernel reads
those judgements and the windows' voiceprints, and stops only where one disagrees with the stream's label or
its voice. Python then finds where the turn changed, and writes the events.
"""

import numpy as np

from talkwire.frames import Batch, Floats
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.similarity import wants_opinions
from talkwire_nodes.speaker.tracker.follower import Follower
from talkwire_nodes.speaker.tracker.review import Reviewer
from talkwire_nodes.speaker.tracker.running_sums import RunningSums
from talkwire_nodes.speaker.tracker.turns import Events, Turn
from talkwire_nodes.speaker.tracker.voices import Voices


class Tracker:
    """Feature rows to events, for many streams. Events do not depend on how rows are cut into batches.

    `threshold` is the confidence from which a speaker is named; unless given, the model's own.
    """

    def __init__(self, model: Model, threshold: float | None = None) -> None:
        self._threshold = threshold
        self._sums = RunningSums(model.width, model.hop)
        self._turns: dict[int, Turn] = {}
        self._voices: dict[int, Voices] = {}
        self._adopt(model)
        self.reset()

    def reset(self, stream: int = 0, position: int = 0) -> None:
        """Begin a stream. Nothing is left of the one that had its number."""
        self._sums.reset(stream, position)
        self._follower.forget(stream)

    def resume(self, stream: int, position: int) -> None:
        """Go on after `finish` and a gap, with the voices that the stream has had."""
        self._sums.reset(stream, position)
        self._follower.interrupt(stream)

    def use(self, model: Model) -> None:
        """Go on with other speakers of the same profile. Turns in progress are cut here."""
        totals, reached, names = self._sums.running, self._sums.reached, set(model.names)
        for stream in self._sums.restart(model.width).tolist():
            # To ask for second opinions in every stream at once would hold all up.
            self._follower.cut(stream, totals[stream], int(reached[stream]), ask=False)
            owed = [ended.among(names) for ended in self._turns[stream].owed]
            self._turns[stream] = Turn(self._turns[stream].start, owed=owed)
        self._adopt(model)
        for voices in self._voices.values():
            voices.use(model, self._follower.calibration)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        """Events for the same streams. No later event has a time before its block's position."""
        new = self._sums.add(batch, self._evidence(batch), last)
        self._follower.hear(batch)
        events, bounds = Events(), np.zeros(len(batch.bounds), np.int64)
        if len(new.entries):
            for block in self._follower.follow(batch.streams, new, events):
                bounds[block + 1] = len(events)
            np.maximum.accumulate(bounds, out=bounds)
        return Batch(batch.streams, self._sums.reached[batch.streams], bounds, list(events))

    def finish(self, stream: int = 0) -> Batch:
        """The stream has ended, and with it any utterance."""
        return self.step(Batch.one(stream, 0, np.empty((0, 1), np.float32)), last=True)

    def frames_to_step(self, stream: int) -> int:
        """Fewer frames of an utterance than these bring no event."""
        return self._sums.frames_to_step(stream)

    def _adopt(self, model: Model) -> None:
        kind = Reviewer if wants_opinions(model) else Follower
        self.model, self._follower = (
            model,
            kind(model, self._threshold, self._sums, self._turns, self._voices),
        )

    def _evidence(self, batch: Batch) -> Floats:
        """A row for each speech frame of the batch."""
        speech = batch.data[batch.data[:, 0] == SPEECH]
        if len(speech) and self.model.width:
            return np.require(self.model.evidence(speech), np.float32, ["C", "W"])
        return np.zeros((len(speech), self.model.width), np.float32)
