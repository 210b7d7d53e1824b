"""What an encoder makes of one speaker's enrolment audio."""

from collections.abc import Callable, Sequence

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.dsp.resample import Resampler
from talkwire_nodes.speaker.model import spread

Embed = Callable[[Floats], Floats]
_PIECE = 3 * RATE  # about as long as the speech on which encoders are trained
_MOST_PIECES = 16
_IMPOSTOR_RATES = 14_000, 18_000
"""Speech that is played an eighth faster or slower has another pitch and vocal tract: it is another voice."""


def pieces(clips: Sequence[Floats]) -> list[Floats]:
    """The speech without its pauses, in at least two pieces. Of long audio they are an even sample."""
    marked = [front_end.mark("committee", clip) for clip in clips]
    speech = np.concatenate([clip[clip[:, 1] == SPEECH, 0] for clip in marked])
    return spread(np.array_split(speech, max(round(len(speech) / _PIECE), 2)), _MOST_PIECES)


def separation(embed: Embed, own: Sequence[Floats], embeddings: Floats) -> Floats:
    """The mean cosine between a speaker's pieces, that to impostors, and the deviation about those means.

    The impostors are made from the same pieces, so one speaker is enough, and they share the microphone.
    """
    impostors = [embed(Resampler(RATE, rate)(piece)) for piece in spread(own, 2) for rate in _IMPOSTOR_RATES]
    same = (embeddings @ embeddings.T)[np.triu_indices(len(embeddings), 1)]
    other = embeddings @ np.transpose(impostors)
    return np.array((same.mean(), other.mean(), np.sqrt((same.var() + other.var()) / 2)), np.float32)
