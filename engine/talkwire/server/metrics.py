"""What the daemon counts, for `status` and for Prometheus."""

import bisect
import time
from collections import Counter, deque
from itertools import accumulate
from typing import Any, NamedTuple

from talkwire.frames import Event
from talkwire.runtime.run import Run
from talkwire.server.transport import Transport

BUCKETS_S = [1e-4 * 2 ** (step / 4) for step in range(68)]
"""Upper edges, from 0.1 ms to 11 s."""
_RECENT_S = 10
_LATENCY_SHARE = 0.4
"""Streams are admitted while the mean latency is under this share of the deadline."""
_BUSY_LOAD, _LARGE_BATCH = 0.65, 64
"""Load warns sooner than latency. But small batches and files fill a worker that has room for more."""
_MEAN_OVER_S = 0.25
"""Short, so that admission sees the effect of the streams that it has just let in."""


class _Sample(NamedTuple):
    taken_at: float
    counts: list[int]
    busy_s: dict[str, float]


class Metrics:
    """Latency runs from a live block's arrival until every node has dealt with it."""

    def __init__(self) -> None:
        self.deadline_s = 0.0
        self.streams_opened = self.missed = self.restarts = self.reloads = 0
        self.latency_sum_s = 0.0
        self.counts = [0] * (len(BUCKETS_S) + 1)
        self._gaps: Counter[str] = Counter()
        self._lost_s: Counter[str] = Counter()
        self._began = time.monotonic()
        self._mean_s = self._mean_blocks = self._mean_at = 0.0
        self._past: deque[_Sample] = deque(maxlen=_RECENT_S)

    def add_latency(self, seconds: float, blocks: int) -> None:
        self.counts[bisect.bisect_left(BUCKETS_S, seconds)] += blocks
        self.latency_sum_s += seconds * blocks
        self.missed += blocks if seconds > self.deadline_s else 0
        elapsed_s, self._mean_at = time.monotonic() - self._mean_at, time.monotonic()
        weight = min(1.0, elapsed_s / _MEAN_OVER_S)
        self._mean_s += (seconds - self._mean_s) * weight
        self._mean_blocks += (blocks - self._mean_blocks) * weight

    def add_gap(self, gap: Event) -> None:
        self._gaps[gap["cause"]] += 1
        self._lost_s[gap["cause"]] += gap["end"] - gap["time"]

    def near_capacity(self, live_load: float, gathering_s: float) -> bool:
        """`gathering_s` is the part of the latency that is chosen, and does not grow with the load."""
        busy = live_load > _BUSY_LOAD and self._mean_blocks > _LARGE_BATCH
        late = self._mean_s - gathering_s > _LATENCY_SHARE * self.deadline_s
        return (busy or late) and time.monotonic() - self._mean_at < 1

    def begin(self, run: Run) -> None:
        self.deadline_s = run.graph.deadline_s
        self._past.clear()
        self.sample(run)

    def sample(self, run: Run) -> None:
        """Once a second. Recent figures are the difference from the oldest sample that is kept."""
        self._past.append(_Sample(time.monotonic(), self.counts.copy(), dict(run.busy_s)))

    def snapshot(self, run: Run, transport: Transport, streams: int, listeners: int) -> dict[str, Any]:
        """Percentiles and loads are of the last ten seconds; counts are since the start."""
        oldest = self._past[0]
        span_s = max(time.monotonic() - oldest.taken_at, 1.0)
        below = list(accumulate(new - old for new, old in zip(self.counts, oldest.counts, strict=True)))

        def percentile_ms(share: float) -> float | None:
            bucket = min(bisect.bisect_left(below, share * below[-1]), len(BUCKETS_S) - 1)
            return round(1000 * BUCKETS_S[bucket], 2) if below[-1] else None

        nodes = {
            name: {
                **run.node_status.get(name, {}),
                "worker": run.graph.worker_of(name),
                "busy_s": busy_s,
                "load": max(0.0, busy_s - oldest.busy_s[name]) / span_s,
            }
            for name, busy_s in run.busy_s.items()
            if name not in run.graph.sources
        }
        return {
            "uptime_s": time.monotonic() - self._began,
            "connections": len(transport.sessions),
            "streams": streams,
            "listeners": listeners,
            "streams_opened": self.streams_opened,
            "refusals": transport.refusals,
            "restarts": self.restarts + run.supervisor.restarts,
            "stalled_s": run.supervisor.stalled_s,
            "reloads": self.reloads,
            "blocks": sum(self.counts),
            "deadline_ms": 1000 * self.deadline_s,
            "missed_deadlines": self.missed,
            "latency_ms": {"p50": percentile_ms(0.5), "p90": percentile_ms(0.9), "p99": percentile_ms(0.99)},
            "gaps": dict(self._gaps),
            "lost_s": dict(self._lost_s),
            "threshold": next((node["threshold"] for node in nodes.values() if "threshold" in node), None),
            "nodes": nodes,
        }
