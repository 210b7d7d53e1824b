"""The states of many streams in one array, so that one kernel call serves them all."""

import numpy as np

from talkwire_nodes.codec.compiled import Array, Record


class States:
    def __init__(self, kind: np.dtype[np.void]) -> None:
        self._kind = kind
        self.array: Array = np.zeros(1, kind)

    def fresh(self, stream: int) -> Record:
        """The stream's state, zeroed. The array grows to hold it."""
        if stream >= len(self.array):
            grown = np.zeros(2 * stream, self._kind)
            grown[: len(self.array)] = self.array
            self.array = grown
        self.array[stream : stream + 1].view(np.uint8)[:] = 0
        return self.array[stream]
