"""Once the voices are known, gives every step of speech to one of them, and joins the steps into turns."""

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.speaker.diarize.segments import STEP_FRAMES, Speech, change_costs
from talkwire_nodes.speaker.similarity import Points


def resegment(speech: Speech, segments: Points, voices: Points, switch_cost: float) -> Ints:
    """Each step's row of `voices`. A step shares the embedding of its segment."""
    size = speech.voiceprints.shape[1]
    costs = change_costs(speech.marks, speech.starts, speech.frames, speech.voiceprints)
    lengths = np.linalg.norm(speech.totals[:, :size], axis=1) / np.diff(speech.bounds)
    shared = lengths[:, None] * (segments.directions[:, size:] @ voices.directions[:, size:].T)
    directions = np.ascontiguousarray(voices.directions[:, :size])
    return _viterbi(
        speech.voiceprints,
        directions,
        speech.bounds,
        shared.astype(np.float32),
        np.float32(switch_cost) * costs,
    )


def spans(speech: Speech, labels: Ints, lag_frames: float) -> tuple[Ints, Ints, Ints]:
    """The first frame, the end and the label of each turn. Together they cover the utterances."""
    edges = np.flatnonzero(np.diff(speech.marks > 0, prepend=False, append=False))
    utterances = edges.searchsorted(speech.starts, "right") // 2
    opens = np.diff(utterances, prepend=-1) != 0
    firsts = np.flatnonzero(opens | (np.diff(labels, prepend=-1) != 0))
    # A change that follows a pause is dated by the pause, and so does not lag.
    begins = speech.starts[firsts]
    lag = round(lag_frames) * (speech.marks[np.maximum(begins - STEP_FRAMES, 0)] == speech.marks[begins])
    earliest = np.append(0, begins[:-1] + 1)
    begins = np.where(opens[firsts], edges[2 * utterances[firsts]], np.maximum(begins - lag, earliest))
    ends = np.minimum(np.append(begins[1:], len(speech.marks)), edges[2 * utterances[firsts] + 1])
    return begins, ends, labels[firsts]


@kernel(fastmath={"reassoc"})
def _viterbi(steps: Floats, voices: Floats, bounds: Ints, shared: Floats, costs: Floats) -> Ints:
    """The path of voices with the greatest sum of products with the steps, less the costs of switching."""
    scores, switched = np.zeros(len(voices)), np.empty((len(steps), len(voices)), np.bool_)
    path, best = np.empty(len(steps), np.int64), 0
    for segment in range(len(bounds) - 1):
        for step in range(bounds[segment], bounds[segment + 1]):
            path[step], entry = best, scores[best] - costs[step]
            for voice in range(len(voices)):
                product = shared[segment, voice]
                for i in range(steps.shape[1]):
                    product += steps[step, i] * voices[voice, i]
                switched[step, voice] = entry > scores[voice]
                scores[voice] = max(scores[voice], entry) + product
            for voice in range(len(voices)):
                best = voice if scores[voice] > scores[best] else best
    for step in range(len(steps) - 1, -1, -1):
        before = path[step] if switched[step, best] else best
        path[step], best = best, before
    return path
