"""Runs a `Node` class as a `BatchNode`, with an instance for each stream."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from talkwire.frames import Batch, Block, Stream, check_frames
from talkwire.node import BatchNode, Node


class PerStream(BatchNode):
    def __init__(
        self,
        node_type: type[Node],
        settings: Any,
        emit: Callable[[str, Batch], None],
        on_error: Callable[[int, Exception], None],
    ) -> None:
        """If `on_error` returns, the stream goes on without the instance that raised."""
        super().__init__(settings, emit)
        self._type, self._on_error = node_type, on_error
        self._nodes: dict[int, Node] = {}

    def start(self, stream: Stream) -> None:
        try:
            emit = functools.partial(self._emit_checked, stream.id)
            self._nodes[stream.id] = self._type(self.settings, stream, emit)
        except Exception as error:
            self._on_error(stream.id, error)

    def process(self, port: str, batch: Batch) -> None:
        for stream, block in batch.blocks():
            self._call(stream, "process", port, block)

    def gap(self, stream: Stream) -> None:
        self._call(stream.id, "gap", stream)

    def recover(self, stream: int) -> None:
        self._call(stream, "recover")

    def flush(self, stream: int) -> None:
        self._call(stream, "flush")
        self._nodes.pop(stream, None)

    def _call(self, stream: int, method: str, *arguments: Any) -> None:
        if stream not in self._nodes:
            return
        try:
            getattr(self._nodes[stream], method)(*arguments)
        except Exception as error:
            node = self._nodes.pop(stream)
            try:
                if method != "flush":
                    node.flush()
            except Exception:
                pass  # the first error is the cause
            self._on_error(stream, error)

    def _emit_checked(self, stream: int, port: str, block: Block) -> None:
        if port not in self._type.outputs:
            raise ValueError(f"it emitted on '{port}', which is not among its outputs")
        self.emit(
            port, Batch.one(stream, block.position, as_frames(self._type.outputs[port].kind, block.data))
        )


def as_frames(kind: str, data: Any) -> Any:
    """What a node or source gave, checked, and in the one array type that kernels are compiled for."""
    if isinstance(data, np.ndarray) and (data.dtype != np.float32 or not data.flags.carray):
        data = np.array(data, np.float32, order="C")
    check_frames(kind, data)
    return data
