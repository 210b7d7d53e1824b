"""A recording as runs of foreground speech, and the verdict on them all."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Batch, Floats
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH, Framer
from talkwire_nodes.speaker.foreground import PIECE_S, foreground_power, is_foreground, piece_powers
from talkwire_nodes.speaker.model import Model, spread
from talkwire_nodes.speaker.verdict import Verdict, verdict

_RUN_FRAMES = 256
_MOST_OPINIONS = 4  # runs of a recording, or about 16 s, beyond which an encoder learns little more
_NO_POWER = 1e-30  # keeps the ratio of two powers finite


class Run(NamedTuple):
    """A few seconds of speech."""

    rows: Floats
    """The feature rows of its foreground."""
    power: float
    """Of that foreground."""
    frames: int
    """Of all its speech."""


class _Octave:
    """Runs of like power: their total, and an even sample of them for a second opinion."""

    def __init__(self, model: Model) -> None:
        self.total = np.zeros(model.width + 1)
        self.sample: list[Floats] = []
        self._model, self._count, self._stride = model, 0, 1

    def add(self, rows: Floats) -> None:
        self.total[-1] += len(rows)
        if self._model.width:
            self.total[:-1] += self._model.summarise(rows)
        if self._model.sure_from and self._count % self._stride == 0:
            self.sample.append(rows[:, self._model.audio].copy())
            if len(self.sample) == 2 * _MOST_OPINIONS:
                self.sample, self._stride = self.sample[::2], 2 * self._stride
        self._count += 1


class Foreground(NamedTuple):
    total: NDArray[np.float64]
    """The summed evidence of the main voice, then its count of frames."""
    sample: list[Floats]
    """The audio of a few of its runs, for second opinions."""
    speech_frames: int
    """Of all the speech, faint or not."""


def foreground(model: Model, runs: Iterable[Run]) -> Foreground:
    """Runs of like power share a total, so memory is bounded although the loudest may come last."""
    octaves: defaultdict[int, _Octave] = defaultdict(lambda: _Octave(model))
    reference, speech_frames = 0.0, 0
    for rows, power, frames in runs:
        reference, speech_frames = reference or power, speech_frames + frames
        octaves[round(math.log2(power / reference))].add(rows)
    kept = [own for octave, own in octaves.items() if is_foreground(2.0**octave, 2.0 ** max(octaves))]
    total = sum((own.total for own in kept), np.zeros(model.width + 1))
    sample = spread([audio for own in kept for audio in own.sample], _MOST_OPINIONS)
    return Foreground(total, sample, speech_frames)


def judge_runs(model: Model, runs: Iterable[Run], threshold: float | None = None) -> Verdict:
    total, sample, speech_frames = foreground(model, runs)
    found = verdict(model, total[:-1], int(total[-1]), threshold)
    if found.best is not None and model.doubts(found.confidence, threshold):
        for audio in sample:
            total[:-1] += model.second_opinion(audio)
        found = verdict(model, total[:-1], int(total[-1]), threshold)
    return found._replace(speech_s=speech_frames * model.hop / RATE)


def speech_runs(model: Model | type[Model], blocks: Iterable[Floats]) -> Iterator[Run]:
    """Runs that only the audio decides. The last takes the remainder."""
    held: list[tuple[Floats, Floats]] = []
    count = 0
    for rows, powers in _feature_rows(model, blocks):
        if (speech := rows[:, 0] == SPEECH).any():
            held.append((rows[speech], powers[speech]))
            count += len(held[-1][0])
        if count >= 2 * _RUN_FRAMES:
            rows, powers = map(np.concatenate, zip(*held, strict=True))
            while len(rows) >= 2 * _RUN_FRAMES:
                yield _run(rows[:_RUN_FRAMES], powers[:_RUN_FRAMES], model.hop)
                rows, powers = rows[_RUN_FRAMES:], powers[_RUN_FRAMES:]
            held, count = [(rows, powers)], len(rows)
    if held:
        rows, powers = map(np.concatenate, zip(*held, strict=True))
        yield _run(rows, powers, model.hop)


def _run(rows: Floats, powers: Floats, hop: int) -> Run:
    size = round(PIECE_S * RATE / hop)
    power = foreground_power(pieces := piece_powers(powers, size))
    kept = is_foreground(pieces, power)
    return Run(rows if kept.all() else rows[kept.repeat(size)[: len(rows)]], power + _NO_POWER, len(rows))


def _feature_rows(model: Model | type[Model], blocks: Iterable[Floats]) -> Iterator[tuple[Floats, Floats]]:
    """Rows, and the power of the hop of audio with which each begins."""
    hops, powers = Framer(model.hop, model.hop), np.empty(0, np.float32)
    for samples, rows in front_end.run(front_end.stages(model.profile), blocks):
        cut = hops.cut(Batch.one(0, 0, samples))
        whole = cut.signal[: len(cut.starts) * model.hop].reshape(-1, model.hop)
        powers = np.concatenate((powers, whole.var(1)))
        yield rows, powers[: len(rows)]
        powers = powers[len(rows) :]
