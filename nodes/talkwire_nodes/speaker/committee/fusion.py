"""From an encoder's embeddings to scores, and from those and the codebooks' to one verdict.

tools/train/committee.py makes the parameters.
"""

import functools
from collections.abc import Mapping
from importlib.resources import files

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker.committee.encoder import RESEMBLYZER
from talkwire_nodes.speaker.model import Model, for_store, leads, open_set_confidence, threshold_for, unit

PARAMETERS = files("talkwire_nodes.speaker.committee") / "parameters.npz"
EMBEDDING = 256
"""Values in Resemblyzer's embedding, and in each layer's mean."""
_NEIGHBOURS = 60
_HALF_SURE_FRAMES, _LONGEST_FRAMES = 48, 188
_LEAST_SPREAD = 0.01


def length_terms(frames: Floats | Ints) -> Floats:
    """[spans, 2]: the shares of the weights for short spans and for long. None counts as over 3 s."""
    counts = np.minimum(frames, _LONGEST_FRAMES).astype(np.float32)[:, None]
    return np.concatenate((np.full_like(counts, _HALF_SURE_FRAMES), counts), 1) / (counts + _HALF_SURE_FRAMES)


class Fusion:
    """For an encoder whose scores nobody has calibrated: it can take a name away or change it, never add one.

    A voiceprint is a direction, then a number that `scores` or `fuse` needs.
    """

    def __init__(self, parameters: Mapping[str, Floats]) -> None:
        self._parameters = parameters

    def threshold(self, standard: Model) -> float:
        return standard.threshold

    def print_size(self, embedding_size: int) -> int:
        return embedding_size + 1

    def voiceprint(self, embeddings: Floats) -> Floats:
        """The number is how much the speaker's own windows vary, which gives the scores a scale."""
        vectors = unit(embeddings)
        direction = unit(vectors.mean(0))
        return np.append(direction, 1 - np.mean(vectors @ direction))

    def scores(self, embeddings: Floats, prints: Floats) -> Floats:
        """[speakers], from the windows of one span."""
        return (
            prints[:, :-1] @ unit(embeddings).mean(0) / max(prints[:, -1].mean(), np.float32(_LEAST_SPREAD))
        )

    def fuse(self, standard: Floats, scores: Floats, frames: Floats | Ints) -> Floats:
        """[spans, speakers]: log odds against a stranger. The encoder heard `frames` at a time."""
        return standard + self._parameters["plain_weight"] * (scores - scores.max(1, keepdims=True))

    def confidence(self, fused: Floats, standard: Floats) -> Floats:
        return np.minimum(open_set_confidence(fused), standard)


class Calibrated(Fusion):
    """For Resemblyzer's encoder, with a discriminant that weights down what rooms and microphones move."""

    def threshold(self, standard: Model) -> float:
        return threshold_for(len(standard.names), self._parameters["thresholds"])

    def print_size(self, embedding_size: int) -> int:
        return self._parameters["cohort"].shape[1] + 1

    def project(self, embeddings: Floats) -> Floats:
        """The discriminant's vector, then Resemblyzer's own, at lengths that give the two an equal say."""
        vectors, (ours, theirs) = add_views(embeddings), self._parameters["lengths"]
        projected = (vectors - self._parameters["mean"]) @ self._parameters["projection"]
        return np.hstack((ours * unit(projected), theirs * unit(vectors[:, :EMBEDDING])))

    def voiceprint(self, embeddings: Floats) -> Floats:
        """The number is how common such a voice is."""
        direction = unit(self.project(embeddings).mean(0))
        return np.append(direction, self._commonness(direction))

    def scores(self, embeddings: Floats, prints: Floats) -> Floats:
        vectors = self.project(embeddings)
        return 2 * (prints[:, :-1] @ vectors.mean(0)) - prints[:, -1] - self._commonness(vectors).mean()

    def fuse(self, standard: Floats, scores: Floats, frames: Floats | Ints) -> Floats:
        shipped = for_store(scores.shape[1], self._parameters["weights"])
        weights = (length_terms(frames)[:, :, None] * shipped).sum(1)
        return (
            weights[:, :1] * standard
            + weights[:, 1:2] * leads(scores - self._parameters["usual"])
            + weights[:, 2:]
        )

    def confidence(self, fused: Floats, standard: Floats) -> Floats:
        return open_set_confidence(fused)

    def _commonness(self, vectors: Floats) -> Floats:
        """The mean likeness to the nearest background voices."""
        return np.sort(vectors @ self._parameters["cohort"].T)[..., -_NEIGHBOURS:].mean(-1)


def add_views(embeddings: Floats) -> Floats:
    """The converted encoder hears each window in two ways."""
    return embeddings.reshape(len(embeddings), 2, -1).sum(1)


@functools.cache
def fusion_for(kind: str | None) -> Fusion:
    with PARAMETERS.open("rb") as file, np.load(file) as stored:
        parameters = {name: values.astype(np.float32) for name, values in stored.items()}
    return Calibrated(parameters) if kind == RESEMBLYZER else Fusion(parameters)
