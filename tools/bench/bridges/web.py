"""How many WebSocket streams the web bridge keeps on time, and what it adds to the time for a recording."""

import functools
import http.client
import json
import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from bench.bridges.web_load import Generator, scripts
from bench.report import against, hardware, publish, table
from bench.scenery import TALKWIRE, enrolled, serving, write_speech
from talkwire import protocol as p
from talkwire_nodes.speaker.diarize import diarize
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store

_TOKEN = secrets.token_urlsafe()
_DEADLINE_MS, _TARGET_STREAMS = 20, 200
_LOADS = ((1, 8, False), (100, 10, False), (_TARGET_STREAMS, 30, False), (_TARGET_STREAMS, 15, True))
"""Streams, seconds, and whether they are Twilio's."""
_UPLOADS = (
    ("3 s, WAV", 3, ".wav"),
    ("3 s, M4A", 3, ".m4a"),
    ("10 min, M4A", 600, ".m4a"),
    ("1 h, WAV", 3600, ".wav"),
)


@contextmanager
def bridge(*arguments: str) -> Iterator[tuple[str, int]]:
    """Its address and its process id."""
    command = [*TALKWIRE, "web", "--bind", "tcp://127.0.0.1:0", *arguments]
    env = os.environ | {"TALKWIRE_TOKEN": _TOKEN}
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=env
    ) as web:
        try:
            assert web.stderr
            yield next(line for line in web.stderr if "ready at" in line).split()[-1], web.pid
        finally:
            web.terminate()


def streams_row(store: Path, streams: int, seconds: float, twilio: bool) -> list[object]:
    played = scripts(Store(store), seconds, twilio)
    with bridge("--speakers", str(store)) as (url, pid):
        generator = Generator(url, _TOKEN, streams, played, twilio)
        processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        before, began = sum(sum(each.cpu_times()[:2]) for each in processes), time.monotonic()
        outcome = generator.run()
        cpu = (sum(sum(each.cpu_times()[:2]) for each in processes) - before) / (time.monotonic() - began)
    p50, p99 = np.percentile(outcome.delays_ms, [50, 99], method="higher")
    target = _DEADLINE_MS if streams == _TARGET_STREAMS else None
    return [
        f"{streams} in {streams // 2} Twilio calls" if twilio else streams,
        f"{seconds} s",
        f"{np.isfinite(outcome.delays_ms).sum():,} of {len(outcome.delays_ms):,}",
        f"{p50:.1f} ms",
        against(p99, target, " ms", at_most=True),
        outcome.gaps,
        f"{100 * cpu:.0f} %",
        f"{100 * outcome.generator_cpu:.0f} %",
    ]


def post(url: str, kind: str, path: Path) -> Any:
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), blocksize=1 << 20)) as connection:
        headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Length": str(path.stat().st_size)}
        with path.open("rb") as file:
            connection.request("POST", f"/v1/{kind}", file, headers)
        answer = connection.getresponse()
        if answer.status != 200:
            raise SystemExit(answer.read().decode())
        return json.load(answer)


def best_ms(work: Callable[[], object], turns: int) -> float:
    times = []
    for _ in range(turns):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return 1000 * min(times)


def upload_rows(store: Path) -> Iterator[list[object]]:
    model = Store(store).model()
    library: dict[str, Callable[[Path], object]] = {
        "identify": functools.partial(identify, model),
        "diarize": functools.partial(diarize, speakers=model),
    }
    with (
        serving(store) as (daemon, _),
        bridge("--speakers", str(store)) as (private, _),
        bridge("--connect", daemon) as (connected, _),
    ):
        for label, seconds, suffix in _UPLOADS:
            wav = write_speech(store.parent, seconds, 16_000)
            if (path := wav.with_suffix(suffix)) != wav:
                subprocess.run(["ffmpeg", "-v", "error", "-i", wav, "-aac_coder", "fast", path], check=True)
            turns = 20 if seconds < 60 else 2
            for kind, work in library.items():
                own = best_ms(functools.partial(work, path), turns)
                served = best_ms(functools.partial(post, private, kind, path), turns)
                remote = "over its limit"
                if seconds <= p.MAX_ENROL_S:
                    remote = f"{best_ms(functools.partial(post, connected, kind, path), turns):,.1f} ms"
                size = f"{label}, {path.stat().st_size / 1e6:.2f} MB"
                yield [kind, size, f"{own:,.1f} ms", f"{served:,.1f} ms", f"{served - own:+,.1f} ms", remote]


def main() -> None:
    with enrolled(10) as store:
        header = [
            "streams",
            "for",
            "events as the library's",
            "median",
            "p99",
            "gaps",
            "bridge and daemon",
            "generator",
        ]
        rows = [streams_row(store, *load) for load in _LOADS]
        publish("web.md", "web_streams", f"{table(header, rows)}\n\n{hardware()}.")
        header = ["request", "recording", "library", "HTTP", "added", "HTTP with `--connect`"]
        publish("web.md", "web_uploads", table(header, upload_rows(store)))


if __name__ == "__main__":
    main()
