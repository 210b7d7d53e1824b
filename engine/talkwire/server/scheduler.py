"""Decides when each client's audio enters the graph.

What arrives at the pace of speech goes in at once. The rest, from files and floods, shares a quota of seconds
in each batch, which is kept small enough for it not to delay the others.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talkwire.protocol import ITEMS_PER_FRAME, Encoding, to_samples
from talkwire.runtime.flow_control import FlowControl, Receipt
from talkwire.server.input_queue import InputQueue

_BATCHES_IN_FLIGHT = 2
"""One is worked on while the next travels. Under load the batches then grow, and each stream costs less."""
_BURST_S = 0.25
"""How far ahead of real time a stream may be and still go in at once, as it is after network jitter."""
_LIVE_BACKLOG_S = 1.0
"""After a stall, a live stream makes up this much, a burst in each batch. The quota would take minutes."""
_PACE = 1.05
"""A stream may be this much faster than real time, since its sender's clock is not ours."""
_GAP_COST_S = 0.1
"""A gap resets every node, so it is charged like this much audio."""
_FIRST_QUOTA_S, _MIN_QUOTA_S, _MAX_QUOTA_S = 0.25, 0.02, 16.0
"""The least keeps files moving on a busy machine, and the most bounds the size of a batch."""
_MIN_QUOTA_CHANGE, _MAX_QUOTA_CHANGE = 0.5, 1.3
"""From one batch to the next. It shrinks faster than it grows, as lateness costs more than idleness."""
_LIVE_BATCH_S, _IDLE_BATCH_S = 0.004, 0.04
"""How long a batch that uses the quota should take: a fifth of the usual deadline while streams are live."""


class _TimedBatch(NamedTuple):
    serial: int
    sent_at: float


class Scheduler:
    """Of one origin."""

    def __init__(self, flow_control: FlowControl, on_done: Callable[[Receipt], None]) -> None:
        self.flow_control, self._on_done = flow_control, on_done
        self.ready: dict[InputQueue, None] = {}
        """The queues that have something for the graph, in the order of their turns."""
        self.since: float | None = None
        """When the oldest waiting live block arrived."""
        self.has_live_streams = False
        self.quota_used_at = -math.inf
        """When audio last came faster than speech."""
        self._quota_s = self._quota_left_s = _FIRST_QUOTA_S
        self._timed: deque[_TimedBatch] = deque()
        flow_control.on_done = self._done

    @property
    def has_work(self) -> bool:
        return bool(self.ready) and len(self.flow_control.in_flight) < _BATCHES_IN_FLIGHT

    def dispatch(self) -> None:
        """Send one batch for each encoding, with as much from every ready queue as it is allowed."""
        now, queues = time.monotonic(), list(self.ready)
        self.ready.clear()
        self._quota_left_s = self._quota_s
        served: dict[Encoding, dict[InputQueue, Any]] = defaultdict(dict)
        unfinished, live_blocks = [], 0
        for queue in queues:
            live_blocks += queue.live
            earliest = now - (_LIVE_BACKLOG_S if queue.live else _BURST_S)
            if queue.paced_to < earliest:
                queue.paced_to = earliest
            cost_s = len(queue.data) * queue.seconds_per_item / _PACE
            if cost_s <= _BURST_S and queue.paced_to + cost_s <= now and (data := queue.take_all()):
                queue.paced_to += cost_s  # the short way, which nearly every live block goes
            elif (data := self._take_allowed(queue, now)) is not None:
                unfinished.append(queue)
            else:
                self.ready[queue] = None  # ahead of those that were served
            if data:
                served[queue.encoding][queue] = data
        for encoding, taken in served.items():
            self._push(taken, encoding)
        for queue in unfinished:
            if not queue.is_empty:
                self.ready[queue] = None
            elif queue.ending:
                self.flow_control.end(queue.flow)
        self.flow_control.tick(self.since, live_blocks)
        self.since = None
        if self._quota_left_s < self._quota_s / 2:  # or else its time would say little about the quota
            self.quota_used_at = now
            self._timed.append(_TimedBatch(self.flow_control.last_serial, now))

    def _take_allowed(self, queue: InputQueue, now: float) -> Any:
        """What time has earned the queue, and what is left of the quota. None if it must wait."""
        if queue.at_gap:
            if not self._pay_for_gap(queue, now):
                return None
            queue.cross_gap()
        earned_s = min(max(0.0, now - queue.paced_to), _BURST_S) * _PACE
        allowed_s = earned_s + max(0.0, self._quota_left_s)
        frames = int(allowed_s / queue.seconds_per_item) // queue.items_per_frame
        if queue.data and not frames:
            return None
        data = queue.take(frames * queue.items_per_frame)
        taken_s = len(data) * queue.seconds_per_item
        self._quota_left_s -= max(0.0, taken_s - earned_s)
        queue.paced_to += min(taken_s, earned_s) / _PACE
        return data

    def _pay_for_gap(self, queue: InputQueue, now: float) -> bool:
        if queue.paced_to + _GAP_COST_S <= now:
            queue.paced_to += _GAP_COST_S
        elif self._quota_left_s > 0:
            self._quota_left_s -= _GAP_COST_S
        else:
            return False
        return True

    def _push(self, taken: dict[InputQueue, Any], encoding: Encoding) -> None:
        parts, items = list(taken.values()), ITEMS_PER_FRAME[encoding]
        counts = [len(part) // items for part in parts]
        self.flow_control.push([queue.flow for queue in taken], counts, _frames(parts, encoding))

    def _done(self, receipt: Receipt) -> None:
        if self._timed and self._timed[0].serial <= receipt.serial:
            self._adapt_quota(time.monotonic() - self._timed.popleft().sent_at)
        self._on_done(receipt)

    def _adapt_quota(self, batch_s: float) -> None:
        wanted_s = _LIVE_BATCH_S if self.has_live_streams else _IDLE_BATCH_S
        change = np.clip(wanted_s / max(batch_s, 1e-6), _MIN_QUOTA_CHANGE, _MAX_QUOTA_CHANGE)
        self._quota_s = float(np.clip(self._quota_s * change, _MIN_QUOTA_S, _MAX_QUOTA_S))


def _frames(parts: list[Any], encoding: Encoding) -> Any:
    if encoding == "packets":
        return [packet for part in parts for packet in part]
    return to_samples(b"".join(parts), encoding)
