"""The states of many streams in one array, so that one kernel call serves them all."""

import numpy as np

from talkwire_nodes.codec.compiled import Array, Record
from talkwire_nodes.jit.state import with_fresh_row


class States:
    def __init__(self, kind: np.dtype[np.void]) -> None:
        self.array: Array = np.zeros(1, kind)

    def fresh(self, stream: int) -> Record:
        """The stream's state, zeroed. The array grows to hold it."""
        self.array = with_fresh_row(self.array, stream)
        return self.array[stream]
