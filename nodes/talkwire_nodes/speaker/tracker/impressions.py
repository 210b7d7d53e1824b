"""Evidence that takes more than one frame, for live streams."""

from collections import deque

import numpy as np

from talkwire.frames import Batch, Floats
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.tracker.running_sums import STEP_FRAMES

_EVERY = 4 * STEP_FRAMES
"""Speech frames from one impression to the next; half as many until an utterance has filled the context."""


class Impressions:
    """Asks a model with a `context` for its impression of each stream's latest speech.

    Unlike the rest of the tracker, this runs Python for each stream: an impression costs far more.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._recent: dict[int, tuple[int, deque[Floats]]] = {}
        """For each open utterance, its count of speech frames and the latest of them."""

    def forget(self, stream: int) -> None:
        self._recent.pop(stream, None)

    def add(self, batch: Batch, evidence: Floats) -> None:
        """Add to `evidence`, which has a row for each speech frame of the batch."""
        context, heard = self._model.context, 0
        for stream, block in batch.blocks():
            for row in block.data:
                if row[0] == 0:
                    self.forget(stream)
                elif row[0] == SPEECH:
                    count, rows = self._recent.get(stream) or (0, deque(maxlen=context))
                    rows.append(row.copy())
                    self._recent[stream] = (count := count + 1), rows
                    if count >= _EVERY and count % (_EVERY if count > context else _EVERY // 2) == 0:
                        evidence[heard] += self._model.impression(np.stack(rows))
                    heard += 1
