"""From a span's two cosines with each speaker to log odds against a stranger: a weighted sum of a few terms.

Besides the cosines, the terms say how far they can be trusted for this speech, this speaker and this store.
There are two sets of weights, or experts: one for another day, room or microphone, and one for wide-band
speech that was recorded as the enrolment was. The higher odds count. train.speaker fits the weights.
"""

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import WIDTH, load, splat, total
from talkwire_nodes.speaker.standard.features import SESSION, VOICEPRINT
from talkwire_nodes.speaker.standard.network import STRIDE

NARROWNESS = VOICEPRINT + SESSION
"""The last column of evidence, which follows the voiceprint's and the session embedding's."""
EXPERTS, TERM_COUNT = 2, 14
OF_NARROWNESS = 8, 12, 13
"""The terms in which narrowness is a factor."""
_BROAD = 16
"""A voiceprint's first directions, such as sex and age, which many people share."""
_HALF_SHORT_FRAMES = 32
_ONE, _ZERO, _NEVER = np.float32(1), np.float32(0), np.float32(-np.inf)
_TELEPHONE = np.float32(0.6)  # narrowness from which the line, and not the room, decides a session embedding


@kernel()
def log_odds(
    sums: Floats,
    frames: Ints,
    voices: Floats,
    sessions: Floats,
    rarities: Floats,
    narrowness: Floats,
    experts: Floats,
) -> Floats:
    """[spans, speakers], from each span's summed evidence and its products with the speakers' two codes.

    `rarities` and `narrowness` are those of each speaker's enrolment.
    """
    count = len(rarities)
    odds, share = np.empty((len(sums), count), np.float32), _ONE / np.float32(count)
    for span in range(len(sums)):
        summed, steps = sums[span], np.float32(max(frames[span] // STRIDE, 1))
        length, narrow = _length(summed[:VOICEPRINT]), summed[NARROWNESS] / steps
        per_voice, per_session = _ONE / length, _ONE / _length(summed[VOICEPRINT:NARROWNESS])
        short = np.float32(_HALF_SHORT_FRAMES / (_HALF_SHORT_FRAMES + frames[span]))
        broad = _length(summed[:_BROAD]) * per_voice
        all_voices, all_sessions = _sum(voices[span]), _sum(sessions[span])
        odds[span] = _NEVER
        for expert in range(len(experts)):
            weights = experts[expert]
            # Strangers score high where the likeness is only in what is broad, or in an odd recording.
            base = weights[0] + weights[1] * short + weights[2] * length / steps + weights[3] * broad
            of_voice, of_session = weights[4] + weights[5] * short, weights[6] + weights[7] * short
            for speaker in range(count):
                voice, session = voices[span, speaker], sessions[span, speaker]
                both_narrow = narrow * narrowness[speaker]
                found = (
                    base
                    + of_voice * voice * per_voice
                    + (of_session + weights[8] * both_narrow) * session * per_session
                    + weights[9] * rarities[speaker]
                    # A room, a microphone or an accent that the speakers share raises a stranger's scores.
                    + weights[10] * max(all_voices - voice, _ZERO) * per_voice * share
                    + weights[11] * max(all_sessions - session, _ZERO) * per_session * share
                    # A change of channel lowers every score, and a telephone at both ends raises them.
                    + weights[12] * (narrow + narrowness[speaker] - both_narrow - both_narrow)
                    + weights[13] * both_narrow
                )
                counts = (expert == 0) | (max(narrow, narrowness[speaker]) < _TELEPHONE)
                odds[span, speaker] = max(odds[span, speaker], found if counts else _NEVER)
    return odds


@kernel(no_cpython_wrapper=True, forceinline=True)
def _length(vector: Floats) -> np.float32:
    squares = splat(1e-12)
    for i in range(0, len(vector), WIDTH):
        squares += load(vector, i) * load(vector, i)
    return np.sqrt(total(squares))


@kernel(no_cpython_wrapper=True, forceinline=True)
def _sum(products: Floats) -> np.float32:
    """Zeros fill their last tile. Explicit lanes keep the order of the sum the same in every build."""
    sums = splat(0)
    for i in range(0, len(products), WIDTH):
        sums += load(products, i)
    return total(sums)
