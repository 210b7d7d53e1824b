"""People talk more than once, and within a stream they sound much as they did before.

For a while after an enrolled speaker's turn, speech that sounds like their voice in this stream gets better
odds of being theirs, and speech that does not gets worse odds.
"""

import math
from collections.abc import Iterable

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.dsp import RATE
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.state import with_fresh_row
from talkwire_nodes.speaker.model import Model, unit
from talkwire_nodes.speaker.similarity import Calibration, reliability
from talkwire_nodes.speaker.tracker.voices import Voice

PRESENT_SAMPLES = 120 * RATE
_SLOTS = 6
_SPEAKER, _UNTIL = range(2)
_LIMIT = -1


class Presence:
    """Each table has a row for each stream, and in it a slot for each of the last speakers who were named."""

    def __init__(self, model: Model, calibration: Calibration, streams: int) -> None:
        self._voiceprint, self._calibration = model.voiceprint, calibration
        self.slots: Ints = np.zeros((streams, _SLOTS, 2), np.int64)
        """The speaker, and the sample position at which the slot is free again."""
        size = model.voiceprint.stop - model.voiceprint.start
        self.voiceprints: Floats = np.zeros((streams, _SLOTS, size + 1), np.float32)
        """Of unit length, and then the voice's part of the cosine that its speech needs."""
        self.shape = np.array(
            (calibration.half_frames, calibration.odds_slope, -calibration.most_loss, calibration.most_gain)
        )

    def forget(self, stream: int) -> None:
        self.slots = with_fresh_row(self.slots, stream)
        self.voiceprints = with_fresh_row(self.voiceprints, stream)

    def update(self, stream: int, voices: Iterable[Voice]) -> None:
        """These are the stream's voices now."""
        self.slots[stream] = 0
        latest = sorted(holders(voices).values(), key=lambda voice: -voice.heard_at)
        for slot, voice in enumerate(latest[:_SLOTS]):
            own = reliability(float(voice.total[-1]), float(self._calibration.half_frames))
            self.slots[stream, slot] = voice.speaker, voice.heard_at + PRESENT_SAMPLES
            self.voiceprints[stream, slot, :_LIMIT] = unit(voice.total[self._voiceprint])
            self.voiceprints[stream, slot, _LIMIT] = self._calibration.same_from * own

    def bonus(self, stream: int, speaker: int, total: np.ndarray, position: int) -> float:
        voiceprint = total[self._voiceprint].astype(np.float32)
        tables = self.slots, self.voiceprints, self.shape
        return bonus(*tables, stream, speaker, voiceprint, int(total[-1]), position)


def holders(voices: Iterable[Voice]) -> dict[int, Voice]:
    """For each speaker who has been named, the voice that is most surely theirs."""
    named = (voice for voice in voices if voice.speaker >= 0)
    return {voice.speaker: voice for voice in sorted(named, key=lambda voice: voice.confidence)}


def pull(confidence: float, target: float, margin: float, calibration: Calibration) -> float:
    """The log odds that move a turn's confidence to its voice's, as far as their margin allows."""
    reach = min(max(calibration.odds_slope * (margin + calibration.join_margin), 0), calibration.most_pooled)
    return min(max(_log_odds(target) - _log_odds(confidence), -reach), reach)


def _log_odds(confidence: float) -> float:
    return math.log((confidence + 1e-7) / (1 - confidence + 1e-7))


@kernel(fastmath={"reassoc"})
def bonus(
    slots: Ints,
    voiceprints: Floats,
    shape: np.ndarray,
    stream: int,
    speaker: int,
    voiceprint: Floats,
    frames: int,
    position: int,
) -> float:
    """In log odds, that these frames are the speaker's."""
    half_frames, slope, least, most = shape
    size = voiceprints.shape[2] - 1
    for slot in range(_SLOTS if size else 0):
        if slots[stream, slot, _SPEAKER] == speaker and slots[stream, slot, _UNTIL] > position:
            known, product, square = voiceprints[stream, slot], np.float32(0), np.float32(1e-18)
            for i in range(size):
                product += known[i] * voiceprint[i]
                square += voiceprint[i] * voiceprint[i]
            margin = product / np.sqrt(square) - known[size] * reliability(float(frames), half_frames)
            return min(max(slope * margin, least), most)
    return 0.0


@kernel()
def raised(confidence: float, log_odds: float) -> float:
    odds = math.exp(log_odds)
    return confidence * odds / (1 - confidence + confidence * odds)
