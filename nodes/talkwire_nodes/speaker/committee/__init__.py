"""The standard profile's codebooks and a neural speaker encoder, whose scores are added."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes import front_end
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.jit.stage import Stage
from talkwire_nodes.speaker.committee.encoder import Encoder, open_encoder, windows
from talkwire_nodes.speaker.committee.fusion import Fusion, fusion_for
from talkwire_nodes.speaker.model import Judgement, Model, Progress, Voices
from talkwire_nodes.speaker.standard import StandardModel
from talkwire_nodes.speaker.standard.features import is_narrow

HOP = StandardModel.hop
SHORTEST = 24
"""Frames in the shortest span on which the encoder has a say."""
_PRINTS, _CHECKSUM = "encoder_prints", "encoder_checksum"


class WithSamples(Stage):
    """Another stage's feature rows, each followed by the hop of audio that it stands for."""

    frame_shape = (2,)

    def __init__(self, features: Stage) -> None:
        self._features = features
        self._waiting: dict[int, Floats] = {}
        super().__init__(0, 1)

    def reset(self, stream: int = 0, position: int = 0) -> None:
        self._features.reset(stream, position)
        self._waiting[stream] = np.empty(0, np.float32)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        result = self._features.step(batch, last)
        hops = np.zeros((len(result.data), HOP), np.float32)
        for (stream, (_, marked)), (_, (_, own)) in zip(
            batch.blocks(), result._replace(data=hops).blocks(), strict=True
        ):
            samples = np.concatenate((self._waiting[stream], marked[:, 0]))
            own.reshape(-1)[: len(samples)] = samples[: own.size]
            self._waiting[stream] = samples[own.size :].copy()
        return result._replace(data=np.concatenate((result.data, hops), 1))


class CommitteeModel(Model):
    """Evidence is the standard model's; then the encoder's scores, the frames that it heard, and a weight."""

    profile = "committee"
    version = 100 * StandardModel.version + 2
    hop = HOP
    context = 42

    def __init__(self, standard: StandardModel, encoder: Encoder | None, prints: Floats) -> None:
        """`prints` has a row for each speaker. With no speakers there need be no encoder."""
        self.standard, self._encoder, self._prints = standard, encoder, prints
        self.names, self.width = standard.names, standard.width + len(standard.names) + 2
        self._fusion: Fusion = fusion_for(encoder and encoder.kind)
        self.voiceprint, self.threshold = standard.voiceprint, self._fusion.threshold(standard)

    @classmethod
    def features(cls) -> Stage:
        return WithSamples(StandardModel.features())

    @classmethod
    def train(cls, voices: Voices, progress: Progress, kept: Self | None = None, **options: str) -> Self:
        encoder, count = _encoder(voices, options), len(voices)
        standard = StandardModel.train(
            voices,
            lambda done, total: progress(done * count // max(total, 1), 2 * count),
            kept.standard if kept else None,
        )
        if encoder is None:
            return cls(standard, None, np.empty((0, 0), np.float32))
        same = kept and kept._encoder and kept._encoder.checksum == encoder.checksum
        prints = dict(zip(kept.names, kept._prints, strict=True)) if kept and same else {}
        for done, name in enumerate(voices):
            if name not in prints:
                marked = [front_end.mark(cls.profile, clip) for clip in voices[name]]
                speech = np.concatenate([clip[clip[:, 1] == SPEECH, 0] for clip in marked])
                prints[name] = fusion_for(encoder.kind).voiceprint(encoder(windows(speech)))
            progress(count + done + 1, 2 * count)
        return cls(standard, encoder, np.stack([prints[name] for name in voices]))

    def arrays(self) -> dict[str, NDArray[Any]]:
        checksum = np.array([self._encoder.checksum if self._encoder else 0], np.int64)
        return self.standard.arrays() | {_PRINTS: self._prints.copy(), _CHECKSUM: checksum}

    @classmethod
    def load(cls, names: Sequence[str], arrays: Mapping[str, NDArray[Any]], **options: str) -> Self:
        standard = StandardModel.load(
            names, {k: v for k, v in arrays.items() if k not in (_PRINTS, _CHECKSUM)}
        )
        if (encoder := _encoder(names, options)) is None:
            return cls(standard, None, np.empty((0, 0), np.float32))
        if not np.array_equal(arrays.get(_CHECKSUM, ()), [encoder.checksum]):
            raise ValueError("the voiceprints are from another encoder")
        prints, shape = arrays.get(_PRINTS), (len(names), fusion_for(encoder.kind).print_size(encoder.size))
        if (
            prints is None
            or prints.dtype != np.float32
            or prints.shape != shape
            or not np.isfinite(prints).all()
        ):
            raise ValueError(f"expected finite float32 voiceprints of shape {shape}")
        return cls(standard, encoder, prints)

    def evidence(self, frames: Floats) -> Floats:
        result = np.zeros((len(frames), self.width), np.float32)
        result[:, : self.standard.width] = self.standard.evidence(np.ascontiguousarray(frames[:, :-HOP]))
        return result

    def impression(self, frames: Floats) -> Floats:
        """Nothing of telephone speech, which an encoder cannot match to wide-band voiceprints."""
        result = np.zeros(self.width, np.float32)
        if self._encoder and not is_narrow(frames):
            scores = self._fusion.scores(self._encoder(windows(frames[:, -HOP:].ravel())), self._prints)
            result[self.standard.width :] = *scores, len(frames), 1
        return result

    def summarise(self, frames: Floats) -> Floats:
        result = self.impression(frames) * len(frames)
        result[: self.standard.width] = self.standard.summarise(np.ascontiguousarray(frames[:, :-HOP]))
        return result

    def judge(self, sums: Floats, frames: Ints) -> Judgement:
        alone = self.standard.judge(np.ascontiguousarray(sums[:, : self.standard.width]), frames)
        # An impression of more speech than the span holds may be of the speaker before.
        heard = (sums[:, -1] > 0.5) & (frames >= SHORTEST) & (sums[:, -2] < sums[:, -1] * (frames + 0.5))
        if heard.any():
            means = sums[heard, self.standard.width : -1] / sums[heard, -1:]
            alone.scores[heard] = self._fusion.fuse(alone.scores[heard], means[:, :-1], means[:, -1])
            alone.confidence[heard] = self._fusion.confidence(alone.scores[heard], alone.confidence[heard])
        return alone


def _encoder(speakers: Sequence[str] | Voices, options: Mapping[str, str]) -> Encoder | None:
    if not len(speakers):
        return None
    if "encoder" not in options:
        raise TalkwireError(
            "the committee profile needs --encoder FILE or HUB_NAME; "
            "`talkwire convert-resemblyzer` makes a file"
        )
    return open_encoder(options["encoder"])
