"""The node that hands a graph's results to the program that runs it."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from talkwire.frames import AUDIO, EVENTS, FEATURES, PACKETS, Batch, Block, Stream
from talkwire.node import BatchNode, InCaller


class Output(NamedTuple):
    stream: Stream
    port: str
    block: Block


class ReportNode(BatchNode, InCaller):
    """Gives what it receives to the caller: the terminal, a `Run`'s user, or the daemon's clients."""

    inputs = {"events": EVENTS, "audio": AUDIO, "packets": PACKETS, "features": FEATURES}
    needs_all_inputs = False

    def __init__(self, settings: Any, emit: Callable[[str, Batch], None]) -> None:
        super().__init__(settings, emit)
        self.outputs_waiting: deque[Output] = deque()
        self._streams: dict[int, Stream] = {}

    def start(self, stream: Stream) -> None:
        self._streams[stream.id] = stream

    def process(self, port: str, batch: Batch) -> None:
        if len(batch.data):
            self.outputs_waiting.extend(
                Output(self._streams[stream], port, block)
                for stream, block in batch.blocks()
                if len(block.data)
            )

    def flush(self, stream: int) -> None:
        del self._streams[stream]
