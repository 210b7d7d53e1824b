"""Cuts the blocks of many streams into overlapping frames."""

from typing import NamedTuple

import numpy as np

from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.stage import Stage

SPEECH = 2
"""The mark of speech. Padding and pauses are marked 1, and what lies outside an utterance 0."""
MAX_WINDOW = 8192
_FAINTEST, _LOUDEST = np.float32(1e-12), np.float32(1e12)


class Frames(NamedTuple):
    """The frames that a batch completed. Frame i is `signal[starts[i]:][:window]`."""

    signal: Floats
    starts: Ints
    marks: Floats
    """The mark of each frame's middle sample; `SPEECH` if the audio is unmarked."""
    positions: Ints
    """For each block of the batch, the sample position of its first frame."""
    bounds: Ints
    """Block i completed the frames from `bounds[i]` to `bounds[i + 1]`."""


class Framer(Stage):
    """A stage that works on frames. Frame k begins `k * hop` samples into its stream; none is padded."""

    def __init__(self, window: int, hop: int) -> None:
        if not 1 <= hop <= window <= MAX_WINDOW:
            raise ValueError(f"expected 1 <= hop <= window <= {MAX_WINDOW}, found {hop} and {window}")
        self.window, self.hop = window, hop
        # A row holds the samples of unfinished frames, then their marks; the next position, then the count.
        super().__init__(window + window // hop + 1, 2)

    def cut(self, batch: Batch) -> Frames:
        """Takes plain or marked audio."""
        audio = batch.data if batch.data.ndim == 2 else batch.data.reshape(-1, 1)
        return Frames(
            *cut_frames(audio, batch.streams, batch.bounds, self.floats, self.integers, self.window, self.hop)
        )


@kernel(inline="always")
def in_range(sample: np.float32) -> np.float32:
    """The sample, or zero if its square could overflow or be subnormal, which is slow on many CPUs."""
    return sample if (abs(sample) > _FAINTEST) & (abs(sample) < _LOUDEST) else np.float32(0)


@kernel()
def cut_frames(
    audio: Floats, streams: Ints, bounds: Ints, held: Floats, counters: Ints, window: int, hop: int
) -> tuple[Floats, Ints, Floats, Ints, Ints]:
    """The fields of `Frames`. The signal is each stream's held and new samples, then a window of zeros."""
    positions, frame_bounds = np.empty(len(streams), np.int64), np.empty(len(bounds), np.int64)
    length = frame_bounds[0] = 0
    for block in range(len(streams)):
        count = counters[streams[block], 1] + bounds[block + 1] - bounds[block]
        frame_bounds[block + 1] = frame_bounds[block] + (
            (count - window) // hop + 1 if count > window - 1 else 0
        )
        length += count
    signal = np.empty(length + window, np.float32)
    starts, marks = np.empty(frame_bounds[-1], np.int64), np.empty(frame_bounds[-1], np.float32)
    flat, marked = audio.reshape(audio.size), audio.shape[1] == 2
    begin = 0
    for block in range(len(streams)):
        stream, first = streams[block], frame_bounds[block]
        row, old, new = held[stream], counters[stream, 1], bounds[block + 1] - bounds[block]
        frames = frame_bounds[block + 1] - first
        kept, fresh, source = signal[begin:], signal[begin + old :], flat[bounds[block] * audio.shape[1] :]
        for i in range(old):
            kept[i] = row[i]
        if marked:  # two loops, as only a constant stride is vectorised
            for i in range(new):
                fresh[i] = in_range(source[2 * i])
        else:
            for i in range(new):
                fresh[i] = in_range(source[i])
        frame, middle = 0, window // 2 - old
        while middle < new:
            mark = (
                row[window + frame]
                if middle < 0
                else source[2 * middle + 1]
                if marked
                else np.float32(SPEECH)
            )
            if frame < frames:
                starts[first + frame], marks[first + frame] = begin + frame * hop, mark
            else:
                row[window + frame - frames] = mark
            frame, middle = frame + 1, middle + hop
        rest = kept[frames * hop : old + new]
        for i in range(len(rest)):
            row[i] = rest[i]
        positions[block] = counters[stream, 0]
        counters[stream, 0] += frames * hop
        counters[stream, 1] = len(rest)
        begin += old + new
    for i in range(window):
        signal[length + i] = 0
    return signal, starts, marks, positions, frame_bounds
