"""Compiles a model's kernels, so that no live stream waits for them."""

import numpy as np

from talkwire.frames import Batch
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.similarity import calibration_for, points, reliability
from talkwire_nodes.speaker.tracker import Tracker
from talkwire_nodes.speaker.tracker.change import voice_change
from talkwire_nodes.speaker.tracker.presence import Presence, raised
from talkwire_nodes.speaker.tracker.running_sums import HISTORY, STEP_FRAMES


def warm_up(model: Model) -> None:
    rows = np.zeros((STEP_FRAMES, feature_columns(model)), np.float32)
    rows[:, 0] = SPEECH
    Tracker(model).step(Batch.one(0, 0, rows), last=True)
    voice_change(np.zeros((HISTORY, 1)), 0, np.zeros(1), 0, 0)
    raised(0.0, reliability(1.0, 1.0))
    points(model, np.ones((1, model.width + 1)), calibration_for(model))
    if model.sure_from:
        Presence(model, calibration_for(model), 1).bonus(0, 0, np.ones(model.width + 1), 0)


def feature_columns(model: Model | type[Model]) -> int:
    return model.features()(np.empty((0, 2), np.float32)).shape[1]
