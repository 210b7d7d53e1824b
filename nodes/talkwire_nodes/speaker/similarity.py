"""Whether two spans of speech are of one voice, whoever is enrolled.

The voiceprint of little speech is noisy, so its cosine with any other is low. The cosine that two spans need
therefore shrinks with their lengths, as a correlation does with the reliability of what it compares.
"""

import functools
import math
from importlib.resources import files
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.speaker.model import Model

CALIBRATION = files("talkwire_nodes.speaker") / "similarity.json"
_MOST_FRAMES = 900  # about 15 s; one person's speech never agrees better with itself than so much does


class Calibration(msgspec.Struct, frozen=True):
    """train.speaker.tracker fits these. Costs are in lengths of the voiceprint of an average step."""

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
    change_cost: float
    """Of a change of voice in a live stream, where the unit is the voiceprint of the shortest window."""
    doubt_cost: float
    """With less, only the longest window can take a name away."""
    same_cost: float
    """With less, a name that comes or goes begins no new turn."""
    join_margin: float
    """By which a live turn is taken for a known voice rather than a new one."""
    name_margin: float
    """By which it is taken for the voice that has its name."""
    new_voice_frames: float
    """A shorter live turn with no name goes to the nearest known voice."""
    early_margin: float
    """The log odds above the threshold that a name needs from the shortest window."""
    odds_slope: float
    """The log odds of a name that a margin of 1 with the speaker's voice in the stream is worth."""
    most_gain: float
    most_loss: float
    """The bounds of those log odds."""
    pooled_margin: float
    """The log odds that a voice gains for having several turns."""
    most_pooled: float
    """How far a turn's log odds move towards those of all its voice's speech."""


@functools.cache
def shipped() -> dict[str, Calibration]:
    return msgspec.json.decode(CALIBRATION.read_bytes(), type=dict[str, Calibration])


def calibration_for(model: Model) -> Calibration:
    return shipped()["committee" if model.embedding.stop else "standard"]


def wants_opinions(model: Model) -> bool:
    """Whether the model has second opinions that help to name speakers or to tell voices apart."""
    return bool(model.sure_from and (model.names or model.embedding.stop))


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
    members = (
        (model.voiceprint.start, model.voiceprint.stop, -1),
        (model.embedding.start, max(model.embedding.stop - 1, 0), model.embedding.stop - 1),
    )
    settings = (
        (1.0, calibration.same_from, calibration.half_frames),
        (calibration.embedding_weight, calibration.embedding_same_from, calibration.embedding_half_frames),
    )
    return Points(*_points(np.array(totals, np.float32), np.array(members), np.array(settings, float)))


def joined(model: Model, first: Floats, second: Floats, calibration: Calibration) -> Floats:
    """The sum of two totals, scaled down as far as they repeat each other, as a recorded prompt does.

    What their cosine has beyond that of independent speech is taken for noise that they share. A little of
    that comes by chance, so it counts by its cube.
    """
    one, other, n, m = first[model.voiceprint], second[model.voiceprint], float(first[-1]), float(second[-1])
    cosine = float(one @ other) / (math.sqrt(float(one @ one) * float(other @ other)) + 1e-9)
    r, s = (reliability(frames, float(calibration.half_frames)) for frames in (n, m))
    shared = min(max((cosine - r * s) / math.sqrt((1 - r * r) * (1 - s * s)), 0), 1) ** 3
    return (first + second) * np.float32((n + m) / (n + m + 2 * shared * math.sqrt(n * m)))


@kernel()
def reliability(frames: float, half_frames: float) -> float:
    """The cosine that the voiceprint of so much speech has with the true one."""
    frames = min(frames, _MOST_FRAMES)
    return math.sqrt(frames / (frames + half_frames))


@kernel(fastmath={"reassoc"})
def _points(totals: Floats, members: Ints, settings: np.ndarray) -> tuple[Floats, Floats]:
    """Each member has a range of columns and the column of its frames; and its weight and two settings."""
    size = members[0, 1] - members[0, 0] + members[1, 1] - members[1, 0]
    directions, limits = np.empty((len(totals), size), np.float32), np.empty((len(totals), 2), np.float32)
    for span in range(len(totals)):
        at = 0
        for member in range(2):
            own, frames = (
                totals[span, members[member, 0] : members[member, 1]],
                totals[span, members[member, 2]],
            )
            weight, same_from, half_frames = settings[member]
            square = np.float32(1e-18)
            for i in range(len(own)):
                square += own[i] * own[i]
            scale = np.float32(np.sqrt(weight / square))
            for i in range(len(own)):
                directions[span, at + i] = scale * own[i]
            limits[span, member] = np.sqrt(weight * same_from) * reliability(frames, half_frames)
            at += len(own)
    return directions, limits
