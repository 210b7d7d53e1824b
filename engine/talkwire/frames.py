"""What travels along a graph's edges."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Event = dict[str, Any]
"""Plain JSON values, with at least `type` and `time` (seconds into the stream)."""


class Format(msgspec.Struct, frozen=True):
    """The type of a port. Rate 0 means any rate on an input, and one that varies by stream on an output."""

    kind: str
    rate: int = 0
    detail: dict[str, Any] = {}
    """What else a reader of the frames must know, such as `hop` or `packet_samples`."""

    def at(self, rate: int, **detail: Any) -> "Format":
        """The same kind of port at `rate` Hz, with the keyword arguments as its `detail`."""
        return Format(self.kind, rate, detail)

    @property
    def frame_samples(self) -> int:
        """How far one frame moves the position."""
        return self.detail.get("packet_samples", self.detail.get("hop", 1))


AUDIO = Format("audio")
"""float32[n]: finite mono samples, full scale 1."""
MARKED = Format("marked audio")
"""float32[n, 2]: each sample, then its mark: 0 outside an utterance, 1 in its padding or pauses, 2 speech."""
FEATURES = Format("features")
"""float32[n, 1 + d]: a row every `detail["hop"]` samples, which holds the mark and then the features."""
PACKETS = Format("packets")
"""list[bytes]: a packet every `detail["packet_samples"]` samples. `detail` is all that a decoder needs."""
EVENTS = Format("events")
"""list[Event]. The block's position is a promise: no later event has a `time` before it."""


class Stream(msgspec.Struct, frozen=True):
    """One stream as it arrives at a node."""

    id: int
    """Small, and reused once the stream has ended, so that it can index an array."""
    name: str
    format: Format
    start: int = 0
    """Position of the first sample, at `format.rate`."""
    options: dict[str, Any] = {}
    """What a remote client asked for, such as `bitrate`. Unchecked."""
    live: bool = False
    """The source cannot be made to wait."""


class Block(NamedTuple):
    """Any number of frames of one stream as `data`, and the sample `position` of the first."""

    position: int
    data: Any


class Batch(NamedTuple):
    """Blocks of several streams end to end, so that one kernel call serves them all.

    Block i is `data[bounds[i]:bounds[i + 1]]`. No stream appears twice. Arrays are C-contiguous and
    writable, which keeps numba to one signature, but they are shared: a node never changes its input.
    """

    streams: Ints
    positions: Ints
    bounds: Ints
    data: Any

    @classmethod
    def one(cls, stream: int, position: int, data: Any) -> "Batch":
        """A batch of one block: the frames `data` of the stream with that id, from sample `position`."""
        header = np.array((stream, position, 0, len(data)), np.int64)
        return cls(header[:1], header[1:2], header[2:], data)

    @classmethod
    def join(cls, streams: Sequence[int], blocks: Sequence[Block]) -> "Batch":
        """A batch in which `blocks[i]` belongs to the stream whose id is `streams[i]`."""
        if len(blocks) == 1:
            return cls.one(streams[0], *blocks[0])
        positions, parts = zip(*blocks, strict=True)
        data = [x for part in parts for x in part] if isinstance(parts[0], list) else np.concatenate(parts)
        bounds = list(accumulate(map(len, parts), initial=0))
        return cls(
            np.array(streams, np.int64), np.array(positions, np.int64), np.array(bounds, np.int64), data
        )

    def blocks(self) -> Iterator[tuple[int, Block]]:
        """Each stream's id, and its block."""
        bounds = self.bounds.tolist()
        for i, (stream, position) in enumerate(
            zip(self.streams.tolist(), self.positions.tolist(), strict=True)
        ):
            yield stream, Block(position, self.data[bounds[i] : bounds[i + 1]])


def convert_position(position: int, rate: int, new_rate: int) -> int:
    """The first sample at `new_rate` that is not before `position`."""
    return -(-position * new_rate // rate)


def gap_event(start: int, end: int, rate: int, cause: str) -> Event:
    """Samples `start` to `end`, exclusive, are missing. With none missing, only the nodes' state was lost."""
    span = {"time": start / rate, "end": end / rate, "position": start, "samples": end - start}
    return {"type": "gap", **span, "cause": cause}


def end_event(position: int, rate: int) -> Event:
    return {"type": "end", "time": position / rate}


def check_frames(kind: str, data: Any) -> None:
    """Raises ValueError unless `data` is what this module lays down for that kind of port."""
    if kind in (PACKETS.kind, EVENTS.kind):
        item = bytes if kind == PACKETS.kind else dict
        if not isinstance(data, list) or not {item}.issuperset(map(type, data)):
            raise ValueError(f"{kind} must be a list of {item.__name__}")
        return
    frame = {AUDIO.kind: (), MARKED.kind: (2,)}.get(kind)
    if not isinstance(data, np.ndarray) or not data.ndim or frame not in (None, data.shape[1:]):
        raise ValueError(f"an array of shape {np.shape(data)} is not {kind}")
    if not np.isfinite(data).all():
        raise ValueError(f"the {kind} holds NaN or infinite values")
