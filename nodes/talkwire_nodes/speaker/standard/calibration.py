"""From the two members' raw scores to log odds against a stranger: a weighted sum of a few terms.

Besides the scores, the terms say how far they can be trusted for this speech, this speaker and this store.
train.speaker fits the weights.
"""

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.speaker.standard.features import VOICEPRINT
from talkwire_nodes.speaker.standard.network import STRIDE

# The columns of evidence after the voiceprint's.
NARROWNESS, CODEBOOKS = VOICEPRINT, VOICEPRINT + 1
TERM_COUNT = 14
_BROAD = 16
"""A voiceprint's first directions, such as sex and age, which many people share."""
_HALF_SHORT_FRAMES = 32


@kernel(fastmath={"reassoc"})
def log_odds(
    sums: Floats, frames: Ints, products: Floats, rarities: Floats, narrowness: Floats, weights: Floats
) -> Floats:
    """[spans, speakers], from each span's summed evidence, and its voiceprint's products with the codes.

    `rarities` and `narrowness` are those of each speaker's enrolment.
    """
    count = len(rarities)
    odds = np.empty((len(sums), count), np.float32)
    for span in range(len(sums)):
        total, steps = sums[span], float(max(frames[span] // STRIDE, 1))
        broad = whole = np.float32(1e-12)
        for i in range(_BROAD):
            broad += total[i] * total[i]
        for i in range(VOICEPRINT):
            whole += total[i] * total[i]
        length, narrow = np.sqrt(np.float64(whole)), total[NARROWNESS] / steps
        short = _HALF_SHORT_FRAMES / (_HALF_SHORT_FRAMES + frames[span])
        all_cosines = products[span, :count].sum() / length
        all_books = total[CODEBOOKS : CODEBOOKS + count].sum() / steps
        for speaker in range(count):
            cosine, book = products[span, speaker] / length, total[CODEBOOKS + speaker] / steps
            rarity, enrolled_narrow = np.float64(rarities[speaker]), narrowness[speaker]
            terms = (
                1.0,
                cosine,
                book,
                short,
                cosine * short,
                book * short,
                # A room, a microphone or an accent that the speakers share raises all of a stranger's scores.
                max((all_cosines - cosine) / count, 0.0),
                max((all_books - book) / count, 0.0),
                # Strangers score high where the likeness is only in what is broad, or in an odd recording.
                rarity,
                length / steps,
                np.sqrt(broad) / length,
                # A change of channel lowers every score, and a telephone at both ends raises them.
                narrow + enrolled_narrow - 2 * narrow * enrolled_narrow,
                narrow * enrolled_narrow,
                book * narrow * enrolled_narrow,
            )
            found = 0.0
            for term in range(TERM_COUNT):
                found += weights[term] * terms[term]
            odds[span, speaker] = found
    return odds
