"""The contract between the engine and a node."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import msgspec

from talkwire.frames import Batch, Block, Format, Stream


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A node's keys in a config. Constrain values with `msgspec.Meta`, or raise in `__post_init__`."""


class Context(NamedTuple):
    """Where a node stands in its graph."""

    upstream: list[Any]
    """The settings of the nodes on this machine whose output reaches it, directly or through others."""
    serves_clients: bool
    """The graph is a daemon's."""


class NodeType:
    """What a graph knows of a node before anything starts."""

    Settings: ClassVar[type[Any]] = Settings
    inputs: ClassVar[Mapping[str, Format]] = {}
    """The type of each input port, by name. `outputs` is the same for what the node emits."""
    outputs: ClassVar[Mapping[str, Format]] = {}
    needs_all_inputs: ClassVar[bool] = True
    """If false, one connected input is enough."""

    @classmethod
    def formats(cls, settings: Any, source: Format) -> Mapping[str, Format]:
        """The format of each output, given `source`, that of the first input.

        Raise TalkwireError if it does not suit the `settings`. Called when the graph is checked, where
        `source.rate` may be 0, and again for each stream.
        """
        return {port: form if form.rate else form.at(source.rate) for port, form in cls.outputs.items()}

    @classmethod
    def check(cls, settings: Any, context: Context) -> None:
        """Raise TalkwireError if the `settings` name something that is not there, such as a file.

        Called before a run starts, on the node's machine, and not again when its worker is restarted.
        `context` says where the node stands in its graph.
        """

    @classmethod
    def prepare(cls, settings: Any) -> None:
        """Compile what the `settings` need. Called once in the node's worker, before any source starts."""


class Node(NodeType):
    """Turns blocks into blocks. Each stream gets its own instance, which holds that stream's state."""

    def __init__(self, settings: Any, stream: Stream, emit: Callable[[str, Block], None]) -> None:
        self.settings = settings
        self.stream = stream
        self.emit = emit
        self.start()

    def start(self) -> None:
        """Set up the state for `self.stream`."""

    def process(self, port: str, block: Block) -> None:
        """Take a `block` from the input `port`, and `self.emit` results that do not depend on its size."""
        raise NotImplementedError

    def recover(self) -> None:
        """A receiver of this stream's packets asks for a point from which it can decode exactly."""

    def flush(self) -> None:
        """The stream has ended: emit what was held back, and release what `start` took."""

    def gap(self, stream: Stream) -> None:
        """Samples are missing, and the stream goes on at `stream.start`.

        A node with several inputs may already have seen blocks from after the gap on some of them.
        """
        self.flush()
        self.stream = stream
        self.start()


class BatchNode(NodeType):
    """A node whose one instance serves every stream, all ready blocks in one call."""

    ask_recovery: Callable[[int], None]
    """Set by the engine: has `recover` called for a stream on every node that carries it."""

    def __init__(self, settings: Any, emit: Callable[[str, Batch], None]) -> None:
        self.settings = settings
        self.emit = emit

    def start(self, stream: Stream) -> None:
        """Set up the state for `stream`. Batches and the other methods refer to it by its `id`."""

    def process(self, port: str, batch: Batch) -> None:
        """Take a `batch` from the input `port`, and `self.emit(port, batch)` any results."""
        raise NotImplementedError

    def recover(self, stream: int) -> None:
        """A receiver of the packets of `stream` asks for a point from which it can decode exactly."""

    def flush(self, stream: int) -> None:
        """The `stream` has ended: emit what was held back."""

    def gap(self, stream: Stream) -> None:
        """Samples are missing, and the stream goes on at `stream.start`."""
        self.flush(stream.id)
        self.start(stream)

    def status(self) -> dict[str, float | bool]:
        """Fields for this node's entry in a daemon's status. It is asked about once a second."""
        return {}

    def close(self) -> None:
        """The worker is stopping."""


class Source(NodeType):
    """Produces a stream on its one output. The engine runs `read` on a thread of its own."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.stopping = threading.Event()
        self.max_delay_s: float | None = None
        """Set by a live source: blocks that wait longer than this become a gap. Others are made to wait."""

    def read(self) -> Iterator[Format | Block]:
        """Yield the stream's format, then blocks until `stopping` is set.

        A jump in position is a gap. Another format ends the stream and begins a new one.
        """
        raise NotImplementedError


class InCaller(NodeType):
    """Exchanges blocks with the program that runs the graph, and so runs on that program's thread."""
