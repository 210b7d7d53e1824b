"""Mixing channels down to one, without letting them cancel."""

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.jit.kernel import kernel

_WINDOW_S = 0.01
_MEMORY_S = 1.0
# Likeness runs from 1 for equal channels, through 0 for unrelated ones, to -1 for those that cancel.
_INVERT_BELOW = -0.8
_RESTORE_ABOVE = -0.4


class Mixer:
    """The mean of the channels, with any that is in opposite phase to those before it inverted.

    Polarity is decided for each `window` of frames, so any blocks of whole windows give the same result.
    """

    def __init__(self, rate: int, channels: int) -> None:
        self.window = round(_WINDOW_S * rate)
        self._signs = np.ones(channels, np.float32)
        self._products, self._energies = np.zeros(channels), np.zeros(channels)

    def process(self, frames: Floats) -> Floats:
        """`frames` is finite, and has a column for each channel."""
        if len(self._signs) == 1:
            return frames[:, 0]
        frames = np.require(frames, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
        return _mix(frames, self.window, self._signs, self._products, self._energies)


@kernel(fastmath={"reassoc"})
def _mix(frames: Floats, window: int, signs: Floats, products: np.ndarray, energies: np.ndarray) -> Floats:
    count, channels = frames.shape
    mixed = np.empty(count, np.float32)
    decay = 1 - _WINDOW_S / _MEMORY_S
    for first in range(0, count, window):
        span = range(first, min(first + window, count))
        for i in span:
            mixed[i] = frames[i, 0]
        for channel in range(1, channels):
            product = energy = 0.0
            for i in span:
                product += mixed[i] * frames[i, channel]
                energy += mixed[i] ** 2 + frames[i, channel] ** 2
            if energy > 0:  # digital silence says nothing of the wiring
                products[channel] = decay * products[channel] + product
                energies[channel] = decay * energies[channel] + energy
                likeness = 2 * products[channel] / energies[channel]
                if likeness < _INVERT_BELOW:
                    signs[channel] = -1
                elif likeness > _RESTORE_ABOVE:
                    signs[channel] = 1
            for i in span:
                mixed[i] += signs[channel] * frames[i, channel]
        for i in span:
            mixed[i] /= channels
    return mixed
