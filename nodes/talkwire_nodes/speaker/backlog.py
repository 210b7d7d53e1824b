"""One stream's front end, which holds audio back for as long as it can bring no event.

Events come only where an utterance begins or ends, and after each step of speech. A stage costs much less for
a step at once than for each of its frames, so small chunks get their events as soon, for less work.
"""

import numpy as np

from talkwire.frames import Batch, Floats
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.model import Model

_EDGE_SAMPLES = 512  # by then the frames over an utterance's edge are complete
_MOST_SAMPLES = RATE
_STRIDE = 64  # a mark holds for longer


class Backlog:
    def __init__(self, model: Model) -> None:
        *marking, self._features = front_end.stages(model.profile)
        self._marking = [stage for stage in marking if not isinstance(stage, front_end.WideBand)]
        self._hop = model.hop
        self.reset()

    def reset(self) -> None:
        for stage in (*self._marking, self._features):
            stage.reset()
        self._unmarked, self._marked = _Held(()), _Held((2,))
        self._mark, self._since_edge = 0.0, 0

    def add(self, samples: Floats, frames_to_step: int) -> bool:
        """Whether the audio may now bring an event."""
        self._unmarked.add(samples)
        before_step = (frames_to_step - 1) * self._hop
        # The hangover is longer than a step, so in speech even the VAD can wait.
        is_mid_speech = self._mark == SPEECH and self._since_edge >= _EDGE_SAMPLES
        if is_mid_speech and self._unmarked.count + self._marked.count <= before_step:
            self._unmarked.parts[-1] = samples.copy()  # the caller may reuse its buffer
            return False
        if not len(marked := self._mark_audio(last=False)):
            return False
        marks = marked[::_STRIDE, 1].tolist()
        is_steady = all(marks) if self._mark else not any(marks)
        is_near_edge = not is_steady or self._since_edge < _EDGE_SAMPLES
        self._mark, self._since_edge = marks[-1], self._since_edge + len(marked) if is_steady else 0
        return is_near_edge or self._marked.count > (before_step if self._mark else _MOST_SAMPLES)

    def rows(self, last: bool) -> Batch:
        """The features of all that is held."""
        if last or self._unmarked.count:
            self._mark_audio(last)
        return self._features.step(self._marked.take(), last)

    def _mark_audio(self, last: bool) -> Floats:
        self._marked.add(marked := front_end.step(self._marking, self._unmarked.take(), last).data)
        return marked


class _Held:
    def __init__(self, frame_shape: tuple[int, ...]) -> None:
        self.parts: list[Floats] = []
        self.count = 0
        self._nothing = np.empty((0, *frame_shape), np.float32)

    def add(self, frames: Floats) -> None:
        self.parts.append(frames)
        self.count += len(frames)

    def take(self) -> Batch:
        parts, self.parts, self.count = self.parts or [self._nothing], [], 0
        return Batch.one(0, 0, parts[0] if len(parts) == 1 else np.concatenate(parts))
