"""Mouth-to-ear delay through real processes, sockets and PortAudio, on virtual devices."""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import scipy.signal

from bench.report import ROOT, against, hardware, publish, table
from talkwire.frames import Floats
from talkwire_nodes.audio.devices import Connection, find_device
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.audio.playback import PlaybackNode
from talkwire_tools import demo_audio

RATE, SECONDS, SETTLING_S, TARGET_MS = 48_000, 20, 3, 60
BLOCK, PIECE, LONGEST = RATE // 100, RATE // 10, RATE // 2
STREAM = {"samplerate": RATE, "blocksize": BLOCK, "channels": 2, "latency": 0.03}
CANCELLER_TARGET_MS = 15
_HANDS_FREE, _HEADPHONES = "`run intercom` at both ends", "`run intercom` at both ends, `cancel_echo=false`"
sys.path.append(str(ROOT / "tests"))
pulse, daemons = import_module("pulse"), import_module("daemons")


class Tap:
    """Records a room, and when its first sample was heard. The recorder's own delay is the same for all."""

    def __init__(self) -> None:
        self.blocks: list[Floats] = []
        self.origins_s: list[float] = []

    def __call__(self, frames: Floats, *_: object) -> None:
        self.blocks.append(frames[:, 0].copy())
        self.origins_s.append(time.monotonic() - len(self.blocks) * BLOCK / RATE)


def _delays_ms(server: Any, speech: Floats) -> np.ndarray:
    """For each 100 ms of speech, where it best matches what reaches the ear."""
    import sounddevice

    mouth, ear = Tap(), Tap()
    with (
        sounddevice.InputStream(device="mouth", callback=mouth, **STREAM),
        sounddevice.InputStream(device="ear", callback=ear, **STREAM),
    ):
        server.play("mouth", speech, RATE).wait()
        time.sleep(1)
    said, heard, delays = np.concatenate(mouth.blocks), np.concatenate(ear.blocks), []
    for start in range(SETTLING_S * RATE, len(said) - 2 * LONGEST, PIECE):
        near = slice(start // BLOCK, start // BLOCK + 100)
        shift = round((min(mouth.origins_s[near]) - min(ear.origins_s[near])) * RATE)
        piece, later = said[start:][:PIECE], heard[start + shift :][: LONGEST + PIECE]
        if piece.std() > 0.02:
            energy = scipy.signal.correlate(later**2, np.ones(PIECE), "valid").clip(1e-3)
            match = scipy.signal.correlate(later, piece, "valid") / np.sqrt(energy * (piece**2).sum())
            delays.append(1000 * match.argmax() / RATE if match.max() > 0.6 else np.nan)
    return np.array(delays)


@contextmanager
def talkwire(*arguments: str, until: str = "") -> Iterator[str]:
    """Yields the line of its stderr that holds `until`."""
    command = [sys.executable, "-m", "talkwire_tools", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stderr or () if until in line) if until else ""
        finally:
            process.terminate()


def _devices_ms(server: Any, speech: Floats) -> float:
    """The delay of a bare input and output stream, less the block and its wait between the two."""
    waiting, waits_s = deque[tuple[float, Floats]](), []

    def take(frames: Floats, *_: object) -> None:
        waiting.append((time.monotonic(), frames.copy()))

    def fill(frames: Floats, *_: object) -> None:
        frames[:] = 0
        if waiting:
            taken_s, frames[:] = waiting.popleft()
            waits_s.append(time.monotonic() - taken_s)

    buffer_s = PlaybackNode.Settings().buffer_ms / 1000
    with (
        closing(Connection(find_device(None, "output"), "output", fill, buffer_s)) as loudspeaker,
        closing(Connection(find_device(None, "input"), "input", take, buffer_s)) as microphone,
    ):
        loudspeaker.start()
        microphone.start()
        total_ms = np.nanmedian(_delays_ms(server, speech))
    return float(total_ms - 1000 * (np.median(waits_s[SETTLING_S * RATE // BLOCK :]) + BLOCK / RATE))


def _paths(url: str) -> dict[str, list[str]]:
    listen, send = f"listen a --wait --play --connect {url}", f"send --mic --name a --connect {url}"
    intercom = f"run intercom --connect {url} --set send.name={{}} --set listen.name={{}} --set {{}}"
    ends = [
        intercom.format("b", "c", "playback.device=far_ear"),
        intercom.format("c", "b", "source.device=far_mouth"),
    ]
    return {
        "`run codec-loop`, `cancel_echo=false`": ["run codec-loop --set source.cancel_echo=false"],
        "`send --mic --bitrate 16`, daemon, `listen --play`": [listen, f"{send} --bitrate 16"],
        _HEADPHONES: [f"{end} --set source.cancel_echo=false" for end in ends],
        _HANDS_FREE: ends,
    }


def main() -> None:
    if reason := pulse.missing():
        raise SystemExit(f"the delay benchmark {reason}")
    speech, results = read_audio(demo_audio.CONVERSATION, RATE)[: SECONDS * RATE], {}
    with pulse.virtual_devices() as server:
        os.environ |= dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(server.folder))
        devices_ms = _devices_ms(server, speech)
        with talkwire("run", "server", "--bind", "tcp://127.0.0.1:*", until="listening on") as line:
            for name, commands in _paths(line.split()[-1]).items():
                with ExitStack() as running:
                    for command in commands:
                        running.enter_context(talkwire(*command.split()))
                    daemons.until(lambda: server.users("output"))
                    time.sleep(2)
                    results[name] = _delays_ms(server, speech)
    rows = [
        [
            name,
            f"{np.nanmedian(ms):.0f} ms",
            f"{np.nanpercentile(ms, 95):.0f} ms",
            against(np.nanmedian(ms) - devices_ms, TARGET_MS, " ms", 0, at_most=True),
            f"{np.isfinite(ms).sum()} of {len(ms)}",
        ]
        for name, ms in results.items()
    ]
    header = ("path", "median", "95th percentile", "median less the devices", "pieces matched")
    added_ms = np.nanmedian(results[_HANDS_FREE]) - np.nanmedian(results[_HEADPHONES])
    added = against(added_ms, CANCELLER_TARGET_MS, " ms", 0, at_most=True)
    devices = f"The devices alone take {devices_ms:.0f} ms, and echo cancellation adds {added}."
    publish("audio.md", "delay", f"{table(header, rows)}\n\n{devices} Measured on {hardware()}.")


if __name__ == "__main__":
    main()
