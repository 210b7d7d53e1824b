"""A client's frames that wait to enter the graph, still as they came off the wire."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from talkwire.protocol import ITEMS_PER_FRAME, Encoding
from talkwire.runtime.flow_control import Flow, FlowControl

_MAX_GAPS = 32
"""Each gap resets the nodes, so a sender must not be able to queue one for every sample of its window."""


@dataclass(slots=True)
class _Segment:
    """Frames that follow a gap."""

    position: int
    data: Any


class InputQueue:
    """Of one stream and one origin. `on_ready` is called whenever it has something new for the graph."""

    def __init__(
        self,
        flow_control: FlowControl,
        flow: Flow,
        encoding: Encoding,
        window: int,
        on_ready: Callable[["InputQueue"], None],
    ) -> None:
        self.flow_control, self.flow, self.encoding = flow_control, flow, encoding
        self._window, self._on_ready = window, on_ready
        self.items_per_frame = ITEMS_PER_FRAME[encoding]
        self.seconds_per_item = flow.frame_samples / self.items_per_frame / flow.stream.format.rate
        self.data: Any = [] if encoding == "packets" else bytearray()
        """The frames up to the next gap. An item is a packet or a byte."""
        self._position = flow.position
        """Of the first frame in `data`."""
        self._end = flow.position
        """Of the last frame that was added."""
        self._later: list[_Segment] = []
        self.reported = flow_control.reported(flow.stream.format)
        self.paced_to = 0.0
        """When, by the monotonic clock, somebody speaking would have finished what has been taken."""
        self.ending, self.live = False, flow.stream.live

    @property
    def is_empty(self) -> bool:
        return not (self.data or self._later)

    @property
    def at_gap(self) -> bool:
        return self._position != self.flow.position or bool(self._later and not self.data)

    def add(self, position: int, data: Any, end: int, follows: bool) -> None:
        """Queue the frames from `position` to `end`. Unless this `follows` the last, a gap lies between."""
        if not follows:
            self._later.append(_Segment(position, type(self.data)(data)))
        elif self._later:
            self._later[-1].data += data
        else:
            self.data += data
        self._end = end
        if end - self._position > self._window or len(self._later) > _MAX_GAPS:
            self._drop_oldest()
        self._on_ready(self)

    def end(self) -> None:
        self.ending = True
        self._on_ready(self)

    def take_all(self) -> Any:
        """Empty the queue at one stroke. None if it holds a gap or the stream's end, which need more care."""
        if self._later or self.ending or self._position != self.flow.position:
            return None
        taken, self.data, self._position = self.data, type(self.data)(), self._end
        return taken

    def take(self, items: int) -> Any:
        """Remove that many items, which are whole frames, from the front."""
        taken = self.data[:items]
        del self.data[:items]
        self._position += len(taken) // self.items_per_frame * self.flow.frame_samples
        return taken

    def cross_gap(self) -> None:
        """Tell the graph of the audio that was dropped here, and then of the sender's own jump."""
        if self._position != self.flow.position:
            self.flow_control.skip(self.flow, self._position, "overload")
        if self._later and not self.data:
            self._next_segment()
            self.flow_control.skip(self.flow, self._position, "source")

    def _next_segment(self) -> None:
        segment = self._later.pop(0)
        self._position, self.data = segment.position, segment.data

    def _drop_oldest(self) -> None:
        """The sender has overrun its window."""
        queued = len(self.data) + sum(len(segment.data) for segment in self._later)
        excess = queued - self._window // self.flow.frame_samples * self.items_per_frame
        while len(self._later) > _MAX_GAPS or (self._later and excess >= max(1, len(self.data))):
            excess -= len(self.data)
            self._next_segment()
        if excess > 0:
            self.take(excess)
