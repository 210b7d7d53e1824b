"""The time and the memory that changes to the speakers take, in small stores and in a large one.

`python -m bench.speaker.store_speed N` makes the large store of N speakers, and publishes nothing. The heavy
imports are inside functions, since a command's peak memory counts that of the process that started it.
"""

import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from bench.report import CORPUS, against, hardware, publish, table

SPEAKERS, LONG_S = 1000, 1199
_SPEED_RATES = 16_000, 12_000, 20_000, 14_000, 18_000, 13_000, 19_000, 15_000
"""Speech that is played faster or slower has another pitch and vocal tract, and so is another voice."""
_READERS = CORPUS / "readers"
_HOUSEHOLD = "19", "163", "1088", "1970"
_TURN = _READERS / "test" / "19" / "19-198-0001.flac"


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def _write_audio(folder: Path, speakers: int) -> None:
    import numpy as np

    from talkwire import read_audio
    from talkwire_nodes.audio.files import AudioWriter
    from talkwire_nodes.dsp.resample import Resampler

    def write(path: Path, samples: Any) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with AudioWriter(path, 16_000) as file:
            file.write(samples)

    def take(person: Path) -> Any:
        return np.concatenate([read_audio(file, 16_000) for file in sorted(person.iterdir())])

    write(folder / "long.wav", np.resize(take(_READERS / "enrol" / "19"), LONG_S * 16_000))
    write(folder / "turn.wav", read_audio(_TURN, 16_000)[8000:56_000])
    for name in _HOUSEHOLD:
        write(folder / "household" / name / "take.wav", take(_READERS / "enrol" / name))
    people = [
        person for part in ("readers", "crowd") for person in sorted((CORPUS / part / "enrol").iterdir())
    ]
    people.sort(key=lambda person: person.name not in _HOUSEHOLD)
    for first, person in enumerate(people[:speakers]):
        samples = take(person)
        for number, rate in zip(range(first, speakers, len(people)), _SPEED_RATES, strict=False):
            name = person.name if number == first else f"{person.name} at {rate}"
            write(folder / "many" / name / "take.wav", Resampler(16_000, rate)(samples))


def command(*arguments: object, statuses: tuple[int, ...] = (0,)) -> Cost:
    began = time.perf_counter()
    words = [sys.executable, "-m", "talkwire_tools", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = "".join(process.stdout or ())
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in statuses:
        raise SystemExit(output)
    print(f"{' '.join(words[3:5])}: {usage.ru_utime + usage.ru_stime:.1f} s of CPU", flush=True)
    return Cost(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, output)


def _enrol_many(top: Path, store: Path) -> Cost:
    """Those whom the checks take for each other are then enrolled by force, and that time is added."""
    checked = command("enroll", "--from", top, "--speakers", store, statuses=(0, 2))
    for line in checked.output.splitlines():
        if ": enrolled with" in line:
            shutil.rmtree(top / line.partition(": ")[0])
    print(f"the checks refused {(refused := len(list(top.iterdir())))}")
    if not refused:
        return checked
    forced = command("enroll", "--from", top, "--force", "--speakers", store)
    return Cost(checked.seconds + forced.seconds, max(checked.megabytes, forced.megabytes), "")


def _by_command(store: Path, turn: Path) -> list[float]:
    added = command("enroll", "19", turn, "--speakers", store)
    clip = added.output.partition("added clip ")[2].partition(")")[0]
    changes = (
        ["clips", "19"],
        ["remove", "19", "--clip", clip],
        ["merge", "163", "19", "--force"],
        ["threshold", "0.9"],
    )
    return [added.seconds, *(command("speakers", *words, "--speakers", store).seconds for words in changes)]


def _by_method(roster: Any, enroll: Callable[[], dict[str, Any]]) -> list[float]:
    """`roster` is a store or a client."""
    roster.remove_clip("19", *enroll()["added"])  # loads the kernels
    moments = [time.perf_counter()]
    [clip] = enroll()["added"]
    for change in (
        lambda: roster.clips("19"),
        lambda: roster.remove_clip("19", clip),
        lambda: roster.merge("163", "19", force=True),
        lambda: roster.set_threshold(0.9),
        lambda: None,
    ):
        moments.append(time.perf_counter())
        change()
    return [later - earlier for earlier, later in itertools.pairwise(moments)]


def _in_programs(household: Path, turn: Path) -> list[list[float]]:
    from talkwire import Client, Store
    from talkwire_tools.daemon import local_daemon

    store, served = (shutil.copy(household, household.with_name(name)) for name in ("own.db", "served.db"))
    in_library = _by_method(Store(store), lambda: Store(store).enroll({"19": turn})[0])
    with local_daemon(served) as url, Client(url) as client:
        return [in_library, _by_method(client, lambda: client.enroll("19", turn))]


def main(speakers: int) -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        writer = multiprocessing.Process(target=_write_audio, args=(folder, speakers))
        writer.start()
        writer.join()
        turn, household, large = folder / "turn.wav", folder / "household.db", folder / "large.db"
        command("enroll", "--from", folder / "household", "--speakers", household)  # compiles the kernels
        one = command("enroll", "19", folder / "household" / "19", "--speakers", folder / "one.db")
        long = command("enroll", "19", folder / "long.wav", "--speakers", folder / "long.db")
        many = _enrol_many(folder / "many", large)
        columns = [
            _by_command(Path(store), turn) for store in (shutil.copy(household, folder / "copy.db"), large)
        ]
        columns[:0] = _in_programs(household, turn)
    enrolments = [
        (work, against(cost.seconds, most_s, " s", 1, True), against(cost.megabytes, most_mb, " MB", 0, True))
        for work, cost, most_s, most_mb in (
            ("One speaker", one, None, None),
            ("One speaker with 20 minutes of audio", long, None, 300),
            (f"{speakers:,} speakers", many, 120, 600),
        )
    ]
    changes = "Add a turn", "List the clips", "Remove a clip", "Merge two names", "Save a threshold"
    tables = (
        table(("`talkwire enroll` of", "time", "peak memory"), enrolments),
        table(
            ("seconds to", "`Store`, 4 speakers", "`Client`, 4", "command, 4", f"command, {speakers:,}"),
            [(change, *(f"{s:.2f}" for s in row)) for change, *row in zip(changes, *columns, strict=True)],
        ),
        f"Measured on {hardware()}.",
    )
    if speakers == SPEAKERS:
        publish("speakers.md", "store-speed", "\n\n".join(tables))
    else:
        print(*tables, sep="\n\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else SPEAKERS)
