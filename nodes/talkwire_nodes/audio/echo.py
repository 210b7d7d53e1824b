"""Removes a loudspeaker's sound from a microphone's, with WebRTC's echo canceller (AEC3)."""

import numpy as np
from numpy.typing import ArrayLike
from pywebrtc_audio import AudioProcessor

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.dsp.resample import check_rate

LOWEST_RATE = 8_000
# As shares of power:
_FAINT = 10 ** (-45 / 10)
_MASKED = 10 ** (-20 / 10)
_ONLY_ECHO = 10 ** (-15 / 10)
_TALKER_DECAY, _SOUND_DECAY = 10 ** (-0.15 / 10), 10 ** (-0.3 / 10)  # in each 10 ms
# As shares of amplitude:
_RESIDUE_GAIN, _UNSETTLED_GAIN = 0.1, 0.01
_UNSETTLED_FRAMES = 40
"""For so long after a reset, the room still holds sound that AEC3 has forgotten."""


class EchoCanceller:
    """For mono audio at `rate` Hz, as floats with a full scale of 1. The output is about 10 ms late."""

    def __init__(self, rate: int) -> None:
        check_rate(rate)
        if rate < LOWEST_RATE:
            raise TalkwireError(f"echo cancellation needs at least {LOWEST_RATE} Hz, found {rate} Hz")
        self._webrtc = AudioProcessor(rate, echo_cancellation=True)
        self._frame = rate // 100
        self._held = np.empty((2, 0), np.float32)
        self._played = self._heard = self._talker = 0.0
        """The recent peak power of both inputs, and of what is left once the echo is removed."""
        self._unsettled = 0
        self._gain, self._ramp = 1.0, np.linspace(0, 1, self._frame, dtype=np.float32)

    def process(self, heard: ArrayLike, played: ArrayLike) -> Floats:
        """`heard` without the echo of `played`, which went to the loudspeaker while that was recorded.

        Both have the same length, which may be any. What does not fill 10 ms is kept for the next call.
        A sound must be in `played` before its echo is in `heard`, by 400 ms at most.
        """
        heard, played = np.asarray(heard), np.asarray(played)
        if heard.ndim != 1 or heard.shape != played.shape or {heard.dtype.kind, played.dtype.kind} != {"f"}:
            raise TalkwireError(
                "expected two mono arrays of floats of one length, "
                f"found {heard.dtype} {heard.shape} and {played.dtype} {played.shape}"
            )
        both = np.concatenate([self._held, (heard, played)], axis=1, dtype=np.float32)
        if not np.isfinite(both).all():
            raise TalkwireError("the audio holds NaN or infinite samples")
        whole = both.shape[1] // self._frame * self._frame
        self._held = both[:, whole:]
        output = np.empty(whole, np.float32)
        for first in range(0, whole, self._frame):
            frame = slice(first, first + self._frame)
            output[frame] = self._cancel(*both[:, frame])
        return output

    def reset(self) -> None:
        """The echo's delay has changed. Learning the room afresh lets less through than adapting does."""
        self._webrtc.reset()
        self._unsettled = _UNSETTLED_FRAMES

    def _cancel(self, heard: Floats, played: Floats) -> Floats:
        power = _power(played)
        # AEC3 cuts a talker's consonants for even a faint hiss from the loudspeaker, whose echo they mask.
        masked = power < min(_FAINT, _MASKED * self._talker)
        output = self._webrtc.process(heard, np.zeros_like(played) if masked else played)
        self._played = max(power, _SOUND_DECAY * self._played)
        before, self._gain = self._gain, self._next_gain(output)
        self._heard = max(_power(heard), _SOUND_DECAY * self._heard)  # last, as the output is a frame late
        return output * (before + (self._gain - before) * self._ramp)

    def _next_gain(self, output: Floats) -> float:
        """Turns down what can only be echo, for which the far end's canceller would cut its own talker."""
        self._talker *= _TALKER_DECAY
        self._unsettled = max(0, self._unsettled - 1)
        if self._unsettled and self._played > _FAINT:
            return _UNSETTLED_GAIN
        self._talker = max(self._talker, _power(output))
        return _RESIDUE_GAIN if self._talker < _ONLY_ECHO * self._heard else 1.0


def _power(samples: Floats) -> float:
    return float(samples @ samples) / len(samples)
