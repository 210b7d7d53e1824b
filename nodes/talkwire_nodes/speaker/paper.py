"""The GVQ paper's system: telephone-band MFCCs and a codebook for each speaker."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats, Ints
from talkwire_nodes import front_end
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.mfcc import Mfcc
from talkwire_nodes.speaker import gvq
from talkwire_nodes.speaker.codebooks import Codebooks
from talkwire_nodes.speaker.model import Judgement, Model, Progress, Voices

CODES = 32
COEFFICIENTS = 16
TRAINING = gvq.Gvq(group=3, window=0.6, margin=0.5)
_MOST_FRAMES = 4000  # of one speaker: 64 s, which bounds the time that training takes
_SHARPNESS = 5.0


def speech_vectors(samples: Floats) -> Floats:
    """The MFCCs of a clip's speech."""
    rows = front_end.extract("paper", samples)
    return rows[rows[:, 0] == SPEECH, 1:]


class PaperModel(Model):
    """A closed set: the speaker whose codebook gives the least mean distortion is named, whoever talks."""

    profile = "paper"
    version = 1
    hop = 256
    threshold = 0.0

    def __init__(self, names: Sequence[str], codes: Floats) -> None:
        self.names, self.width, self.books = tuple(names), len(names), Codebooks(codes)

    @classmethod
    def features(cls) -> Mfcc:
        """Mel bands above 4 kHz would hear what leaks through the filter, which no telephone line carries."""
        return Mfcc(COEFFICIENTS, 512, cls.hop, bands=32, high_hz=4000)

    @classmethod
    def train(cls, voices: Voices, progress: Progress, kept: Self | None = None, **options: str) -> Self:
        """Every codebook is shaped by every other speaker, so nothing of `kept` can be reused."""
        speakers = []
        for name in voices:
            frames = np.concatenate([speech_vectors(clip) for clip in voices[name]])
            if not len(frames):
                raise TalkwireError(f"{name}: the enrolment audio holds no speech in the telephone band")
            speakers.append(frames[:: -(-len(frames) // _MOST_FRAMES)])
        if not speakers:
            return cls((), np.empty((0, CODES, COEFFICIENTS), np.float32))
        return cls(list(voices), gvq.train(speakers, CODES, TRAINING, progress))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"codes": self.books.codes.copy()}

    @classmethod
    def load(cls, names: Sequence[str], arrays: Mapping[str, NDArray[Any]], **options: str) -> Self:
        codes, shape = arrays.get("codes"), (len(names), CODES, COEFFICIENTS)
        if codes is None or codes.dtype != np.float32 or codes.shape != shape or not np.isfinite(codes).all():
            raise ValueError(f"expected finite float32 codes of shape {shape}")
        return cls(names, codes)

    def evidence(self, frames: Floats) -> Floats:
        return self.books.distortions(frames[:, 1:])

    def judge(self, sums: Floats, frames: Ints) -> Judgement:
        """Scores are minus the mean distortions. Confidence assumes that an enrolled speaker is talking."""
        counts = np.maximum(frames, 1).astype(np.float32)[:, None]
        scores = sums / -counts
        if not self.names:
            return Judgement(scores, np.zeros(len(sums), np.float32))
        best = scores.max(1, keepdims=True)
        margins = (scores - best) * (_SHARPNESS * np.sqrt(counts) / np.maximum(-best, 1e-6))
        return Judgement(scores, 1 / np.exp(np.maximum(margins, -30)).sum(1))
