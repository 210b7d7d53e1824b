"""Who is talking in one recording, taken as a whole."""

from collections.abc import Iterable

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.runs import judge_runs, speech_runs
from talkwire_nodes.speaker.verdict import Verdict


def identify(model: Model, blocks: Iterable[Floats], threshold: float | None = None) -> Verdict:
    """Judge the main voice in 16 kHz mono audio. The verdict does not depend on the sizes of the blocks."""
    if isinstance(blocks, np.ndarray) and blocks.ndim == 1:
        blocks = [blocks]
    return judge_runs(model, speech_runs(model, blocks), threshold)
