"""Runs a bridge as its user would, on a free loopback port, and has things to say to it."""

import queue
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from daemons import talk
from talkwire_nodes.audio.files import read_audio
from talkwire_tools import demo_audio
from voices import ENROLMENT


def _lines(pipe):
    lines = queue.Queue()

    def collect():
        for line in pipe:
            lines.put(line)
        lines.put(None)

    threading.Thread(target=collect, daemon=True).start()
    return lines


def until(lines, wanted):
    """The lines up to the first that holds `wanted`."""
    seen = []
    while not (seen and wanted in seen[-1]):
        seen.append(lines.get(timeout=120))
        assert seen[-1] is not None, seen
    return seen


@contextmanager
def bridge(*arguments):
    """Yields its `url` and `address`, the lines it `started` with, and queues of later `out` and `err` lines.

    It must stop cleanly."""
    command = [sys.executable, "-m", "talkwire_tools", *map(str, arguments), "--bind", "tcp://127.0.0.1:0"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    out, err = _lines(process.stdout), _lines(process.stderr)
    try:
        url = (started := until(err, "ready at"))[-1].split()[-1]
        yield SimpleNamespace(
            url=url, address=("127.0.0.1", int(url.split(":")[2])), out=out, err=err, started=started
        )
        process.terminate()
        status, rest = process.wait(30), "".join(iter(err.get, None))
        assert status == 0 and "Traceback" not in rest, rest
    finally:
        process.kill()
        process.wait()


def spoken(name, turn):
    """As `voices.line`, for either of a speaker's two turns."""
    own = [found for found in demo_audio.turns() if found["speaker"] == name][turn]
    return talk()[int((own["start"] - 0.3) * 16000) : int((own["end"] + 0.3) * 16000)]


def sentences(name):
    """A speaker's enrolment, in pieces as long as a command."""
    return np.array_split(read_audio(ENROLMENT[name], 16000), 6)
