"""What is said of one span of speech."""

from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import Model


class Verdict(NamedTuple):
    """Who is talking in a span of speech."""

    speaker: str | None
    """`best` if the confidence reaches the threshold; otherwise the voice is unknown."""
    best: str | None
    """The nearest enrolled speaker; None without speech or speakers."""
    confidence: float
    """0 to 1, that `best` is the one talking."""
    scores: dict[str, float]
    """For every enrolled speaker; higher is nearer."""
    speech_s: float
    """Seconds of speech, without pauses."""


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
