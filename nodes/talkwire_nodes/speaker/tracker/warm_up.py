"""Compiles a model's kernels, so that no live stream waits for them."""

import numpy as np

from talkwire.frames import Batch
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.tracker import Tracker
from talkwire_nodes.speaker.tracker.running_sums import STEP_FRAMES


def warm_up(model: Model) -> None:
    rows = np.zeros((STEP_FRAMES, feature_columns(model)), np.float32)
    rows[:, 0] = SPEECH
    Tracker(model).step(Batch.one(0, 0, rows), last=True)


def feature_columns(model: Model | type[Model]) -> int:
    return model.features()(np.empty((0, 2), np.float32)).shape[1]
