"""How many live streams a daemon keeps on time."""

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

from bench.load import Generator, Load, speech_blocks
from bench.report import CORPUS, PLOTS, against, hardware, publish, table
from bench.scenery import enrolled, serving
from talkwire.client.blocking import Client
from talkwire.graph.config import find_config
from talkwire_nodes.audio.files import read_audio

_SHARED = 250
"""Streams to a connection, where they share."""
_TARGET_S, _STEP_S = 60, 8
_DEADLINE_MS = 20
_ROUND_TRIP = """
[nodes.loop]
type = "decoder"
from = "encoder"
worker = "codec"
modes = ["standard"]
"""


class Point(NamedTuple):
    load: Load
    admitted: int
    p50_ms: float
    p99_ms: float
    gaps: int
    daemon_cpu: float
    generator_cpu: float
    daemon_mb: float

    @property
    def on_time(self) -> bool:
        return self.p99_ms < _DEADLINE_MS and not self.gaps


def measure(store: Path, load: Load, nuisance: Callable[[str], None] | None = None) -> Point:
    """With a daemon of its own. Streams that ask for packets are also decoded there."""
    config = store.with_name("server.toml")
    config.write_text(find_config("server").read_text() + (_ROUND_TRIP if load.receive else ""))
    with serving(store, "--set", "clients.max_streams=10000", config=str(config)) as (url, pid):
        processes = [psutil.Process(pid), *psutil.Process(pid).children()]
        generator = Generator(url, load)
        before, began = [sum(p.cpu_times()[:2]) for p in processes], time.monotonic()
        with _meanwhile(nuisance, url):
            outcome = generator.run()
        cpu = (sum(sum(p.cpu_times()[:2]) for p in processes) - sum(before)) / (time.monotonic() - began)
        megabytes = sum(p.memory_full_info().pss for p in processes) / 1e6
    if not outcome.turns:
        raise SystemExit("the daemon heard no speech")
    p50, p99 = np.percentile(outcome.latencies_ms, [50, 99], method="higher")
    point = Point(load, outcome.admitted, p50, p99, outcome.gaps, cpu, outcome.generator_cpu, megabytes)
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


def _load(kind: str, streams: int, seconds: float) -> Load:
    if kind == "with the codec":
        return Load(streams, _SHARED // 2, seconds, 8000, "packets")
    return Load(streams, _SHARED if kind == "sharing connections" else 1, seconds)


def _sweep(store: Path, kind: str, step: int) -> list[Point]:
    points = [measure(store, _load(kind, step, _STEP_S))]
    while points[-1].on_time or points[-1].p50_ms < _DEADLINE_MS / 2:
        points.append(measure(store, _load(kind, step * (len(points) + 1), _STEP_S)))
    return points


def _plot(sweeps: dict[str, list[Point]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, (kind, points) in enumerate(sweeps.items()):
        counts = [point.admitted for point in points]
        axes.plot(counts, [min(point.p99_ms, 1e4) for point in points], f"C{colour}o-", label=kind)
        axes.plot(counts, [min(point.p50_ms, 1e4) for point in points], f"C{colour}:")
    axes.axhline(_DEADLINE_MS, color="0.5", linewidth=1)
    axes.set(yscale="log", xlabel="live streams", ylabel="latency, ms (p99; dotted, median)", xlim=0)
    axes.legend(frameon=False)
    figure.savefig(PLOTS / "live.png", dpi=110)


def _row(label: str, point: Point, target_ms: float = _DEADLINE_MS) -> tuple[object, ...]:
    latency = f"{point.p50_ms:.1f}", against(point.p99_ms, target_ms, at_most=True)
    cpu = f"{point.daemon_cpu:.0%}", f"{point.generator_cpu:.0%}"
    return (
        label,
        f"{point.admitted:,}",
        point.load.seconds,
        *latency,
        point.gaps,
        *cpu,
        f"{point.daemon_mb:.0f}",
    )


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    steps = {"sharing connections": 250, "a connection each": 50, "with the codec": 50}
    with enrolled(10) as store:
        rows = [
            _row("one stream alone", measure(store, Load(1, 1, _TARGET_S)), 2),
            _row("sharing connections", measure(store, _load("sharing connections", 1000, _TARGET_S))),
            _row("with the codec", measure(store, _load("with the codec", 250, _TARGET_S))),
        ]
        for label, nuisance in (
            ("with a client that floods it with files", _send_files),
            ("while speakers are enrolled and removed", _enrol_and_remove),
        ):
            spare = shutil.copy(store, store.with_name("spare.db"))
            rows.append(_row(label, measure(Path(spare), Load(100, 25, 20), nuisance)))
        sweeps = {kind: _sweep(store, kind, step) for kind, step in steps.items()}
        for kind, points in sweeps.items():
            if on_time := [point for point in points if point.on_time]:
                rows.append(_row(f"most on time, {kind}", on_time[-1]))
        offered = 2 * sweeps["sharing connections"][-1].admitted
        crowded = measure(store, Load(offered, offered // 8, 20, ramp_s=offered / 100))
        rows.append(_row(f"{offered:,} offered, 100 a second", crowded))
    _plot(sweeps)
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
    )
    method = (
        "A generator in its own process sends speech from `crowd/` in 20 ms blocks over encrypted loopback "
        "TCP, to the `server` config with 10 speakers. Latency runs from when a block was due until its "
        f"position is acknowledged. Up to {_SHARED} streams share a connection and its messages. With the "
        "codec, 8 kHz streams are identified, encoded at 16 kbit/s, sent back and also decoded. The daemon "
        f"and the generator share {psutil.cpu_count()} cores; 100% is one core. {hardware()}."
    )
    picture = "![Latency against the number of streams](plots/live.png)"
    publish("performance.md", "live", f"## Live capacity\n\n{method}\n\n{table(header, rows)}\n\n{picture}")


if __name__ == "__main__":
    main()
