"""The default profile: codebooks adapted from a background codebook. tools/train/standard.py makes that."""

import functools
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats, Ints
from talkwire_nodes import front_end
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.mfcc import Mfcc
from talkwire_nodes.speaker.codebooks import Codebooks
from talkwire_nodes.speaker.model import Judgement, Model, Progress, Voices

CODES, COEFFICIENTS = 64, 48
PARAMETERS = files("talkwire_nodes.speaker") / "standard.npz"
_RELEVANCE = 8


@functools.cache
def parameters() -> dict[str, Floats]:
    with PARAMETERS.open("rb") as file, np.load(file) as stored:
        return dict(stored)


def speech_vectors(clips: Sequence[Floats]) -> Floats:
    rows = np.concatenate([front_end.extract("standard", clip) for clip in clips])
    return rows[rows[:, 0] == SPEECH, 1:]


def adapt(background: Floats, frames: Floats) -> Floats:
    """Each code moves towards the mean of its frames, the further the more there are."""
    members = Codebooks(background[None]).nearest(frames) == np.arange(CODES)[:, None]
    sums = members @ frames + _RELEVANCE * background
    return (sums / (members.sum(1, keepdims=True) + _RELEVANCE)).astype(np.float32)


class StandardModel(Model):
    """Scores are log odds of each speaker against a stranger."""

    profile = "standard"
    version = 1
    hop = 256
    threshold = 0.7

    def __init__(self, names: Sequence[str], codes: Floats) -> None:
        self.names, self.width = tuple(names), len(names)
        self.books = Codebooks(np.concatenate((parameters()["background"][None], codes)))

    @classmethod
    def features(cls) -> Mfcc:
        return Mfcc(COEFFICIENTS, 512, cls.hop, bands=72, low_hz=62.5, high_hz=7000)

    @classmethod
    def train(cls, voices: Voices, progress: Progress, kept: Self | None = None, **options: str) -> Self:
        known = dict(zip(kept.names, kept.arrays()["codes"], strict=True)) if kept else {}
        codes = np.empty((len(voices), CODES, COEFFICIENTS), np.float32)
        for done, name in enumerate(voices):
            if name not in known:
                if not len(frames := speech_vectors(voices[name])):
                    raise TalkwireError(f"{name}: the enrolment audio holds no speech")
                known[name] = adapt(parameters()["background"], frames * parameters()["scale"])
            codes[done] = known[name]
            progress(done + 1, len(voices))
        return cls(list(voices), codes)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"codes": self.books.codes[1:].copy()}

    @classmethod
    def load(cls, names: Sequence[str], arrays: Mapping[str, NDArray[Any]], **options: str) -> Self:
        codes, shape = arrays.get("codes"), (len(names), CODES, COEFFICIENTS)
        if codes is None or codes.dtype != np.float32 or codes.shape != shape or not np.isfinite(codes).all():
            raise ValueError(f"expected finite float32 codes of shape {shape}")
        return cls(names, codes)

    def evidence(self, frames: Floats) -> Floats:
        distortions = self.books.distortions(frames[:, 1:] * parameters()["scale"])
        return distortions[:, :1] - distortions[:, 1:]

    def judge(self, sums: Floats, frames: Ints) -> Judgement:
        slope, offset = parameters()["calibration"]
        counts = np.maximum(frames, 1).astype(np.float32)[:, None]
        scores = slope * sums / (counts + 40) + offset
        if not self.names:
            return Judgement(scores, np.zeros(len(sums), np.float32))
        best = scores.max(1)
        rivals = np.exp(scores - best[:, None]).sum(1) + len(self.names) * np.exp(np.minimum(-best, 60))
        return Judgement(scores, 1 / rivals)
