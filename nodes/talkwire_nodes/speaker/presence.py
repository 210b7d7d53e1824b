"""People talk more than once, and within a stream they sound much as they did before.

A stream has a row for each speaker: until when they count as present, then the traits of their speech.
"""

import math

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.kernel import kernel
from talkwire_nodes.speaker.ledger import Totals
from talkwire_nodes.speaker.model import RATE

_PRESENT_S, _FADING = 60, 0.98
_EVEN, _SLOPE, _MOST = 0.5, 8.0, 1.4
"""The cosine between traits from which the odds rise, its weight in log odds, and their bound."""


@kernel()
def remember(known: Totals, traits: Floats, position: int) -> None:
    """The speaker of row `known` has been named, on the evidence alone."""
    kept = _FADING if known[0] > position else 0.0
    known[0] = position + _PRESENT_S * RATE
    for i in range(len(traits)):
        known[1 + i] = kept * known[1 + i] + traits[i]


@kernel()
def weighed(confidence: float, known: Totals, traits: Floats | Totals, position: int) -> float:
    """Raised if the speaker is present and the speech has their traits."""
    if known[0] <= position:
        return confidence
    product = own = theirs = 1e-30  # so that a profile without traits always matches
    for i in range(len(traits)):
        product, own, theirs = (
            product + known[1 + i] * traits[i],
            own + traits[i] ** 2,
            theirs + known[1 + i] ** 2,
        )
    odds = math.exp(min(max(_SLOPE * (product / np.sqrt(own * theirs) - _EVEN), 0), _MOST))
    return confidence * odds / (1 - confidence + confidence * odds)
