"""Whether two spans of speech are of one voice, whoever is enrolled.

The voiceprint of little speech is noisy, so its cosine with any other is low. The cosine that two spans need
therefore shrinks with their lengths, as a correlation does with the reliability of what it compares.
"""

import functools
from importlib.resources import files
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.speaker.model import Model, unit

CALIBRATION = files("talkwire_nodes.speaker") / "similarity.json"


class Calibration(msgspec.Struct, frozen=True):
    """train.speaker.voices fits these. Costs are in lengths of the voiceprint of an average step."""

    same_from: float
    """The cosine from which two endless spans are of one voice."""
    half_frames: float
    """The speech whose voiceprint is half voice and half noise."""
    embedding_weight: float
    """Of the second opinions' embedding against the voiceprint. It has the two values above of its own."""
    embedding_same_from: float
    embedding_half_frames: float
    cut_cost: float
    """Of one more segment in a recording."""
    switch_cost: float
    """Of a change of voice in a recording."""
    least_frames: float
    """Less speech than this is no voice of its own in a recording."""
    lag_frames: float
    """How late a change of voice shows in the voiceprints."""


@functools.cache
def shipped() -> dict[str, Calibration]:
    return msgspec.json.decode(CALIBRATION.read_bytes(), type=dict[str, Calibration])


def calibration_for(model: Model) -> Calibration:
    return shipped()["committee" if model.embedding.stop else "standard"]


class Points(NamedTuple):
    """Spans of speech, in the form in which they are compared."""

    directions: Floats
    """[spans, size]: the voiceprint and the embedding, each as long as the root of its weight."""
    limits: Floats
    """[spans, 2]: for each of the two, the root of the product that the span needs with its like."""

    def margins(self, others: "Points") -> Floats:
        """[spans, others]: positive for one voice, and negative for two."""
        return self.directions @ others.directions.T - self.limits @ others.limits.T


def points(model: Model, totals: NDArray[np.floating], calibration: Calibration) -> Points:
    """From each span's summed evidence, and then its count of frames."""
    totals, root = totals.astype(np.float32), np.float32(calibration.embedding_weight**0.5)
    embeddings, frames = totals[:, model.embedding], totals[:, -1:]
    heard = embeddings[:, -1:].sum(1, keepdims=True)
    limits = (
        calibration.same_from * frames / (frames + calibration.half_frames),
        root * root * calibration.embedding_same_from * heard / (heard + calibration.embedding_half_frames),
    )
    directions = unit(totals[:, model.voiceprint]), root * unit(embeddings[:, :-1])
    return Points(np.concatenate(directions, 1), np.sqrt(np.concatenate(limits, 1)))
