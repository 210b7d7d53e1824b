"""Cuts a channel's speech into segments of a few seconds, each of one voice, and keeps their evidence."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes import front_end
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.similarity import wants_opinions

STEP_FRAMES = 6
"""A step is so many frames of speech, or fewer before a pause. Voices change only between steps."""
_MOST_STEPS = 40  # in a segment
_FRAMES_AT_ONCE = 3072
_AFTER_PAUSE, _AFTER_UTTERANCE = 0.6, 0.3  # the share of its cost that a change of voice has there


class Speech(NamedTuple):
    """What is kept of one channel: about 8 kB for each second of speech."""

    marks: NDArray[np.uint8]
    """Of every frame."""
    starts: Ints
    """[steps]: the first frame of each."""
    frames: Ints
    """[steps]"""
    voiceprints: Floats
    """[steps, size]"""
    bounds: Ints
    """Segment i holds the steps from `bounds[i]` to `bounds[i + 1]`."""
    totals: Floats
    """[segments, width + 1]: the summed evidence, with a second opinion if there is one, then the frames."""


def segmented(model: Model, rows: Iterable[Floats], cut_cost: float) -> Speech:
    """From a channel's feature rows, which may come in blocks of any size."""
    marks = bytearray()
    # A bytearray grows in place, where joining arrays would need twice the memory.
    starts, frames, voiceprints, lengths, totals = kept = [bytearray() for _ in range(5)]
    held, at = [], np.empty(0, np.int64)
    for block, last in _with_last(rows):
        speech = np.flatnonzero(block[:, 0] == SPEECH)
        held.append(block[speech])
        at = np.concatenate((at, len(marks) + speech))
        marks += block[:, 0].astype(np.uint8).tobytes()
        while len(at) > (0 if last else _FRAMES_AT_ONCE):
            joined, count = np.concatenate(held), min(len(at), _FRAMES_AT_ONCE)
            parts = _segments(model, joined[:count], at[:count], marks, cut_cost, count == len(at))
            for store, part in zip(kept, parts, strict=True):
                store += np.asarray(part).tobytes()
            done = int(parts[1].sum())
            held, at = [joined[done:]], at[done:]
        if not len(at):
            held.clear()
    return Speech(
        np.frombuffer(marks, np.uint8),
        np.frombuffer(starts, np.int64),
        np.frombuffer(frames, np.int64),
        np.frombuffer(voiceprints, np.float32).reshape(-1, model.voiceprint.stop - model.voiceprint.start),
        np.append(0, np.frombuffer(lengths, np.int64).cumsum()),
        np.frombuffer(totals, np.float32).reshape(-1, model.width + 1),
    )


def feature_rows(model: Model, blocks: Iterable[Floats]) -> Iterator[Floats]:
    return (rows for _, rows in front_end.run(front_end.stages(model.profile), blocks))


def change_costs(marks: NDArray[np.uint8], starts: Ints, frames: Ints, voiceprints: Floats) -> Floats:
    """For each step, the length of an average step's voiceprint, or less where people tend to take turns."""
    shares = np.ones(len(starts), np.float32)
    shares[1:][starts[1:] > starts[:-1] + frames[:-1]] = _AFTER_PAUSE
    shares[1:][np.minimum.reduceat(marks[starts[0] : starts[-1] + 1], starts - starts[0])[:-1] == 0] = (
        _AFTER_UTTERANCE
    )
    lengths = np.sqrt(np.einsum("ij,ij->i", voiceprints, voiceprints))
    return shares * np.float32(lengths.sum() * STEP_FRAMES / frames.sum())


def _with_last(blocks: Iterable[Floats]) -> Iterator[tuple[Floats, bool]]:
    block = None
    for block in blocks:
        yield block, False
    if block is not None:
        yield block[:0], True


def _segments(
    model: Model, rows: Floats, at: Ints, marks: bytearray, cut_cost: float, last: bool
) -> tuple[Ints, Ints, Floats, Ints, Floats]:
    """The fields of `Speech` for these speech rows, but for an unfinished segment at their end."""
    numbers = np.arange(len(at))
    run_began = np.maximum.accumulate(np.where(np.diff(at, prepend=-2) > 1, numbers, 0))
    firsts = np.flatnonzero((numbers - run_began) % STEP_FRAMES == 0)
    frames, sums = np.diff(firsts, append=len(at)), np.add.reduceat(model.evidence(rows), firsts)
    voiceprints = np.ascontiguousarray(sums[:, model.voiceprint])
    costs = change_costs(np.frombuffer(marks, np.uint8), at[firsts], frames, voiceprints)
    bounds = _best_cuts(voiceprints, np.float32(cut_cost) * costs)[: None if last else -1]
    steps, row_bounds = slice(bounds[-1]), np.append(firsts, len(at))[bounds]
    totals = np.add.reduceat(np.column_stack((sums, frames))[steps], bounds[:-1], dtype=np.float32)
    if wants_opinions(model):
        for total, begin, end in zip(totals, row_bounds, row_bounds[1:], strict=False):
            total[:-1] += model.second_opinion(rows[begin:end, model.audio])
    return at[firsts[steps]], frames[steps], voiceprints[steps], np.diff(bounds), totals


@kernel(fastmath={"reassoc"})
def _best_cuts(voiceprints: Floats, costs: Floats) -> Ints:
    """The bounds that make the segments' summed voiceprints longest, less the cost of each cut.

    The sum of one voice is nearly as long as its parts are together, and that of two voices is shorter.
    """
    count, size = voiceprints.shape
    best, begins = np.zeros(count + 1), np.zeros(count + 1, np.int64)
    total = np.empty(size, np.float32)
    for end in range(1, count + 1):
        best[end] = -np.inf
        for i in range(size):
            total[i] = 0
        for begin in range(end - 1, max(end - _MOST_STEPS, 0) - 1, -1):
            square = np.float32(0)
            for i in range(size):
                total[i] += voiceprints[begin, i]
                square += total[i] * total[i]
            gain = best[begin] + np.sqrt(square) - costs[begin]
            if gain > best[end]:
                best[end], begins[end] = gain, begin
    bounds, made = np.empty(count + 1, np.int64), count
    bounds[made] = count
    while bounds[made]:
        bounds[made - 1] = begins[bounds[made]]
        made -= 1
    return bounds[made:]
