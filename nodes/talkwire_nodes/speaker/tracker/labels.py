"""Each stream's label, which is the speaker last reported, and the judgements that call it into question."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.state import with_fresh_row, with_row
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.similarity import Calibration
from talkwire_nodes.speaker.tracker.change import LEAST_STEPS, cut_gain
from talkwire_nodes.speaker.tracker.presence import Presence, bonus, raised
from talkwire_nodes.speaker.tracker.running_sums import (
    BLOCK,
    FIRST,
    HISTORY,
    KIND,
    NUMBER,
    POSITION,
    STEP,
    STEP_FRAMES,
    STOP,
    WINDOWS,
    Checkpoints,
    RunningSums,
    Totals,
)

PATIENCE = 12
"""Steps after which a turn with no name is reported as unknown."""
UNKNOWN, UNREPORTED = -1, -2
"""Labels that are no speaker's number: reported as unknown, and not yet reported."""
NEW_VOICE = -1
"""In place of a stop's window: the voice has changed, whoever's it is."""
_NAME_MARGINS = np.array((1, 0.4, 0, 0))
"""For each window, the share of the calibration's `early_margin` above the threshold that a name needs."""
_LOSS_MARGINS = np.array((-np.inf, -1.5, -0.5, 0))
"""For each window, the log odds above the threshold below which the named speaker has stopped."""
_HELD_MARGINS = _LOSS_MARGINS - 2.5
"""The same, while the voiceprints show no change."""
_CLOSED_SET_ODDS = 2.5
"""Stands in for the log odds of a threshold of 0, at which every doubt would be a change of speaker."""
_NAME, _LOSS, _HELD = range(3)
_FADING = 0.98  # at each step, of the mean length of the shortest window's voiceprint


class Stop(NamedTuple):
    """A checkpoint that needs an event."""

    entry: int
    window: int
    """At a step, the row of the judgement that disagrees with the label, or `NEW_VOICE`."""


class Labels:
    def __init__(self, model: Model, threshold: float, calibration: Calibration, streams: int) -> None:
        self.speakers = np.full(streams, UNREPORTED)
        self.since = np.zeros(streams, np.int64)
        """The number of the checkpoint at which each stream's turn began."""
        self.began: Totals = np.zeros((streams, model.voiceprint.stop - model.voiceprint.start))
        """The total of the voiceprint there."""
        self.presence = Presence(model, calibration, streams)
        self._lengths = np.zeros((streams, 2))  # fading sums: of the shortest window's length, and of 1
        self._voiceprint = model.voiceprint
        odds = math.log(threshold / max(1 - threshold, 1e-9)) if threshold else _CLOSED_SET_ODDS
        margins = np.stack((calibration.early_margin * _NAME_MARGINS, _LOSS_MARGINS, _HELD_MARGINS))
        self._limits = 1 / (1 + np.exp(-odds - margins))
        if not threshold:  # somebody is always named, so only another's long lead ends a turn
            self._limits[_LOSS:] = np.where(WINDOWS >= PATIENCE, np.finfo(float).tiny, 0)  # 0 turns it off
        self._costs = calibration.change_cost, calibration.doubt_cost

    def reset(self, stream: int) -> None:
        self.speakers, self.since = with_row(self.speakers, stream), with_row(self.since, stream)
        self.began, self._lengths = with_fresh_row(self.began, stream), with_fresh_row(self._lengths, stream)
        self.presence.forget(stream)

    def begin(self, stream: int, number: int = 0, total: Totals | None = None) -> None:
        """A turn begins with the utterance, or at a checkpoint that has this total."""
        self.speakers[stream], self.since[stream] = UNREPORTED, number
        self.began[stream] = 0 if total is None else total[self._voiceprint]

    def usual_length(self, stream: int) -> float:
        """Of the shortest window's voiceprint. The costs of a change are in these."""
        return self._lengths[stream, 0] / max(self._lengths[stream, 1], 1)

    def stops(
        self, streams: Ints, new: Checkpoints, bests: Ints, confidences: Floats, sums: RunningSums
    ) -> Iterator[Stop]:
        """Files the new checkpoints in `sums`, pausing after each that needs an event.

        `bests` and `confidences` are of the windows. The latter are changed for speakers who are present.
        """
        arguments = (
            *(streams, *new, self._voiceprint.start, bests, confidences),
            *(sums.totals, sums.positions, self.speakers, self.since, self.began, self._lengths),
            *(
                self._limits,
                *self._costs,
                self.presence.slots,
                self.presence.voiceprints,
                self.presence.shape,
            ),
        )
        entry = 0
        while entry < len(new.entries):
            entry, window = _watch(entry, *arguments)
            if entry < len(new.entries):
                yield Stop(entry, window)
                entry += 1


@kernel(fastmath={"reassoc"})
def _watch(
    entry: int,
    streams: Ints,
    entries: Ints,
    totals: Totals,
    sums: Floats,
    frames: Ints,
    windows: Ints,
    voiceprint_at: int,
    bests: Ints,
    confidences: Floats,
    history: Totals,
    positions: Ints,
    labels: Ints,
    since: Ints,
    began: Totals,
    lengths: Totals,
    limits: Totals,
    change_cost: float,
    doubt_cost: float,
    slots: Ints,
    voiceprints: Floats,
    shape: Totals,
) -> tuple[int, int]:
    """Returns the first `Stop` from `entry` on, or one beyond the last entry."""
    while entry < len(entries):
        stream, number, now = streams[entries[entry, BLOCK]], entries[entry, NUMBER], entries[entry, POSITION]
        kept, total = history[stream, number % HISTORY], totals[entry]
        for j in range(len(total)):
            kept[j] = total[j]
        positions[stream, number % HISTORY] = now
        if entries[entry, KIND] != STEP:
            return entry, 0
        rows = range(entries[entry, FIRST], entries[entry, STOP])
        label, age, gain = labels[stream], number - since[stream], 0.0
        for row in rows:
            own, length = cut_gain(began[stream], total[voiceprint_at:], sums[row, voiceprint_at:])
            if windows[row] == 0 and number >= WINDOWS[0]:
                lengths[stream, 0] = _FADING * lengths[stream, 0] + length
                lengths[stream, 1] = _FADING * lengths[stream, 1] + 1
            if WINDOWS[windows[row]] + LEAST_STEPS > age:
                break
            gain = max(gain, own)
        usual = lengths[stream, 0] / max(lengths[stream, 1], 1)
        for row in rows:
            window, steps, best = windows[row], frames[row] // STEP_FRAMES, bests[row]
            if steps > age:
                break
            if best >= 0:
                recent = sums[row, voiceprint_at:]
                odds = bonus(slots, voiceprints, shape, stream, best, recent, frames[row], now)
                confidences[row] = raised(confidences[row], odds)
            named = best != label and best >= 0 and confidences[row] >= limits[_NAME, window]
            doubted = label >= 0 and steps == WINDOWS[window] and limits[_LOSS, window] > 0
            doubted &= gain >= doubt_cost * usual or window == len(WINDOWS) - 1
            least = limits[_LOSS if gain > doubt_cost * usual else _HELD, window]
            lost = doubted and (best != label or confidences[row] < least)
            if named or lost or (label == UNREPORTED and steps >= PATIENCE):
                return entry, row
        if gain > change_cost * usual:
            return entry, NEW_VOICE
        entry += 1
    return entry, 0
