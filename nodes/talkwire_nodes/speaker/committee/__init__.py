"""The standard profile, with a neural speaker encoder for a second opinion where that is in doubt."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.stage import Stage
from talkwire_nodes.speaker.committee import enrolment, fusion
from talkwire_nodes.speaker.committee.encoder import SpeakerEncoder, open_encoder
from talkwire_nodes.speaker.committee.features import WithSamples
from talkwire_nodes.speaker.committee.hub import encoder_file
from talkwire_nodes.speaker.model import (
    OPINION_FRAMES,
    Judgement,
    Model,
    Progress,
    Voices,
    open_set_confidence,
)
from talkwire_nodes.speaker.standard import StandardModel
from talkwire_nodes.speaker.standard.calibration import NARROWNESS
from talkwire_nodes.speaker.standard.features import HOP
from talkwire_nodes.speaker.standard.network import STRIDE

_VOICES, _CHECKSUM = "encoder_voices", "encoder_checksum"
_SEPARATION = 3  # values from `enrolment.separation`


class CommitteeModel(Model):
    """Scores are log odds against a stranger, whether or not the encoder was asked.

    Evidence is the standard model's, and then sums over the frames that the encoder heard: of the length of
    the speech that it heard at once, of its embedding, and of 1.
    """

    profile = "committee"
    version = 100 * StandardModel.version + 3
    hop = HOP
    sure_from = 0.99
    audio = slice(-HOP, None)

    def __init__(self, standard: StandardModel, encoder: SpeakerEncoder | None, voices: Floats) -> None:
        """`voices` has each speaker's mean embedding and separation. With none there need be no encoder."""
        self.standard, self._encoder, self._voices = standard, encoder, voices
        self.names, self.width = standard.names, standard.width + (encoder.size if encoder else 0) + 2
        self.voiceprint, self.threshold = standard.voiceprint, standard.threshold
        if encoder and fusion.is_known(encoder):  # only its cosines are calibrated to tell voices apart
            self.embedding = slice(standard.width + 1, self.width)
        if encoder and self.names:
            self._embeddings, separations = np.split(voices, [encoder.size], 1)
            self._narrowness = standard.arrays()["narrowness"]
            measured = None if fusion.is_known(encoder) else separations
            self._fusion = fusion.Fusion(len(voices), measured, fusion.shipped())
            self.threshold = self._fusion.threshold(standard.threshold)

    @classmethod
    def features(cls) -> Stage:
        return WithSamples(StandardModel.features())

    @classmethod
    def fetch(cls, **options: str) -> None:
        encoder_file(options.get("encoder"), download=True)

    @classmethod
    def train(cls, voices: Voices, progress: Progress, kept: Self | None = None, **options: str) -> Self:
        count = len(voices)
        encoder = _encoder(options, required=bool(count))
        standard = StandardModel.train(
            voices,
            lambda done, total: progress(done * count // max(total, 1), 2 * count),
            kept.standard if kept else None,
        )
        if not (encoder and count):
            return cls(standard, encoder, np.empty((0, 0), np.float32))
        same = kept and kept._encoder and kept._encoder.checksum == encoder.checksum
        known = dict(zip(kept.names, kept._voices, strict=True)) if kept and same else {}
        for done, name in enumerate(voices):
            if name not in known:
                known[name] = _learn(encoder, voices[name])
            progress(count + done + 1, 2 * count)
        return cls(standard, encoder, np.stack([known[name] for name in voices]))

    def arrays(self) -> dict[str, NDArray[Any]]:
        checksum = np.array([self._encoder.checksum if self._encoder else 0], np.int64)
        return self.standard.arrays() | {_VOICES: self._voices.copy(), _CHECKSUM: checksum}

    @classmethod
    def load(cls, names: Sequence[str], arrays: Mapping[str, NDArray[Any]], **options: str) -> Self:
        standard = StandardModel.load(names, arrays)
        encoder = _encoder(options, required=bool(names))
        if not (encoder and names):
            return cls(standard, encoder, np.empty((0, 0), np.float32))
        if not np.array_equal(arrays.get(_CHECKSUM, ()), [encoder.checksum]):
            raise ValueError("the embeddings are from another encoder")
        voices, shape = arrays.get(_VOICES), (len(names), encoder.size + _SEPARATION)
        if voices is None or voices.dtype != np.float32 or voices.shape != shape:
            raise ValueError(f"expected float32 embeddings of shape {shape}")
        if not np.isfinite(voices).all():
            raise ValueError("expected finite embeddings")
        return cls(standard, encoder, voices)

    def evidence(self, frames: Floats) -> Floats:
        result = np.zeros((len(frames), self.width), np.float32)
        result[:, : self.standard.width] = self.standard.evidence(frames[:, :-HOP])
        return result

    def second_opinion(self, audio: Floats) -> Floats:
        result = np.zeros(self.width, np.float32)
        if self._encoder and len(audio) >= OPINION_FRAMES:
            result[self.standard.width :] = len(audio), *self._encoder(audio.ravel()), 1
        return result * len(audio)

    def judge(self, sums: Floats, frames: Ints) -> Judgement:
        judged = self.standard.judge(sums[:, : self.standard.width], frames)
        if (heard := sums[:, -1] > 0).any():
            means = sums[heard, self.standard.width : -1] / sums[heard, -1:]
            narrowness = sums[heard, NARROWNESS] / np.maximum(frames[heard] // STRIDE, 1)
            # Not a matrix product, whose rounding would depend on the number of spans.
            cosines = np.einsum("ie,se->is", means[:, 1:], self._embeddings)
            opinions = fusion.Opinions(
                judged.scores[heard], cosines, means[:, 0], narrowness, self._narrowness
            )
            judged.scores[heard] = self._fusion.log_odds(opinions)
            judged.confidence[heard] = open_set_confidence(judged.scores[heard])
        return judged


def _encoder(options: Mapping[str, str], required: bool) -> SpeakerEncoder | None:
    """With nobody enrolled it only helps to tell voices apart, and a store must open without it."""
    with suppress(*(() if required else (TalkwireError,))):
        return open_encoder(encoder_file(options.get("encoder"), download=False))
    return None


def _learn(encoder: SpeakerEncoder, clips: Sequence[Floats]) -> Floats:
    """A row of `voices`. The known encoder is calibrated already, and its separation is not measured."""
    pieces = enrolment.pieces(clips)
    embeddings = np.stack([encoder(piece) for piece in pieces])
    if fusion.is_known(encoder):
        return np.pad(embeddings.mean(0), (0, _SEPARATION))
    return np.append(embeddings.mean(0), enrolment.separation(encoder, pieces, embeddings))
