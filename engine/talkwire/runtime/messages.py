"""What workers say to each other. An origin is an index into `Graph.origins`, and an edge into `edges`."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from talkwire.frames import Batch, Event, Stream, check_frames
from talkwire.text import printable

Index = Annotated[int, msgspec.Meta(ge=0)]


class Message(msgspec.Struct, tag=True, array_like=True):
    pass


class Control(Message, tag="Mark"):
    """Opens or ends a stream, announces a gap in it, or asks for a recovery point. It follows the blocks."""

    origin: Index
    serial: int
    """Control messages and ticks of one origin are numbered together."""
    kind: Literal["open", "gap", "recover", "end"]
    stream: Stream
    """As it leaves the source. `start` is the position at which the message stands."""
    events: list[Event] = []
    """For the nodes at the end of the route."""


class Tick(Message):
    """Follows all that an origin has sent. Each node at the end of the route answers with an `Ack`."""

    origin: Index
    serial: int


class Blocks(Message):
    """A `Batch` between workers."""

    header: bytearray
    frames: bytearray | list[Any]
    width: Index
    """The columns of a frame, or 0 if a frame is one item."""

    @classmethod
    def pack(cls, batch: Batch) -> "Blocks":
        header: Any = np.concatenate((batch.streams, batch.positions, batch.bounds)).data
        if isinstance(batch.data, list):
            return cls(header, batch.data, 0)
        return cls(header, batch.data.reshape(-1).data, batch.data.shape[1] if batch.data.ndim > 1 else 0)

    def unpack(self, kind: str) -> Batch:
        """Raises ValueError unless this is a well-formed batch of that kind."""
        header, data = np.frombuffer(self.header, np.int64), self.frames
        if isinstance(data, bytearray):
            data = np.frombuffer(data, np.float32).reshape((-1, self.width) if self.width else -1)  # type: ignore[assignment]
        count = len(header) // 3
        batch = Batch(header[:count], header[count : 2 * count], header[2 * count :], data)
        bounds = batch.bounds.tolist()
        if len(bounds) != count + 1 or bounds[0] or bounds[-1] != len(data) or bounds != sorted(bounds):
            raise ValueError("the blocks' bounds do not match their frames")
        check_frames(kind, data)
        return batch


class OnEdge(Message):
    edge: Index
    item: Blocks | Control | Tick


class Ack(Message):
    origin: Index
    serial: int
    node: str


class Recover(Message):
    origin: Index
    stream: int


class Ready(Message):
    """To main: the worker has just started, or has missed messages."""

    worker: str
    graph_checksum: int


class Resume(Message):
    """From main to the workers of sources: report as lost what `workers` may have missed, and go on."""

    workers: list[str]


class Resumed(Message):
    """From an origin's worker: ticks may be trusted again."""

    origin: Index


class Pulse(Message):
    """To main, every second: the seconds that each of the worker's nodes has taken."""

    worker: str
    busy_s: dict[str, float]
    status: dict[str, dict[str, float | bool]] = {}
    """What each node's `status` gives."""


class Heartbeat(Message):
    """To main, every second, from a thread of a worker process: it runs, whatever its nodes wait for."""

    worker: str


class Alive(Message):
    """From main to external workers, every second."""

    run: str


class Log(Message):
    logger: str
    level: int
    text: str

    def __post_init__(self) -> None:
        self.text = printable(self.text)  # a file's name may not be UTF-8, which MessagePack demands


class Failed(Message):
    worker: str
    reason: str
    stream: int | None = None
    """Set if only this stream is affected."""

    def __post_init__(self) -> None:
        self.reason = printable(self.reason)  # as in `Log`


class Finished(Message):
    """To main: all that the source produced has been through the graph."""

    source: str


class Stop(Message):
    """From main: end the streams of your sources."""


class Quit(Message):
    pass


AnyMessage = (
    OnEdge
    | Ack
    | Recover
    | Ready
    | Resume
    | Resumed
    | Pulse
    | Heartbeat
    | Alive
    | Log
    | Failed
    | Finished
    | Stop
    | Quit
)


class Envelope(msgspec.Struct, array_like=True):
    sender: str
    count: int
    """Of envelopes sent before on this link, so that a loss shows."""
    messages: list[AnyMessage]
