"""How many live streams a daemon keeps on time."""

import math
import multiprocessing
import resource
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from bench.daemon.load import DEADLINE_MS, Generator, Load, speech_blocks
from bench.report import CORPUS, PLOTS, against, hardware, print_target, publish, table
from bench.scenery import enrolled, serving
from talkwire.client.blocking import Client
from talkwire.graph.config import find_config
from talkwire_nodes.audio.files import read_audio

_SHARED = 250
"""Streams to a connection, where they share."""
_CONFIRM_S, _PROBE_S, _SHORT_S, _RAMP_S = 60, 2, 6, 10
_SEARCH_STEPS = (1.5, 1.2, 1.1)
"""After each probe, the number of streams goes up or down by the next of these factors."""
_SAFE_MS = 17
"""A probe is too short to meet the worst moments, so it passes only with a p99 under this."""
_STEP_DOWN = 0.9
_RETRYING_S = 30
"""Long runs are given up only for this long after the probes, which keeps the benchmark within 7 minutes."""
_FLEET, _HEADROOM, _SPARE_PERCENT = 100_000, 2 / 3, 10
_ROUND_TRIP = """
[nodes.loop]
type = "decoder"
from = "encoder"
worker = "codec"
modes = ["standard"]
"""


class Kind(NamedTuple):
    label: str
    load: Load
    """With the number of streams that the search begins at."""
    target: int | None


_KINDS = (
    Kind("a connection each", Load(500, 1, _PROBE_S), 1000),
    Kind("sharing connections", Load(1200, _SHARED, _PROBE_S), 1500),
    Kind("with the codec", Load(400, _SHARED // 2, _PROBE_S, 8000, "packets"), None),
)


class Point(NamedTuple):
    load: Load
    admitted: int
    seconds: float
    p50_ms: float
    p99_ms: float
    gaps: int
    daemon_cpu: float
    generator_cpu: float
    daemon_mb: float
    stolen: float
    """The share of the cores' time that a virtual machine's host kept for others."""

    @property
    def on_time(self) -> bool:
        return self.p99_ms < DEADLINE_MS and not self.gaps and self.admitted == self.load.streams

    @property
    def is_safe(self) -> bool:
        return self.on_time and self.p99_ms < _SAFE_MS


def measure(store: Path, load: Load, nuisance: Callable[[str], None] | None = None) -> Point:
    """With a daemon of its own. Streams that ask for packets are also decoded there."""
    config = store.with_name("server.toml")
    config.write_text(find_config("server").read_text() + (_ROUND_TRIP if load.receive else ""))
    with serving(store, "--set", "clients.max_streams=10000", config=str(config)) as (url, pid):
        processes = [psutil.Process(pid), *psutil.Process(pid).children()]
        generator = Generator(url, load)
        before, began = [sum(p.cpu_times()[:2]) for p in processes], time.monotonic()
        with _meanwhile(nuisance, url):
            psutil.cpu_times_percent()
            outcome = generator.run()
            stolen = getattr(psutil.cpu_times_percent(), "steal", 0) / 100
        cpu = (sum(sum(p.cpu_times()[:2]) for p in processes) - sum(before)) / (time.monotonic() - began)
        megabytes = sum(p.memory_full_info().pss for p in processes) / 1e6
    if not outcome.turns:
        raise SystemExit("the daemon heard no speech")
    p50, p99 = np.percentile(outcome.latencies_ms, [50, 99], method="higher")
    costs = cpu, outcome.generator_cpu, megabytes, stolen
    point = Point(load, outcome.admitted, outcome.seconds, float(p50), float(p99), outcome.gaps, *costs)
    print(point, flush=True)
    return point


@contextmanager
def _meanwhile(nuisance: Callable[[str], None] | None, url: str) -> Iterator[None]:
    if nuisance is None:
        yield
        return
    (process := multiprocessing.get_context("spawn").Process(target=nuisance, args=(url,))).start()
    yield
    if not process.is_alive():
        raise SystemExit(f"{nuisance.__name__} ended early")
    process.kill()


def _send_files(url: str) -> None:
    """As fast as the daemon takes them, to be identified and coded."""
    pcm, client = b"".join(speech_blocks(16_000)), Client(url)
    while True:
        sender = client.open(receive="packets")
        sender.send(pcm)
        sender.end()
        list(sender)


def _enrol_and_remove(url: str) -> None:
    folder, client = max((CORPUS / "crowd" / "enrol").iterdir()), Client(url)
    clips = [read_audio(path, 16_000) for path in folder.iterdir()]
    while True:
        client.enroll("newcomer", clips, replace=True, force=True)
        time.sleep(1)
        client.remove("newcomer")
        time.sleep(1)


def _search(store: Path, kind: Kind) -> list[Point]:
    """Short probes, and then long runs with ever fewer streams. The last is the result."""
    points, streams = [], kind.load.streams
    for factor in _SEARCH_STEPS:
        points.append(measure(store, kind.load._replace(streams=streams)))
        streams = _rounded(streams * factor if points[-1].is_safe else streams / factor)
    streams = max((point.admitted for point in points if point.is_safe), default=streams)
    load = kind.load._replace(seconds=_CONFIRM_S, give_up_by=time.monotonic() + _RETRYING_S)
    while points[-1].seconds < _CONFIRM_S:
        points.append(measure(store, load._replace(streams=streams)))
        streams = _rounded(streams * _STEP_DOWN)
    return points


def _rounded(streams: float) -> int:
    return max(1, round(streams / 10)) * 10


def _plot(sweeps: dict[str, list[Point]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, (kind, points) in enumerate(sweeps.items()):
        points = sorted(points, key=lambda point: point.load.streams)
        counts = [point.load.streams for point in points]
        axes.plot(counts, [min(point.p99_ms, 1e4) for point in points], f"C{colour}o-", label=kind)
        axes.plot(counts, [min(point.p50_ms, 1e4) for point in points], f"C{colour}:")
    axes.axhline(DEADLINE_MS, color="0.5", linewidth=1)
    axes.set(yscale="log", xlabel="live streams", ylabel="latency, ms (p99; dotted, median)", xlim=0)
    axes.legend(frameon=False)
    figure.savefig(PLOTS / "live.png", dpi=110)


def _row(label: str, point: Point, target_ms: float = DEADLINE_MS) -> tuple[object, ...]:
    latency = f"{point.p50_ms:.1f}", against(point.p99_ms, target_ms, at_most=True)
    cpu = f"{point.daemon_cpu:.0%}", f"{point.generator_cpu:.0%}"
    return (
        label,
        f"{point.admitted:,}",
        point.seconds,
        *latency,
        point.gaps,
        *cpu,
        f"{point.daemon_mb:.0f}",
        f"{point.stolen:.0%}",
    )


def _publish_sizing(most: dict[Kind, Point]) -> None:
    rows = []
    for kind, point in most.items():
        each = _rounded(_HEADROOM * point.admitted)
        daemons = math.ceil(_FLEET * (100 + _SPARE_PERCENT) / (100 * each))
        rate, cores = kind.load.rate, daemons * (psutil.cpu_count() or 1)
        figures = f"{each:,}", daemons, f"{cores:,}", f"{point.daemon_mb:.0f}"
        rows.append(
            (f"{rate // 1000} kHz PCM, {kind.label}", *figures, f"{_FLEET * 16 * rate / 1e9:.0f} Gbit/s")
        )
    header = "streams", "for each daemon", "daemons", "cores", "MB for each daemon", "audio coming in"
    publish("deployment.md", "sizing", table(header, rows))


def main() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with enrolled(10) as store:
        rows = [_row("one stream alone", measure(store, Load(1, 1, _SHORT_S)), 2)]
        searches = {kind: _search(store, kind) for kind in _KINDS}
        most = {kind: points[-1] for kind, points in searches.items()}
        rows += [_row(kind.label, point) for kind, point in most.items()]
        for label, nuisance in (
            ("with a client that floods it with files", _send_files),
            ("while speakers are enrolled and removed", _enrol_and_remove),
        ):
            spare = shutil.copy(store, store.with_name("spare.db"))
            rows.append(_row(label, measure(Path(spare), Load(100, 25, _SHORT_S), nuisance)))
        offered = 2 * most[_KINDS[1]].admitted
        crowded = measure(store, Load(offered, offered // 8, _SHORT_S, ramp_s=_RAMP_S))
        rows.append(_row(f"{offered:,} offered in {_RAMP_S} s", crowded))
    _plot({kind.label: points for kind, points in searches.items()})
    header = (
        "run",
        "streams",
        "seconds",
        "median ms",
        "p99 ms",
        "gaps",
        "daemon CPU",
        "generator CPU",
        "daemon MB",
        "stolen",
    )
    method = (
        "A generator in its own process sends speech from `crowd/` in 20 ms blocks over encrypted loopback "
        "TCP, to the `server` config with 10 speakers. Latency runs from when a block was due until its "
        f"position is acknowledged. The runs of {_CONFIRM_S} s have the most streams that a search found to "
        f"be on time, which means no gap and a p99 under {DEADLINE_MS} ms. Where they share, up to "
        f"{_SHARED} streams have one connection and its messages. With the "
        "codec, 8 kHz streams are identified, encoded at 16 kbit/s, sent back and also decoded. The daemon "
        f"and the generator share {psutil.cpu_count()} cores; 100% is one core. *Stolen* is the "
        f"share of their time that the virtual machine's host kept for others. {hardware()}."
    )
    picture = "![Latency against the number of streams](plots/live.png)"
    publish("performance.md", "live", f"## Live capacity\n\n{method}\n\n{table(header, rows)}\n\n{picture}")
    if all(point.on_time for point in most.values()):
        _publish_sizing(most)
    else:
        print("not every search ended on time, so the sizing estimate stays; run this on a quiet machine")
    for kind, point in most.items():
        if kind.target:
            print_target(f"live streams, {kind.label}", point.admitted * point.on_time, kind.target, digits=0)


if __name__ == "__main__":
    main()
