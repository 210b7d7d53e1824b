"""Running totals of each stream's evidence, so that any recent span of speech is one subtraction."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.state import with_row

Totals = NDArray[np.float64]
"""Summed evidence, then the count of frames, in the last axis."""

STEP_FRAMES = 6
"""Speech frames from one checkpoint to the next."""
WINDOWS = np.array((4, 7, 12, 24))
"""In steps of speech: 0.4 s for a quick name, up to 2.3 s for a sure one."""
_EVERY = np.array((1, 2, 3, 6))
"""A window is summed at every so many steps. A long one changes little from one step to the next."""
HISTORY = 32
"""Checkpoints that a stream keeps."""
START, STEP, END = range(3)
BLOCK, KIND, NUMBER, POSITION, FIRST, STOP = range(6)
_POSITION, _OPEN, _NUMBER, _FRAMES_IN_STEP, _HEARD = range(5)


class Checkpoints(NamedTuple):
    """What a batch brought: starts of utterances, steps of speech and ends, in order within each block."""

    entries: Ints
    """[n, 6]: the block, the kind, the number within the utterance from 0, the sample position, and the range
    of its rows in the last three fields."""
    totals: Totals
    """[n, width + 1], since the start of the utterance."""
    sums: Floats
    """[rows, width]: for each STEP, the evidence of the windows that end there, from the shortest."""
    frames: Ints
    """[rows]. A window stops short at the start of its utterance."""
    windows: Ints
    """[rows]: the place of each in `WINDOWS`."""

    def part(self, begin: int, end: int) -> "Checkpoints":
        return self._replace(entries=self.entries[begin:end], totals=self.totals[begin:end])


class RunningSums:
    """The reader of `Checkpoints` files each in `totals` and `positions`, at its number modulo `HISTORY`."""

    def __init__(self, width: int, hop: int) -> None:
        self._hop = hop
        self._counters = np.zeros((1, 5), np.int64)
        self.running: Totals = np.zeros((1, width + 1))
        self.totals: Totals = np.zeros((1, HISTORY, width + 1))
        self.positions: Ints = np.zeros((1, HISTORY), np.int64)

    @property
    def reached(self) -> Ints:
        """For each stream, the position after its latest frame."""
        return self._counters[:, _POSITION]

    def frames_to_step(self, stream: int) -> int:
        return STEP_FRAMES - self._counters.item(stream, _FRAMES_IN_STEP)

    def reset(self, stream: int, position: int) -> None:
        self._counters, self.running, self.totals, self.positions = (
            with_row(array, stream) for array in (self._counters, self.running, self.totals, self.positions)
        )
        if self._counters[stream, _HEARD]:  # an unused row stays untouched, and so takes no memory
            self.running[stream] = self.totals[stream] = 0
        self._counters[stream] = position, 0, 0, 0, 0

    def restart(self, width: int) -> Ints:
        """Forget all evidence, and go on with another width. Returns the streams that are in an utterance."""
        self.running = np.zeros((len(self.running), width + 1))
        self.totals = np.zeros((len(self.totals), HISTORY, width + 1))
        self.positions[:, 0] = self.reached
        self._counters[:, _NUMBER] = self._counters[:, _FRAMES_IN_STEP] = 0
        return np.flatnonzero(self._counters[:, _OPEN])

    def add(self, batch: Batch, evidence: Floats, last: bool) -> Checkpoints:
        """Take feature rows, and the evidence of those that are speech. With `last`, utterances end."""
        state = self._counters, self.running, self.totals
        return Checkpoints(*_add(batch.data, batch.streams, batch.bounds, evidence, last, *state, self._hop))


@kernel()
def _add(
    rows: Floats,
    streams: Ints,
    bounds: Ints,
    evidence: Floats,
    last: bool,
    counters: Ints,
    running: Totals,
    history: Totals,
    hop: int,
) -> tuple[Ints, Totals, Floats, Ints, Ints]:
    width = evidence.shape[1]
    most_steps = min(len(evidence), len(evidence) // STEP_FRAMES + len(streams))
    most = most_steps + 2 * len(streams)
    for t in range(1, len(rows)):
        most += (rows[t, 0] == 0) != (rows[t - 1, 0] == 0)
    entries, totals = np.empty((most, 6), np.int64), np.empty((most, width + 1))
    sums = np.empty((most_steps * len(WINDOWS), width), np.float32)
    frames, windows = np.empty(len(sums), np.int64), np.empty(len(sums), np.int64)
    heard = made = spans = 0
    for block in range(len(streams)):
        stream, first, t, stop = streams[block], made, bounds[block], bounds[block + 1]
        while t < stop or (last and counters[stream, _OPEN]):
            mark = rows[t, 0] if t < stop else np.float32(0)
            if mark != 0 and not counters[stream, _OPEN]:
                kind = START
                counters[stream, _OPEN], counters[stream, _NUMBER] = 1, -1
                counters[stream, _FRAMES_IN_STEP], counters[stream, _HEARD] = 0, 1
                for j in range(width + 1):
                    running[stream, j] = 0
            elif mark == 0 and counters[stream, _OPEN]:
                kind, counters[stream, _OPEN] = END, 0
            else:
                t += 1
                counters[stream, _POSITION] += hop
                if mark != SPEECH:
                    continue
                total, row = running[stream], evidence[heard]
                for j in range(width):
                    total[j] += row[j]
                total[width] += 1
                heard += 1
                counters[stream, _FRAMES_IN_STEP] += 1
                if counters[stream, _FRAMES_IN_STEP] < STEP_FRAMES:
                    continue
                kind, counters[stream, _FRAMES_IN_STEP] = STEP, 0
            counters[stream, _NUMBER] += 1
            number, total = counters[stream, _NUMBER], totals[made]
            entries[made, BLOCK], entries[made, KIND] = block, kind
            entries[made, NUMBER], entries[made, POSITION] = number, counters[stream, _POSITION]
            for j in range(width + 1):
                total[j] = running[stream, j]
            entries[made, FIRST] = spans
            for window in range(len(WINDOWS) if kind == STEP else 0):
                if number % _EVERY[window] or (window and number <= WINDOWS[window - 1]):
                    continue
                back = min(WINDOWS[window], number)
                before = (
                    totals[made - back]
                    if made - back >= first
                    else history[stream, (number - back) % HISTORY]
                )
                span = sums[spans]
                for j in range(width):
                    span[j] = total[j] - before[j]
                frames[spans], windows[spans] = back * STEP_FRAMES, window
                spans += 1
            entries[made, STOP] = spans
            made += 1
    return entries[:made], totals[:made], sums[:spans], frames[:spans], windows[:spans]
