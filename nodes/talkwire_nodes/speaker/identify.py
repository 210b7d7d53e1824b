"""Who is talking in one recording, taken as a whole."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes import front_end
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.speaker.model import RATE, Model

_SLICE = 1 << 16  # samples: a block of any size goes through in pieces that fit the cache
_RUN_FRAMES = 256


class Verdict(NamedTuple):
    speaker: str | None
    """`best` if the confidence reaches the threshold; otherwise the voice is unknown."""
    best: str | None
    """The nearest enrolled speaker; None without speech or speakers."""
    confidence: float
    """0 to 1, that `best` is the one talking."""
    scores: dict[str, float]
    """For every enrolled speaker; higher is nearer."""
    speech_s: float


def identify(model: Model, blocks: Iterable[Floats], threshold: float | None = None) -> Verdict:
    """Judge 16 kHz mono audio, in constant memory. The verdict does not depend on the sizes of the blocks."""
    if isinstance(blocks, np.ndarray) and blocks.ndim == 1:
        blocks = [blocks]
    total, frames = np.zeros(model.width), 0
    for run in speech_runs(model, blocks):
        frames += len(run)
        if model.names:
            total += model.summarise(run)
    return verdict(model, total, frames, threshold)


def verdict(model: Model, total: np.ndarray, frames: int, threshold: float | None = None) -> Verdict:
    """Judge one span from its summed evidence."""
    if not (frames and model.names):
        return Verdict(None, None, 0.0, {}, frames * model.hop / RATE)
    scores, confidences = model.judge(total[None].astype(np.float32), np.array([frames], np.int64))
    return as_verdict(model, scores[0], float(confidences[0]), frames, threshold)


def as_verdict(
    model: Model, scores: Floats, confidence: float, frames: int, threshold: float | None
) -> Verdict:
    """From one span's part of a judgement."""
    best = model.names[scores.argmax()] if model.names else None
    named = confidence >= (model.threshold if threshold is None else threshold)
    by_name = dict(zip(model.names, scores.tolist(), strict=True))
    return Verdict(best if named else None, best, confidence, by_name, frames * model.hop / RATE)


def speech_runs(model: Model | type[Model], blocks: Iterable[Floats]) -> Iterator[Floats]:
    """The feature rows that are speech, in runs that only the audio decides. The last takes the remainder."""
    held: list[Floats] = []
    for rows in _feature_rows(model, blocks):
        held.append(rows[rows[:, 0] == SPEECH])
        speech = np.concatenate(held)
        while len(speech) >= 2 * _RUN_FRAMES:
            yield speech[:_RUN_FRAMES]
            speech = speech[_RUN_FRAMES:]
        held = [speech]
    if len(held[0]):
        yield held[0]


def _feature_rows(model: Model | type[Model], blocks: Iterable[Floats]) -> Iterator[Floats]:
    stages = front_end.stages(model.profile)
    for block in blocks:
        for begin in range(0, len(block), _SLICE):
            data = block[begin : begin + _SLICE]
            for stage in stages:
                data = stage.process(data)
            yield data
    rest = stages[0].flush()
    for stage in stages[1:]:
        rest = np.concatenate((stage.process(rest), stage.flush()))
    yield rest
