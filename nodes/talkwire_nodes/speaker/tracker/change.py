"""Where one speaker's turn gave way to another's."""

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.tracker.running_sums import STEP_FRAMES, Totals


def change_point(model: Model, totals: Totals, before: int, after: int) -> int:
    """How many steps lie before the likeliest rise in the lead of speaker `after` over speaker `before`.

    `totals` are those of consecutive checkpoints. An unknown voice has a negative number, and scores 0.
    """
    steps = np.diff(totals[:, :-1], axis=0).astype(np.float32)
    scores = model.judge(steps, np.full(len(steps), STEP_FRAMES)).scores
    lead = _score(scores, after) - _score(scores, before)
    counts = np.arange(1, len(steps))
    shortfalls = np.cumsum(lead.mean() - lead)[:-1]
    return 1 + int(np.argmax(shortfalls / np.sqrt(counts * counts[::-1])))


def _score(scores: Floats, speaker: int) -> Floats:
    return scores[:, speaker] if speaker >= 0 else np.zeros(len(scores), np.float32)
