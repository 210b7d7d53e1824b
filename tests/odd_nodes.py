"""Nodes that misbehave or tell what they saw, installed the way a user's own package would be."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import talkwire
from talkwire import AUDIO, EVENTS, Block
from talkwire.graph import wiring


class Faulty(talkwire.Node):
    class Settings(talkwire.Settings):
        fault: str
        after: int = 0

    inputs = outputs = {"audio": AUDIO}

    def process(self, port, block):
        if block.position >= self.settings.after:
            match self.settings.fault:
                case "raise":
                    raise ZeroDivisionError("no luck")
                case "exit":
                    os._exit(3)
                case "nan":
                    block = Block(block.position, block.data * np.nan)
                case "stop":
                    os.kill(os.getpid(), signal.SIGSTOP)
                case "pause" if block.position == self.settings.after:
                    time.sleep(4)
                case "slow":
                    time.sleep(0.03)
        self.emit("audio", block)


class Tally(talkwire.Node):
    """Gives an event for each block."""

    inputs = {"audio": AUDIO}
    outputs = {"events": EVENTS}

    def process(self, port, block):
        span = [block.position, block.position + len(block.data)]
        self.emit("events", Block(block.position, [{"type": "saw", "time": 0, "span": span}]))


class Pieces(talkwire.Source):
    """Gives a NumPy file in blocks of the given sizes, in rotation."""

    class Settings(talkwire.Settings):
        path: str
        sizes: list[int]
        live: bool = False

    outputs = {"audio": AUDIO}

    def read(self):
        samples, position, turn = np.load(self.settings.path), 0, 0
        self.max_delay_s = 0.1 if self.settings.live else None
        yield AUDIO.at(16000)
        while position < len(samples):
            size = self.settings.sizes[turn % len(self.settings.sizes)]
            yield Block(position, samples[position : position + size])
            position, turn = position + size, turn + 1
            if self.settings.live:
                time.sleep(0.002)


@pytest.fixture
def odd_nodes(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("site")
    (info := folder / "odd_nodes-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: odd-nodes\nVersion: 1\n")
    entries = "".join(f"{name.lower()} = odd_nodes:{name}\n" for name in ("Faulty", "Tally", "Pieces"))
    (info / "entry_points.txt").write_text(f"[talkwire.nodes]\n{entries}")
    monkeypatch.syspath_prepend(folder)
    for path in (folder, Path(__file__).parent):
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
    wiring.installed_types.cache_clear()
    yield
    wiring.installed_types.cache_clear()
