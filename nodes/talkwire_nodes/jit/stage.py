"""Streaming steps that keep the state of many streams in rows of two arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talkwire.frames import Batch, Stream
from talkwire.node import BatchNode
from talkwire_nodes.jit.state import with_fresh_row


class Stage:
    """One step of signal processing. Its output does not depend on how the input is cut into blocks.

    For one stream, call `process` for each block and `flush` at the end, or call the stage on a whole
    signal. For many, `reset` each and pass batches to `step`.
    """

    frame_shape: tuple[int, ...] = ()
    """Shape of one input frame."""

    def __init__(self, floats: int, integers: int) -> None:
        """Subclasses call this last, with the width of a stream's row in each state array."""
        self.floats = np.zeros((1, floats), np.float32)
        self.integers = np.zeros((1, integers), np.int64)
        self.reset()

    def reset(self, stream: int = 0, position: int = 0) -> None:
        """Begin a stream. Its rows are zeroed, but for `integers[stream, 0]`, which is `position`."""
        self.floats, self.integers = (
            with_fresh_row(self.floats, stream),
            with_fresh_row(self.integers, stream),
        )
        self.integers[stream, 0] = position

    def step(self, batch: Batch, last: bool = False) -> Batch:
        """The output for the same streams in the same order. With `last`, nothing is held back."""
        raise NotImplementedError

    def finish(self, stream: int) -> Batch:
        return self.step(Batch.one(stream, 0, np.empty((0, *self.frame_shape), np.float32)), last=True)

    def process(self, frames: Any) -> Any:
        return self.step(self._checked(frames)).data

    def flush(self) -> Any:
        """What was held back. The stage is then ready for another stream."""
        rest = self.finish(0).data
        self.reset()
        return rest

    def __call__(self, frames: Any) -> Any:
        self.reset()
        result = self.step(self._checked(frames), last=True).data
        self.reset()
        return result

    def _checked(self, frames: Any) -> Batch:
        array = np.asarray(frames)
        if array.ndim != 1 + len(self.frame_shape) or array.shape[1:] != self.frame_shape:
            raise ValueError(f"expected an array of shape {('n', *self.frame_shape)}, found {array.shape}")
        if array.dtype != np.float32 or not array.flags.carray:
            if array.dtype.kind != "f" and array.size:
                raise ValueError(
                    f"expected floating-point samples with a full scale of 1, found {array.dtype}"
                )
            array = np.array(array, np.float32, order="C")
        if not np.isfinite(array).all():
            raise ValueError("the input holds NaN or infinite samples")
        return Batch.one(0, 0, array)


class StageNode(BatchNode):
    """Runs a stage as a node with one input and one output."""

    def __init__(self, settings: Any, emit: Callable[[str, Batch], None]) -> None:
        super().__init__(settings, emit)
        self.stage = self.build(settings)
        self.stage.finish(0)  # compiles the kernels before any stream waits for them
        self._port = next(iter(self.outputs))

    @classmethod
    def build(cls, settings: Any) -> Stage:
        raise NotImplementedError

    def start(self, stream: Stream) -> None:
        self.stage.reset(stream.id, stream.start)

    def process(self, port: str, batch: Batch) -> None:
        self.emit(self._port, self.stage.step(batch))

    def flush(self, stream: int) -> None:
        self.emit(self._port, self.stage.finish(stream))
