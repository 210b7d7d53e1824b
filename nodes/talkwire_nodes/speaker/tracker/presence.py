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

_SEATS = 6
_PRESENT_S = 60
_FADING = 0.99  # at each step, so that a voiceprint is of about the last 10 s of the speaker's speech
_EVEN, _SLOPE, _MOST = 0.2, 14.0, 2.5
"""The cosine from which the odds rise, its weight in log odds, and their bound. See train.speaker.tracker."""


class Presence(NamedTuple):
    """Each array has a row for each stream, and in it a seat for each speaker who is remembered."""

    speakers: Ints
    until: Ints
    """The sample position at which the seat is free again."""
    voiceprints: Floats

    @classmethod
    def of_nobody(cls, streams: int, size: int) -> "Presence":
        speakers, until = np.zeros((2, streams, _SEATS), np.int64)
        return cls(speakers, until, np.zeros((streams, _SEATS, size), np.float32))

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
    seat, kept = _seat(presence, stream, speaker, position), np.float32(_FADING)
    if seat < 0:
        seat, kept = presence.until[stream].argmin(), np.float32(0)
    presence.speakers[stream, seat], presence.until[stream, seat] = speaker, position + _PRESENT_S * RATE
    known = presence.voiceprints[stream, seat]
    for i in range(len(known)):
        known[i] = kept * known[i] + voiceprint[i]


@kernel(fastmath={"reassoc"})
def bonus(presence: Presence, stream: int, speaker: int, voiceprint: Floats, position: int) -> float:
    """In log odds. In a profile without voiceprints, a speaker who is present always gets the whole of it."""
    seat = _seat(presence, stream, speaker, position)
    if seat < 0:
        return 0.0
    known = presence.voiceprints[stream, seat]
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
def _seat(presence: Presence, stream: int, speaker: int, position: int) -> int:
    for seat in range(_SEATS):
        if presence.speakers[stream, seat] == speaker and presence.until[stream, seat] > position:
            return seat
    return -1
