"""What `Client.enroll` makes of its clips."""

import numpy as np
import pytest
import soundfile

from talkwire import TalkwireError, read_audio
from talkwire.client.clips import load_clips
from voices import ENROLMENT


def test_a_path_and_its_samples_give_the_same_clip(tmp_path):
    mono = read_audio(ENROLMENT["Ada"], 48_000)[:48_000]
    soundfile.write(path := tmp_path / "ada.wav", np.stack([mono, mono / 2], axis=1), 48_000)
    stereo, rate = soundfile.read(path, dtype="int16")
    expected = read_audio(path, 16_000)
    for clips in (path, str(path), [path], stereo, iter([stereo])):
        (clip,) = load_clips(clips, rate)
        np.testing.assert_allclose(clip.samples, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("clips", "rate", "cause"),
    [
        (["absent.wav"], 16_000, "absent.wav"),
        (None, 16_000, "shape"),
        ([np.zeros(9)], 0, "rate"),
        ([np.zeros(9)], "fast", "rate"),
        ([np.zeros(0)] * 4097, 16_000, "4096 clips"),
    ],
)
def test_bad_clips_are_refused(clips, rate, cause):
    with pytest.raises(TalkwireError, match=cause):
        load_clips(clips, rate)
