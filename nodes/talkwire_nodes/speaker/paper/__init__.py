"""The GVQ paper's system: telephone-band MFCCs and a codebook for each speaker."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats, Ints
from talkwire_nodes import front_end
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.dsp.mfcc import Mfcc
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.speaker import gvq
from talkwire_nodes.speaker.codebooks import Codebooks
from talkwire_nodes.speaker.model import Judgement, Model, Progress, Voices

CODES = 32
COEFFICIENTS = 16
TRAINING = gvq.Gvq(group=3, window=0.6, margin=0.5)
_MOST_FRAMES = 4000  # of one speaker: 64 s, which bounds the time that training takes
_SHARPNESS = 5.0
_NEGLIGIBLE = -16.0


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
        found = Judgement(np.empty(sums.shape, np.float32), np.zeros(len(sums), np.float32))
        if self.names:
            _judge(np.ascontiguousarray(sums, np.float32), np.asarray(frames, np.int64), *found)
        return found


@kernel()
def _judge(sums: Floats, frames: Ints, scores: Floats, confidences: Floats) -> None:
    """A softmax over each speaker's distortion as a share of the least, sharper with more frames."""
    for span in range(len(sums)):
        own, row, count, total = sums[span], scores[span], np.float32(max(frames[span], 1)), 0.0
        for speaker in range(len(row)):
            row[speaker] = own[speaker] / -count
        best = row[0]
        for speaker in range(len(row)):
            best = row[speaker] if row[speaker] > best else best
        sharpness = np.float32(_SHARPNESS * np.sqrt(count) / max(-best, 1e-6))
        least = np.float32(best + _NEGLIGIBLE / sharpness)
        for speaker in range(len(row)):
            if row[speaker] >= least:
                total += np.exp((row[speaker] - best) * sharpness)
        confidences[span] = 1 / total
