"""The time and the memory that `talkwire diarize` takes for 18 minutes and for 3 hours."""

import csv
import itertools
import sys
import tempfile
from pathlib import Path

from bench.report import against, hardware, publish, table
from bench.speaker import campplus
from bench.speaker.conversations import READERS, conversations
from bench.startup import measure
from talkwire import Store
from talkwire_nodes.audio.files import AudioWriter
from talkwire_nodes.dsp import RATE

_MINUTES = 1, 18, 180  # the first only fills the caches


def write(path: Path, minutes: int) -> None:
    """The conversations, one after another and over again."""
    left = minutes * 60 * RATE
    with AudioWriter(path, RATE) as file:
        for samples, _ in itertools.cycle(conversations()):
            file.write(samples[:left])
            if (left := left - len(samples)) <= 0:
                return


def measured(recording: Path, store: Path) -> tuple[float, float, int]:
    """The command's seconds, its peak memory in MB, and the voices that it found."""
    turns = recording.with_suffix(".csv")
    options = "--speakers", store, "--csv", turns, "--force"
    seconds, megabytes = measure(
        sys.executable, "-m", "talkwire_tools", "diarize", recording, *options, turns=1
    )
    with turns.open() as file:
        return seconds, megabytes, len({row["voice"] for row in csv.DictReader(file)})


def main(profiles: list[str]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        recordings = [Path(folder, f"{minutes}.wav") for minutes in _MINUTES]
        for path, minutes in zip(recordings, _MINUTES, strict=True):
            write(path, minutes)
        for profile in profiles:
            store = Store(Path(folder, f"{profile}.db"))
            options = {"encoder": str(campplus.exported())} if profile == "committee" else {}
            store.enroll({"one": min((READERS / "enrol").iterdir())}, profile, **options)  # type: ignore[arg-type]
            _, (short_s, short_mb, _), (long_s, long_mb, voices) = (
                measured(path, store.path) for path in recordings
            )
            times = f"{short_s:.1f} s", f"{long_s:.1f} s", against(long_s / short_s, 10.5, "x", at_most=True)
            memory = f"{short_mb:.0f} MB", against(long_mb, 500, " MB", 0, at_most=True)
            rows.append([f"`{profile}`", *times, *memory, voices])
    header = "", "18 minutes", "3 hours", "ratio", "memory, 18 minutes", "3 hours", "voices found"
    publish("diarisation.md", "length", f"{table(header, rows)}\n\nOn {hardware()}.")


if __name__ == "__main__":
    main(sys.argv[1:] or ["standard", "committee"])
