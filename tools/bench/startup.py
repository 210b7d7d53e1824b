"""The command line and the daemon as a user meets them: start-up, size, and small and large inputs."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from bench.report import CORPUS, against, hardware, publish, table
from bench.scenery import TALKWIRE, serving, write_speech

_IDLE_S = 10
# A process that is forked from this one would inherit its peak of memory, so a small one does the forking.
_MEASURE = (
    "import resource, subprocess as s, sys, time; began = time.monotonic(); "
    "s.run(sys.argv[1:], stdout=s.DEVNULL, stderr=s.DEVNULL, check=True); "
    "print(time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)"
)


def measure(*command: object, turns: int = 3, **env: str) -> tuple[float, float]:
    """The least wall seconds, and the least peak of memory in MB."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"} | env
    arguments = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    found = [subprocess.check_output(arguments, env=environment).split() for _ in range(turns)]
    return min(float(seconds) for seconds, _ in found), min(float(megabytes) for _, megabytes in found)


def idle_percent(pid: int) -> float:
    processes = [psutil.Process(pid), *psutil.Process(pid).children()]
    time.sleep(2)
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(_IDLE_S)
    return 100 * (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / _IDLE_S


def _commands(folder: Path, store: Path, url: str) -> list[list[str]]:
    known, coded = ("--speakers", store), folder / "coded.twc"
    times: dict[str, list[str]] = {}
    for seconds in (5, 300, 3000):
        wide, narrow = write_speech(folder, seconds, 16_000), write_speech(folder, seconds, 8000)
        for name, arguments in {
            "`identify`": ("identify", wide, *known),
            "`replay`": ("replay", wide, *known),
            "`diarize`": ("diarize", wide, *known),
            "`encode`, 8 kHz": ("encode", narrow, coded, "--force"),
            "`decode`": ("decode", coded, folder / "decoded.wav", "--force"),
            "`send` to a daemon": ("send", wide, "--connect", url),
            "`send --bitrate 16`, 8 kHz": ("send", narrow, "--bitrate", 16, "--connect", url),
        }.items():
            wall_s, megabytes = measure(*TALKWIRE, *arguments, turns=2 if seconds < 100 else 1)
            times.setdefault(name, []).append(f"{wall_s:.2f} s, {megabytes:.0f} MB")
    return [[name, *cells] for name, cells in times.items()]


def _targets(folder: Path, store: Path, pid: int) -> list[list[str]]:
    short, known = write_speech(folder, 5, 16_000), ("--speakers", store)
    identify = (*TALKWIRE, "identify", short, *known)
    cold_s, _ = measure(*identify, turns=1, NUMBA_CACHE_DIR=str(folder / "empty cache"))
    minute_mb, hours_mb = (
        measure(*TALKWIRE, "replay", write_speech(folder, seconds, 16_000), *known, turns=1)[1]
        for seconds in (60, 10_800)
    )
    demo_s = [measure(*TALKWIRE, "demo", turns=1, NUMBA_CACHE_DIR=str(folder / "demo"))[0] for _ in range(2)]
    return [
        ["`--help`", against(measure(*TALKWIRE, "--help", turns=7)[0], 0.2, " s", 2, at_most=True)],
        ["`identify` of 5 s, warm", against(measure(*identify, turns=5)[0], 1, " s", 2, at_most=True)],
        ["the same on a first run, which compiles", against(cold_s, 20, " s", at_most=True)],
        ["`demo` on a first run, which compiles", against(demo_s[0], 11, " s", at_most=True)],
        ["`demo` again", f"{demo_s[1]:.1f} s"],
        ["an idle daemon, of one core", against(idle_percent(pid), 1, " %", 2, at_most=True)],
        ["`replay` of 1 minute; of 3 hours", f"{minute_mb:.0f} MB; {hours_mb:.0f} MB"],
    ]


def _enrolment_s(folder: Path, profile: str) -> float:
    """Leaves a store with the profile's name."""
    source, store = ("--from", CORPUS / "crowd" / "enrol"), ("--speakers", folder / profile)
    return measure(*TALKWIRE, "enroll", *source, *store, "--force", "--profile", profile, turns=1)[0]


def main() -> None:
    with TemporaryDirectory() as name:
        folder, store = Path(name), Path(name) / "standard"
        measure(*TALKWIRE, "demo", turns=1)  # compiles, if the kernels are not yet in the cache
        enrolments = "; ".join(f"{_enrolment_s(folder, profile):.1f} s" for profile in ("standard", "paper"))
        with serving(store) as (url, pid):
            commands, targets = _commands(folder, store, url), _targets(folder, store, pid)
    targets.append(["`enroll --from` 112 speakers: `standard`; `paper`", enrolments])
    method = (
        "Wall time and peak resident memory of whole commands, start-up included, on WAV files of "
        f"`readers/test` with 112 speakers. For `send` the memory is the client's. {hardware()}."
    )
    tables = table(("measure", "result"), targets), table(("command", "5 s", "5 min", "50 min"), commands)
    publish("performance.md", "startup", "\n\n".join(("## Start and size", method, *tables)))


if __name__ == "__main__":
    main()
