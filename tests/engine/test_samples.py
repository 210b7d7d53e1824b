"""Audio as users have it becomes float32."""

import numpy as np
import pytest

from talkwire import TalkwireError
from talkwire.samples import to_floats

LEVELS = np.array([-1, -0.5, 0, 0.25])
PCM = (LEVELS * 2**15).astype("<i2")
SAME_AUDIO = {
    "float16": LEVELS.astype(np.float16),
    "float64": LEVELS,
    "list": LEVELS.tolist(),
    "int8": (LEVELS * 2**7).astype(np.int8),
    "uint8": (LEVELS * 2**7 + 2**7).astype(np.uint8),
    "int16": PCM,
    "big-endian": PCM.astype(">i2"),
    "int32": (LEVELS * 2**31).astype(np.int32),
    "bytes": PCM.tobytes(),
    "read-only": np.frombuffer(LEVELS.astype(np.float32).tobytes(), np.float32),
    "strided": np.repeat(LEVELS.astype(np.float32), 2)[::2],
    "one channel": PCM[:, None],
}


@pytest.mark.parametrize("kind", SAME_AUDIO)
def test_every_usual_type_gives_the_one_array_type_that_kernels_take(kind):
    samples = to_floats(SAME_AUDIO[kind])
    assert samples.tolist() == LEVELS[:, None].tolist()
    assert samples.dtype == np.float32
    assert samples.flags.carray


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        (b"odd", "even number"),
        ([[0.0], [0.0, 0.0]], "one length"),
        (np.zeros((2, 16000)), r"\[2, 16000\]"),
        (np.zeros((4, 0)), "shape"),
        (None, "shape"),
        (np.zeros(4, np.int64), "int64"),
        (np.zeros(4, complex), "complex"),
        ([0.0, np.nan], "NaN"),
        (PCM.astype(float), "full scale is 1"),
    ],
)
def test_what_is_not_audio_is_refused(audio, cause):
    with pytest.raises(TalkwireError, match=cause):
        to_floats(audio)
