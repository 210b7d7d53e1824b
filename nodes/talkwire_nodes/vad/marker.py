"""Turns a detector's verdicts on frames into marks on samples, with pre-roll and hangover."""

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Batch, Floats, Ints
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH, Framer, Frames
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.stage import Stage

Flags = NDArray[np.bool_]
MAX_PRE_ROLL_S = 0.5  # its verdicts fit the bits of one integer
MAX_HANGOVER_S = 60.0
_POSITION, _RECEIVED, _SENT, _JUDGED, _VERDICTS, _OPEN_FOR = range(6)


class Vad(Stage):
    """16 kHz audio to marked audio. The samples are unchanged, and at most `delay` of them are held back.

    A subclass judges frames. Its verdict on frame k marks the hop with which frame `k - lag` begins.
    """

    def __init__(
        self, window: int, hop: int, lag: int, pre_roll_s: float, hangover_s: float, memory: int
    ) -> None:
        """`memory` is the width of a stream's row in `self.floats`, which is the subclass's to use."""
        for name, seconds, most in (
            ("pre_roll_s", pre_roll_s, MAX_PRE_ROLL_S),
            ("hangover_s", hangover_s, MAX_HANGOVER_S),
        ):
            if not 0 <= seconds <= most:
                raise ValueError(f"{name} must be from 0 to {most:g}, found {seconds:g}")
        pre_roll, hangover = round(pre_roll_s * RATE / hop), round(hangover_s * RATE / hop)
        self.delay = window + (lag + pre_roll) * hop
        self.framer = Framer(window, hop)
        self._timing = (hop, lag, pre_roll, hangover)
        self._ring = Stage(-(-self.delay // hop) * hop, 6)
        super().__init__(memory, 1)

    def reset(self, stream: int = 0, position: int = 0) -> None:
        super().reset(stream, position)
        self.framer.reset(stream, position)
        self._ring.reset(stream, position)

    def judge(self, streams: Ints, frames: Frames) -> Flags:
        """Whether each frame is speech."""
        raise NotImplementedError

    def step(self, batch: Batch, last: bool = False) -> Batch:
        streams, _, bounds, samples = batch
        frames = self.framer.cut(batch)
        verdicts = self.judge(streams, frames)
        state = self._ring.floats, self._ring.integers
        return Batch(
            streams, *_mark(samples, streams, bounds, verdicts, frames.bounds, last, *state, *self._timing)
        )


@kernel()
def _mark(
    samples: Floats,
    streams: Ints,
    bounds: Ints,
    verdicts: Flags,
    verdict_bounds: Ints,
    last: bool,
    rings: Floats,
    counters: Ints,
    hop: int,
    lag: int,
    pre_roll: int,
    hangover: int,
) -> tuple[Ints, Ints, Floats]:
    """Each verdict releases the hop `lag + pre_roll` before it. At `last`, the latest verdict stands."""
    size = rings.shape[1]  # a whole number of hops, so that no hop wraps round
    positions, out_bounds = np.empty(len(streams), np.int64), np.empty(len(bounds), np.int64)
    most = len(samples) + len(streams) * size if last else len(verdicts) * hop
    out = np.empty((most, 2), np.float32)
    flat = out.reshape(2 * most)
    written = out_bounds[0] = 0
    for block in range(len(streams)):
        ring, state = rings[streams[block]], counters[streams[block]]
        new = samples[bounds[block] : bounds[block + 1]]
        before, sent, frame = state[_RECEIVED], state[_SENT], verdict_bounds[block]
        received = before + len(new)
        positions[block] = state[_POSITION] + sent
        while frame < verdict_bounds[block + 1] or (last and sent < received):
            speech = np.int64(verdicts[frame]) if frame < verdict_bounds[block + 1] else state[_VERDICTS] & 1
            frame += 1
            state[_JUDGED] += 1
            if state[_JUDGED] <= lag:
                continue
            state[_VERDICTS] = state[_VERDICTS] << 1 | speech
            state[_OPEN_FOR] = pre_roll + 1 + hangover if speech else state[_OPEN_FOR] - 1
            if state[_JUDGED] <= lag + pre_roll:
                continue
            mark = np.float32(SPEECH if state[_VERDICTS] >> pre_roll & 1 else state[_OPEN_FOR] > 0)
            stop = min(sent + hop, received)
            while sent < stop:
                if sent < before:
                    source = ring[sent % size :][: min(stop, before) - sent]
                else:
                    source = new[sent - before : stop - before]
                target = flat[2 * written :]
                for i in range(len(source)):
                    target[2 * i], target[2 * i + 1] = source[i], mark
                sent, written = sent + len(source), written + len(source)
        kept = max(sent, before)
        while kept < received:
            target = ring[kept % size :]
            source = new[kept - before :][: len(target)]
            for i in range(len(source)):
                target[i] = source[i]
            kept += len(source)
        state[_RECEIVED], state[_SENT], out_bounds[block + 1] = received, sent, written
    return positions, out_bounds, out[:written]
