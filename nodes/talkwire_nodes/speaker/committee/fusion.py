"""From the standard profile's log odds and an encoder's cosines to new log odds: a weighted sum of terms.

train.committee fits the weights and thresholds for one encoder, the known one. Any other's cosines are first
put on that one's scale, by what it makes of the store's own audio.
"""

import functools
import json
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker.committee.encoder import SpeakerEncoder
from talkwire_nodes.speaker.model import for_store, threshold_for

CALIBRATION = files("talkwire_nodes.speaker.committee") / "calibration.json"
_HALF_SHORT_FRAMES, _LONGEST_FRAMES = 48, 188  # the fit has no trials of over 3 s
_TINY = 1e-6  # keeps the ratios finite for an encoder that gives the same for any audio


class Opinions(NamedTuple):
    """What the two members say of spans that the encoder has heard."""

    standard: Floats
    """[spans, speakers]: log odds."""
    cosines: Floats
    """[spans, speakers]: the mean over the speaker's enrolment pieces."""
    frames: Floats | Ints
    """[spans]: how much the encoder heard at once."""
    narrowness: NDArray[np.floating]
    """[spans]: 1 for telephone speech."""
    enrolled_narrowness: Floats
    """[speakers]"""


def terms(opinions: Opinions) -> Floats:
    """[spans, speakers, terms]. The first is the constant."""
    standard, cosines, frames, narrowness, enrolled_narrowness = opinions
    short = _HALF_SHORT_FRAMES / (_HALF_SHORT_FRAMES + np.minimum(frames, _LONGEST_FRAMES)[:, None])
    both_narrow = narrowness[:, None] * enrolled_narrowness
    one_narrow = narrowness[:, None] + enrolled_narrowness - 2 * both_narrow
    # A room, a microphone or an accent that the speakers share raises all of a stranger's cosines.
    others = (cosines.sum(1, keepdims=True) - cosines) / cosines.shape[1]
    found: tuple[Any, ...] = (
        *(1, standard, cosines, others),
        *(short, cosines * short, standard * short),
        # A change of channel lowers every cosine, and a telephone at both ends raises them.
        *(one_narrow, both_narrow, cosines * both_narrow, standard * both_narrow),
    )
    result = np.empty((*cosines.shape, len(found)), np.float32)
    for number, term in enumerate(found):
        result[..., number] = term
    return result


@functools.cache
def shipped() -> dict[str, Any]:
    return json.loads(CALIBRATION.read_text())


def is_known(encoder: SpeakerEncoder) -> bool:
    """By the address of the original model, so that any export of it counts."""
    return encoder.metadata.get("url") == shipped()["url"]


class Fusion:
    """For one store. `separations` has a row for each speaker, unless the encoder is the known one."""

    def __init__(self, speakers: int, separations: Floats | None, calibration: dict[str, Any]) -> None:
        self._weights = for_store(speakers, np.array(calibration["weights"]))
        self._threshold = threshold_for(speakers, np.array(calibration["thresholds"]))
        self._slope, self._offset, self._trust = 1.0, 0.0, 1.0
        if separations is not None:
            same, other, deviation = separations.mean(0).tolist()
            known_same, known_other, known_deviation = calibration["separation"]
            self._slope = (known_same - known_other) / max(same - other, _TINY)
            self._offset = known_other - self._slope * other
            # As in a mean of noisy measurements, the weight falls with the variance on the common scale.
            self._trust = min(known_deviation / (self._slope * max(deviation, _TINY)), 1) ** 2
            self._trust *= same - other > _TINY

    def threshold(self, standard: float) -> float:
        return round(standard + self._trust * (self._threshold - standard), 2)

    def log_odds(self, opinions: Opinions) -> Floats:
        scaled = opinions._replace(cosines=self._slope * opinions.cosines + self._offset)
        # Not a matrix product, whose rounding would depend on the number of spans.
        fused = (terms(scaled) * self._weights).sum(2)
        return opinions.standard + self._trust * (fused - opinions.standard)
