"""What every profile's speaker model offers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.stage import Stage
from talkwire_nodes.speaker.profiles import Profile

STORES = (1, 4, 24)
"""The counts of speakers for which a calibration and a threshold are shipped."""
Voices = Mapping[str, Sequence[Floats]]
"""Each speaker's enrolment clips at `RATE`. The store's mapping reads clips only when asked for them."""
Progress = Callable[[int, int], None]
"""Told the steps done and the steps in all."""
OPINION_FRAMES = 24
"""The least speech on which a second opinion is asked. Encoders tell little from under 0.4 s."""
_Item = TypeVar("_Item")


class Judgement(NamedTuple):
    scores: Floats
    """[spans, speakers]; higher is nearer."""
    confidence: Floats
    """[spans]: 0 to 1, that the speaker with the highest score is the one talking."""


class Model:
    """The enrolled speakers, as one profile knows them.

    Each speech frame gives a row of evidence, and rows add up, so any span of speech is judged from one sum.
    """

    profile: ClassVar[Profile]
    version: ClassVar[int]
    """A stored model of another version is retrained from the enrolment audio."""
    hop: ClassVar[int]
    """Samples per feature frame."""
    sure_from: ClassVar[float] = 0.0
    """Speech with less confidence is worth a `second_opinion`. 0 in a model that has none to give."""
    audio = slice(0, 0)
    """The columns of a feature row from which a second opinion is formed."""
    names: tuple[str, ...]
    width: int
    """Columns of evidence."""
    voiceprint = slice(0, 0)
    """The columns that describe the voice itself, whoever is enrolled. Voiceprints are compared by cosine."""
    embedding = slice(0, 0)
    """The columns to which a second opinion adds a voiceprint of its own, and then its count of frames."""
    threshold: float
    """The confidence from which the best speaker is named."""

    @classmethod
    def features(cls) -> Stage:
        """A new stage from marked audio to this profile's feature rows."""
        raise NotImplementedError

    @classmethod
    def fetch(cls, **options: str) -> None:
        """Download whatever training with these options needs. Nothing else touches the network."""

    @classmethod
    def train(cls, voices: Voices, progress: Progress, kept: Self | None = None, **options: str) -> Self:
        """A model of `voices`, in their order, which may be empty.

        A speaker who is also in `kept` has the same audio as when that was trained, so the work can be
        reused. Nothing of a speaker who is absent from `voices` stays.
        """
        raise NotImplementedError

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Numeric arrays from which `load` makes this model again."""
        raise NotImplementedError

    @classmethod
    def load(cls, names: Sequence[str], arrays: Mapping[str, NDArray[Any]], **options: str) -> Self:
        """Raises ValueError unless every array has the right type and shape and is finite."""
        raise NotImplementedError

    def evidence(self, frames: Floats) -> Floats:
        """[n, width] from n feature rows (mark included) that are speech. Rows are independent."""
        raise NotImplementedError

    def second_opinion(self, audio: Floats) -> Floats:
        """[width]: costly evidence from the `audio` of consecutive speech rows, to add to their span's.

        Any thread may ask for it.
        """
        raise NotImplementedError

    def doubts(self, confidence: float, threshold: float | None) -> bool:
        """Whether to ask for a second opinion. Under a strict threshold, being sure may not be enough."""
        return bool(self.sure_from) and confidence < max(self.sure_from, threshold or self.threshold)

    def summarise(self, frames: Floats) -> Floats:
        """[width]: the summed evidence of a few seconds of speech rows."""
        return self.evidence(frames).sum(0)

    def judge(self, sums: Floats, frames: Ints) -> Judgement:
        """Judge each span alone, from its summed evidence [spans, width] and its count of frames."""
        raise NotImplementedError

    def judgement(self, sums: NDArray[np.floating], frames: NDArray[np.number]) -> Judgement:
        """`judge`, for numbers of any type, and also with no spans or no speakers."""
        if not (len(sums) and self.names):
            return Judgement(
                np.empty((len(sums), len(self.names)), np.float32), np.zeros(len(sums), np.float32)
            )
        scores, confidence = self.judge(np.ascontiguousarray(sums, np.float32), np.asarray(frames, np.int64))
        return Judgement(scores, np.ascontiguousarray(confidence, np.float32))


def quiet(done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


def unit(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-9))


def spread(items: Sequence[_Item], most: int) -> list[_Item]:
    """No more than `most` of them, evenly spaced."""
    count = min(len(items), most)
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def open_set_confidence(odds: Floats) -> Floats:
    """[spans], from log odds against a stranger [spans, speakers], if half of all talkers are strangers."""
    best = odds.max(1, initial=-60)
    rivals = np.exp(np.maximum(odds - best[:, None], -60)).sum(1)
    return np.minimum(rivals, 1) / np.maximum(rivals + odds.shape[1] * np.exp(-np.minimum(best, 60)), 1)


def for_store(speakers: int, shipped: Floats) -> Floats:
    """Interpolated from values that were fitted for each of `STORES`, along the first axis."""
    shares = [np.interp(np.log(speakers or 1), np.log(STORES), one) for one in np.eye(len(STORES))]
    return np.tensordot(shares, shipped, 1).astype(np.float32)


def threshold_for(speakers: int, shipped: Floats) -> float:
    return round(float(for_store(speakers, shipped)), 2)
