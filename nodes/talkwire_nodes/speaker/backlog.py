"""Holds one stream's marked audio back for as long as it can bring no event.

Events come only where an utterance begins or ends, and after each step of speech. Features and scores cost
much less for a step at once than for each of its frames, and so small chunks lose neither time nor speed.
"""

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE

_EDGE_SAMPLES = 1024  # by then the frames over an utterance's edge are complete
_MOST_SAMPLES = RATE
_STRIDE = 64  # a mark holds for longer


class Backlog:
    def __init__(self, hop: int) -> None:
        self._hop = hop
        self._parts: list[Floats] = []
        self._held = 0
        self._inside, self._since_edge = False, 0

    def add(self, marked: Floats, frames_to_step: int) -> bool:
        """Whether the audio may now bring an event."""
        if not len(marked):
            return False
        self._parts.append(marked)
        self._held += len(marked)
        marks = marked[::_STRIDE, 1].tolist()
        steady = all(marks) if self._inside else not any(marks)
        near_edge = not steady or self._since_edge < _EDGE_SAMPLES
        self._inside, self._since_edge = bool(marks[-1]), self._since_edge + len(marked) if steady else 0
        most = (frames_to_step - 1) * self._hop if self._inside else _MOST_SAMPLES
        return near_edge or self._held > most

    def take(self) -> Floats:
        parts, self._parts, self._held = self._parts, [], 0
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, 2), np.float32), *parts])
