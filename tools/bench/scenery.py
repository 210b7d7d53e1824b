"""What the benchmarks of whole graphs set up: speakers, speech of any length, and a daemon."""

import itertools
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.report import CORPUS
from talkwire_nodes.audio.files import AudioWriter, read_audio
from talkwire_nodes.speaker.profiles import Profile
from talkwire_nodes.speaker.store import Store

TALKWIRE = [sys.executable, "-m", "talkwire_tools"]


def write_speech(folder: Path, seconds: int, rate: int) -> Path:
    """A WAV file of the sentences of `readers/test`, repeated as often as it takes."""
    path, left = folder / f"{seconds}-at-{rate}.wav", seconds * rate
    clips = itertools.cycle(read_audio(file, rate) for file in sorted(CORPUS.glob("readers/test/*/*")))
    with AudioWriter(path, rate, force=True) as writer:
        while left:
            writer.write(clip := next(clips)[:left])
            left -= len(clip)
    return path


@contextmanager
def enrolled(count: int, profile: Profile = "standard") -> Iterator[Path]:
    """A store of the first speakers of `crowd/`."""
    people = sorted((CORPUS / "crowd" / "enrol").iterdir())[:count]
    voices = {who.name: [read_audio(path, 16_000) for path in sorted(who.iterdir())] for who in people}
    with TemporaryDirectory() as folder:
        store = Store(Path(folder) / "speakers.db")
        store.enroll(voices, profile, force=True)
        yield store.path


@contextmanager
def serving(store: Path, *arguments: str, config: str = "server") -> Iterator[tuple[str, int]]:
    """The address and the process id of a daemon."""
    command = [*TALKWIRE, "run", config, "--bind", "tcp://127.0.0.1:*", "--speakers", str(store), *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            assert daemon.stderr
            yield next(line for line in daemon.stderr if "listening on" in line).split()[-1], daemon.pid
        finally:
            daemon.terminate()
