"""Each stream's label, which is the speaker last reported, and the judgements that call it into question."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.state import with_row
from talkwire_nodes.speaker.model import Judgement, Model
from talkwire_nodes.speaker.tracker.presence import Presence, bonus, raised, remember
from talkwire_nodes.speaker.tracker.running_sums import (
    BLOCK,
    HISTORY,
    KIND,
    NUMBER,
    POSITION,
    STEP,
    Checkpoints,
    RunningSums,
    Totals,
)

WINDOWS = np.array((4, 7, 12, 24))
"""In steps of speech: 0.4 s for a quick name, up to 2.3 s for a sure one."""
PATIENCE = 12
"""Steps after which a turn with no name is reported as unknown."""
UNKNOWN, UNREPORTED = -1, -2
"""Labels that are no speaker's number: reported as unknown, and not yet reported."""
_NAME_MARGINS = np.array((1.25, 0.5, 0, 0))
"""For each window, the log odds above the threshold at which it names a new speaker."""
_LOSS_MARGINS = np.array((-np.inf, -1.5, -0.5, 0))
"""The same, below which it says that the named speaker has stopped."""
_PRESENT_MARGINS = np.array((np.inf, np.inf, 0, 0))
"""The same, from which the speaker counts as present in the stream."""
_CLOSED_SET_ODDS = 2.5
"""Stands in for the log odds of a threshold of 0, at which every doubt would be a change of speaker."""
_NAME, _LOSS, _PRESENT = range(3)


class Stop(NamedTuple):
    """A checkpoint that needs an event."""

    entry: int
    window: int
    """At a step, the row of the judgement that disagrees with the label."""


class Labels:
    def __init__(self, model: Model, threshold: float, streams: int) -> None:
        self.speakers = np.full(streams, UNREPORTED)
        self.since = np.zeros(streams, np.int64)
        """The number of the checkpoint at which each stream's turn began."""
        self._voiceprint = model.voiceprint
        self.presence = Presence.of_nobody(streams, model.voiceprint.stop - model.voiceprint.start)
        odds = math.log(threshold / max(1 - threshold, 1e-9)) if threshold else _CLOSED_SET_ODDS
        self._limits = 1 / (1 + np.exp(-odds - np.stack((_NAME_MARGINS, _LOSS_MARGINS, _PRESENT_MARGINS))))
        if not threshold:  # somebody is always named, so only another's long lead ends a turn
            self._limits[_LOSS] = np.where(
                WINDOWS >= PATIENCE, np.finfo(float).tiny, 0
            )  # 0 turns a window off

    def reset(self, stream: int) -> None:
        self.speakers, self.since = with_row(self.speakers, stream), with_row(self.since, stream)
        self.presence = self.presence.without(stream)

    def begin(self, stream: int) -> None:
        """An utterance begins."""
        self.speakers[stream], self.since[stream] = UNREPORTED, 0

    def stops(self, streams: Ints, new: Checkpoints, judged: Judgement, sums: RunningSums) -> Iterator[Stop]:
        """Files the new checkpoints in `sums`, pausing after each that needs an event.

        The judgement's confidences are raised in place for speakers who are present.
        """
        bests = judged.scores.argmax(1) if judged.scores.size else np.full(len(new.sums), UNKNOWN)
        arguments = (
            *(streams, new.entries, new.totals, new.sums, self._voiceprint.start, bests, judged.confidence),
            *(sums.totals, sums.positions, self.speakers, self.since, self._limits, self.presence),
        )
        entry = row = 0
        while entry < len(new.entries):
            entry, row, window = _watch(entry, row, *arguments)
            if entry < len(new.entries):
                yield Stop(entry, window)
                entry += 1


@kernel()
def _watch(
    entry: int,
    row: int,
    streams: Ints,
    entries: Ints,
    totals: Totals,
    sums: Floats,
    voiceprint_at: int,
    bests: Ints,
    confidences: Floats,
    history: Totals,
    positions: Ints,
    labels: Ints,
    since: Ints,
    limits: Totals,
    presence: Presence,
) -> tuple[int, int, int]:
    """Returns the first entry that needs an event, the next one's first row of `sums`, and `Stop.window`."""
    while entry < len(entries):
        stream, number, now = streams[entries[entry, BLOCK]], entries[entry, NUMBER], entries[entry, POSITION]
        kept, total = history[stream, number % HISTORY], totals[entry]
        for j in range(len(total)):
            kept[j] = total[j]
        positions[stream, number % HISTORY] = now
        if entries[entry, KIND] != STEP:
            return entry, row, 0
        label, first, row = labels[stream], row, row + len(WINDOWS)
        for window in range(len(WINDOWS)):
            steps, at = min(WINDOWS[window], number), first + window
            if steps > number - since[stream]:
                break
            best, alone = bests[at], confidences[at]
            if best >= 0:
                voiceprint = sums[at, voiceprint_at:]
                confidences[at] = raised(alone, bonus(presence, stream, best, voiceprint, now))
                if alone >= limits[_PRESENT, window]:
                    remember(presence, stream, best, voiceprint, now)
            named = best != label and best >= 0 and confidences[at] >= limits[_NAME, window]
            doubted = label >= 0 and steps == WINDOWS[window] and limits[_LOSS, window] > 0
            lost = doubted and (best != label or confidences[at] < limits[_LOSS, window])
            if named or lost or (label == UNREPORTED and steps >= PATIENCE):
                return entry, row, at
            if steps == number:
                break
        entry += 1
    return entry, row, 0
