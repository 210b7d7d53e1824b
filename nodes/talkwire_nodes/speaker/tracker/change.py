"""Where one speaker's turn gave way to another's."""

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.tracker.running_sums import HISTORY, STEP_FRAMES, Totals

LEAST_STEPS = 3
"""On each side of a change of voice."""


@kernel(fastmath={"reassoc"}, inline="always")
def cut_gain(began: Totals, now: Totals, recent: Floats) -> tuple[float, float]:
    """How much longer a turn's voiceprint is in two parts, of which `recent` is the last; and its length.

    The parts of one voice point the same way, and so gain little.
    """
    whole = earlier = later = 0.0
    for i in range(len(began)):
        gained = now[i] - began[i]
        whole += gained * gained
        earlier += (gained - recent[i]) ** 2
        later += recent[i] * recent[i]
    return np.sqrt(earlier) + np.sqrt(later) - np.sqrt(whole), np.sqrt(later)


@kernel(fastmath={"reassoc"})
def voice_change(history: Totals, at: int, began: Totals, since: int, number: int) -> tuple[int, float]:
    """The checkpoint that best divides the turn from `since` to `number`, and the gain of that cut.

    The voiceprint begins at column `at` of the stream's `history`, and had the total `began` at `since`.
    """
    now, recent = history[number % HISTORY, at:], np.empty(len(began), np.float32)
    best, most = since, 0.0
    for cut in range(max(since + LEAST_STEPS, number - HISTORY + 1), number - LEAST_STEPS + 1):
        then = history[cut % HISTORY, at:]
        for i in range(len(began)):
            recent[i] = now[i] - then[i]
        gain, _ = cut_gain(began, now, recent)
        if gain > most:
            best, most = cut, gain
    return best, most


def speaker_change(model: Model, totals: Totals, before: int, after: int) -> int:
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
