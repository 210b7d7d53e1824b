"""The paper's detector: an adaptive energy threshold, made causal."""

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.dsp.framing import Frames
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import WIDTH, fma, load, splat, total
from talkwire_nodes.vad.marker import Flags, Vad

_WINDOW, _HOP = 320, 160
_PERIOD = 100  # frames: the floor is the quietest frame of this period and the one before
_PEAK_DECAY = 10 ** (-0.06 / 10)  # 6 dB a second
_SILENT = 1e-20
_DEEPEST = 1e6  # the peak's greatest lead, so that a bang is soon forgotten
_PEAK, _FLOOR, _OLD_FLOOR, _FRAMES_LEFT = range(4)


class EnergyVad(Vad):
    """Speech is any 20 ms that is `margin_db` above the noise floor and within `range_db` of the recent peak.

    It cannot tell speech from other sounds.
    """

    def __init__(
        self, pre_roll_s: float = 0.05, hangover_s: float = 0.3, margin_db: float = 9, range_db: float = 30
    ) -> None:
        if not (0 <= margin_db <= 100 and 0 < range_db <= 100):
            raise ValueError(
                f"margin_db and range_db must be from 0 to 100, found {margin_db} and {range_db}"
            )
        self._ratios = 10 ** (margin_db / 10), 10 ** (-range_db / 10)
        super().__init__(_WINDOW, _HOP, 0, pre_roll_s, hangover_s, memory=4)

    def judge(self, streams: Ints, frames: Frames) -> Flags:
        return _threshold(frames.signal, frames.starts, streams, frames.bounds, self.floats, *self._ratios)


@kernel()
def _threshold(
    signal: Floats, starts: Ints, streams: Ints, bounds: Ints, memory: Floats, margin: float, depth: float
) -> Flags:
    verdicts = np.empty(len(starts), np.bool_)
    for block in range(len(streams)):
        state = memory[streams[block]]
        for frame in range(bounds[block], bounds[block + 1]):
            start = starts[frame]
            sums = squares = splat(0)
            for n in range(start, start + _WINDOW, WIDTH):
                sums += load(signal, n)
            offset = splat(total(sums) / _WINDOW)
            for n in range(start, start + _WINDOW, WIDTH):
                centred = load(signal, n) - offset
                squares = fma(centred, centred, squares)
            energy = total(squares) + _SILENT
            if state[_FRAMES_LEFT] == 0:
                state[_OLD_FLOOR] = state[_FLOOR] if state[_FLOOR] else energy
                state[_FLOOR], state[_FRAMES_LEFT] = energy, _PERIOD
            state[_FRAMES_LEFT] -= 1
            state[_FLOOR] = min(state[_FLOOR], energy)
            state[_PEAK] = min(max(state[_PEAK] * _PEAK_DECAY, energy), energy * _DEEPEST)
            floor = min(state[_FLOOR], state[_OLD_FLOOR])
            verdicts[frame] = energy > max(floor * margin, state[_PEAK] * depth)
    return verdicts
