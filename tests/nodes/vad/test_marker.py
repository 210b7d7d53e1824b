import numpy as np
import pytest

from talkwire_nodes.vad.marker import Vad

HOP = 160


class Scripted(Vad):
    """Reads its verdicts from a list."""

    def __init__(self, verdicts, lag, pre_roll, hangover):
        self.verdicts = verdicts
        super().__init__(2 * HOP, HOP, lag, pre_roll / 100, hangover / 100, memory=0)

    def judge(self, streams, frames):
        return self.verdicts[frames.positions[0] // HOP :][: len(frames.starts)]


@pytest.mark.parametrize(("lag", "pre_roll", "hangover"), [(0, 0, 0), (3, 2, 5), (1, 50, 0), (5, 0, 30)])
def test_speech_is_padded_by_pre_roll_and_hangover_and_no_sample_waits_too_long(lag, pre_roll, hangover):
    rng = np.random.default_rng(lag)
    audio = rng.uniform(-1, 1, 601 * HOP + 37).astype(np.float32)
    verdicts = np.repeat(rng.random(200) < 0.06, 3)
    verdicts[-1] = lag % 2
    vad, parts = Scripted(verdicts, lag, pre_roll, hangover), []
    for end in range(97, len(audio) + 97, 97):
        parts.append(vad.process(audio[end - 97 : end]))
        assert min(end, len(audio)) - sum(map(len, parts)) <= vad.delay
    marked = np.concatenate([*parts, vad.flush()])

    speech = np.pad(verdicts[lag:], (0, 100), "edge")
    marks = [int(speech[i]) + speech[max(i - hangover, 0) : i + pre_roll + 1].any() for i in range(602)]
    assert np.array_equal(marked[:, 0], audio)
    assert np.array_equal(marked[:, 1], np.repeat(marks, HOP)[: len(audio)])
