"""People talk more than once, and within a stream they sound much as they did before.

A stream remembers the voiceprints of the last few speakers whom it has named. Speech that sounds like one of
them gets better odds of being that speaker's.
"""

import math
from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.dsp import RATE
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.state import with_fresh_row

_SLOTS = 6
_PRESENT_S = 60
_FADING = 0.99  # at each step, so that a voiceprint is of about the last 10 s of the speaker's speech
_EVEN, _SLOPE, _MOST = 0.3, 12.0, 2.5
"""The cosine from which the odds rise, its weight in log odds, and their bound. See train.speaker.tracker."""


class Presence(NamedTuple):
    """Each array has a row for each stream, and in it a slot for each speaker who is remembered."""

    speakers: Ints
    until: Ints
    """The sample position at which the slot is free again."""
    voiceprints: Floats

    @classmethod
    def of_nobody(cls, streams: int, size: int) -> "Presence":
        speakers, until = np.zeros((2, streams, _SLOTS), np.int64)
        return cls(speakers, until, np.zeros((streams, _SLOTS, size), np.float32))

    def without(self, stream: int) -> "Presence":
        """With an empty row for this stream."""
        return Presence(*(with_fresh_row(array, stream) for array in self))

    def bonuses(self, stream: int, voiceprint: Floats, position: int) -> dict[int, float]:
        """`bonus` for each speaker who is present."""
        present = self.speakers[stream, self.until[stream] > position].tolist()
        return {speaker: bonus(self, stream, speaker, voiceprint, position) for speaker in present}


@kernel()
def remember(presence: Presence, stream: int, speaker: int, voiceprint: Floats, position: int) -> None:
    """The speaker was named on the evidence alone. A newcomer replaces the one heard longest ago."""
    slot, kept = _slot(presence, stream, speaker, position), np.float32(_FADING)
    if slot < 0:
        slot, kept = presence.until[stream].argmin(), np.float32(0)
    presence.speakers[stream, slot], presence.until[stream, slot] = speaker, position + _PRESENT_S * RATE
    known = presence.voiceprints[stream, slot]
    for i in range(len(known)):
        known[i] = kept * known[i] + voiceprint[i]


@kernel(fastmath={"reassoc"})
def bonus(presence: Presence, stream: int, speaker: int, voiceprint: Floats, position: int) -> float:
    """In log odds. In a profile without voiceprints, a speaker who is present always gets the whole of it."""
    slot = _slot(presence, stream, speaker, position)
    if slot < 0:
        return 0.0
    known = presence.voiceprints[stream, slot]
    product = own = theirs = np.float32(0)
    for i in range(len(known)):
        product += known[i] * voiceprint[i]
        own += voiceprint[i] * voiceprint[i]
        theirs += known[i] * known[i]
    cosine = product / (np.sqrt(own) * np.sqrt(theirs) + 1e-9) if len(known) else 1.0
    return min(max(_SLOPE * (cosine - _EVEN), 0.0), _MOST)


@kernel()
def raised(confidence: float, log_odds: float) -> float:
    odds = math.exp(log_odds)
    return confidence * odds / (1 - confidence + confidence * odds)


@kernel()
def _slot(presence: Presence, stream: int, speaker: int, position: int) -> int:
    for slot in range(_SLOTS):
        if presence.speakers[stream, slot] == speaker and presence.until[stream, slot] > position:
            return slot
    return -1
