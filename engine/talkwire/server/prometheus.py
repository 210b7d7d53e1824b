"""The daemon's figures, served for Prometheus. They hold no name of a stream or a speaker."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from talkwire.errors import TalkwireError
from talkwire.server.metrics import BUCKETS_S, Metrics

_GAUGES = {"connections": "Connected clients", "streams": "Open streams", "listeners": "Listeners"}
_COUNTERS = {
    "streams_opened": "Streams opened",
    "refusals": "Messages refused",
    "restarts": "Workers restarted",
    "reloads": "Configs reloaded",
    "missed_deadlines": "Live blocks that took longer than the deadline",
}


class Exporter:
    def __init__(self, port: int, metrics: Metrics, snapshot: Callable[[], dict[str, Any]]) -> None:
        try:
            from prometheus_client import CollectorRegistry, start_http_server
        except ImportError:
            raise TalkwireError("metrics_port needs an extra: pip install 'talkwire[metrics]'") from None
        self._metrics, self._snapshot = metrics, snapshot
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, "127.0.0.1", registry)
        except OSError as error:
            raise TalkwireError(f"cannot serve metrics on port {port}: {error.strerror}") from None

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        if not (status := self._snapshot()):
            return
        for key, meaning in _GAUGES.items():
            yield GaugeMetricFamily(f"talkwire_{key}", meaning, status[key])
        yield GaugeMetricFamily(
            "talkwire_stalled_workers", "Workers that are silent", len(status["stalled_s"])
        )
        for key, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"talkwire_{key}", meaning, status[key])
        busy_s = {name: node["busy_s"] for name, node in status["nodes"].items()}
        for name, meaning, label, values in (
            ("node_busy_seconds", "Time spent in each node", "node", busy_s),
            ("gaps", "Gaps in streams", "cause", status["gaps"]),
            ("lost_seconds", "Audio that gaps left out", "cause", status["lost_s"]),
        ):
            family = CounterMetricFamily(f"talkwire_{name}", meaning, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family
        below = list(accumulate(self._metrics.counts))
        buckets = [(f"{edge:.3g}", count) for edge, count in zip(BUCKETS_S, below, strict=False)][::4]
        yield HistogramMetricFamily(
            "talkwire_latency_seconds",
            "From a live block's arrival until every node has dealt with it",
            [*buckets, ("+Inf", below[-1])],
            self._metrics.latency_sum_s,
        )

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
