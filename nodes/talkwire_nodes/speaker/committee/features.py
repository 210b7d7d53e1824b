"""The committee's feature rows, which carry the audio for the encoder."""

import numpy as np

from talkwire.frames import Batch, Floats
from talkwire_nodes.jit.stage import Stage
from talkwire_nodes.speaker.standard.features import HOP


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
