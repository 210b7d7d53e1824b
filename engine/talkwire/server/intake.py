"""Decides when each client's audio enters the graph.

What arrives at the pace of speech goes in at once. The rest, files and floods, shares a ration that is kept
small enough for it not to delay the others. Two batches are in the graph at most, so under load they grow.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from talkwire.feed import Feed, Flow, Receipt
from talkwire.frames import end_event
from talkwire.protocol import SAMPLE_BYTES, Encoding, to_samples

_BATCHES_IN_FLIGHT = 2
_BURST_S = 0.25
"""How far ahead of real time a stream may be and still go in at once."""
_PACE = 1.05
_GAP_COST_S = 0.1
_MOST_GAPS = 32
_RATION_S = (0.02, 16.0)
_PATIENCE_S = {True: 0.004, False: 0.04}
"""How long a batch with a ration may take, with and without live streams."""


class Leg:
    """A stream's frames on their way into one of the graph's origins, still as they came off the wire."""

    def __init__(self, intake: "Intake", flow: Flow, channel: Any, encoding: Encoding, window: int) -> None:
        self.intake, self.flow, self.channel, self.encoding = intake, flow, channel, encoding
        self.window, self.live, self.unit = window, flow.stream.live, SAMPLE_BYTES[encoding]
        self.seconds_per_item = flow.frame_samples / self.unit / flow.stream.format.rate
        self.data: Any = [] if encoding == "packets" else bytearray()
        self.position = flow.position
        """Of the first frame in `data`."""
        self.later: deque[list[Any]] = deque()
        """The position and data of each run of frames that follows a gap."""
        self.reported = intake.feed.reported(flow.stream.format)
        self.due = 0.0
        self.ending = False
        flow.owner = self

    def add(self, position: int, data: Any, end: int, follows: bool) -> None:
        """Take the frames from `position` to `end`, which may follow on from the last."""
        if not follows:
            self.later.append([position, type(self.data)(data)])
        elif self.later:
            self.later[-1][1] += data
        else:
            self.data += data
        if end - self.position > self.window or len(self.later) > _MOST_GAPS:
            self._drop_oldest()
        self.intake.ready[self] = None

    def end(self) -> None:
        self.ending = True
        self.intake.ready[self] = None

    def _drop_oldest(self) -> None:
        """The sender has overrun its window."""
        frame_samples, runs = self.flow.frame_samples, [self.data, *(data for _, data in self.later)]
        excess = sum(map(len, runs)) - self.window // frame_samples * self.unit
        while len(self.later) > _MOST_GAPS or (self.later and excess >= max(1, len(self.data))):
            excess -= len(self.data)
            self.position, self.data = self.later.popleft()
        if excess > 0:
            del self.data[:excess]
            self.position += excess // self.unit * frame_samples


class Intake:
    """Of one origin."""

    def __init__(self, feed: Feed, on_done: Callable[[Receipt], None]) -> None:
        self.feed, self._on_done = feed, on_done
        self.ready: dict[Leg, None] = {}
        """The legs that have something for the graph, in the order of their turns."""
        self.since: float | None = None
        """When the oldest waiting live block arrived."""
        self.hurried = False
        """There are live streams."""
        self.rationed_at = -math.inf
        """When audio last came faster than speech."""
        self._ration_s = 0.25
        self._rationed: deque[tuple[int, float]] = deque()
        feed.on_done = self._done

    @property
    def has_work(self) -> bool:
        return bool(self.ready) and len(self.feed.in_flight) < _BATCHES_IN_FLIGHT

    def dispatch(self) -> None:
        now = time.monotonic()
        earliest, ration_s = now - _BURST_S, self._ration_s
        ready, self.ready, served = self.ready, {}, []
        batches: dict[Encoding, tuple[list[Flow], list[int], list[Any]]] = {}
        for leg in ready:
            flow, due = leg.flow, leg.due if leg.due > earliest else earliest
            if (leg.later and not leg.data) or leg.position != flow.position:
                if due + _GAP_COST_S <= now:
                    due += _GAP_COST_S
                elif ration_s > 0:
                    ration_s -= _GAP_COST_S
                else:
                    self.ready[leg] = None
                    continue
                self._skip(leg)
            data, seconds = leg.data, len(leg.data) * leg.seconds_per_item
            if due + seconds / _PACE <= now:
                leg.due, leg.data = due + seconds / _PACE, type(data)()
            else:
                leg.due, free_s = now, max(0.0, now - due)
                if (
                    count := int((free_s + max(ration_s, 0)) / leg.seconds_per_item) // leg.unit * leg.unit
                ) == 0:
                    leg.due, self.ready[leg] = due, None
                    continue
                ration_s -= max(0.0, min(seconds, count * leg.seconds_per_item) - free_s)
                data = data[:count]
                del leg.data[:count]
            if data:
                flows, counts, parts = batches.get(leg.encoding) or batches.setdefault(
                    leg.encoding, ([], [], [])
                )
                flows.append(flow)
                counts.append(len(data) // leg.unit)
                parts.append(data)
                leg.position += counts[-1] * flow.frame_samples
            if leg.data or leg.later or leg.ending:
                served.append(leg)
        for encoding, (flows, counts, parts) in batches.items():
            self.feed.push(flows, counts, _frames(parts, encoding))
        self._requeue(served)
        self.feed.tick(self.since, sum(leg.live for leg in ready))
        self.since = None
        if ration_s < self._ration_s / 2:
            self.rationed_at = now
            self._rationed.append((self.feed.last_serial, now))

    def _skip(self, leg: Leg) -> None:
        if leg.position != leg.flow.position:
            self.feed.skip(leg.flow, leg.position, "overload")
        if leg.later and not leg.data:
            leg.position, leg.data = leg.later.popleft()
            self.feed.skip(leg.flow, leg.position, "source")

    def _requeue(self, served: list[Leg]) -> None:
        """Behind those that got nothing."""
        for leg in served:
            if leg.data or leg.later:
                self.ready[leg] = None
            else:
                self.feed.end(leg.flow, [end_event(leg.position, leg.flow.stream.format.rate)])

    def _done(self, receipt: Receipt) -> None:
        if self._rationed and self._rationed[0][0] <= receipt.serial:
            taken_s = time.monotonic() - self._rationed.popleft()[1]
            change = np.clip(_PATIENCE_S[self.hurried] / max(taken_s, 1e-6), 0.5, 1.3)
            self._ration_s = float(np.clip(self._ration_s * change, *_RATION_S))
        self._on_done(receipt)


def _frames(parts: list[Any], encoding: Encoding) -> Any:
    if encoding == "packets":
        return [packet for part in parts for packet in part]
    return to_samples(b"".join(parts), encoding)
