"""Virtual microphones and loudspeakers that PortAudio really opens, on a private PulseAudio server.

In a test module: `pytest_plugins = ["pulse"]`. While the fixture lasts, this process and its
children see only the devices in ROOMS. Whatever is played to one of them is heard by its microphone.

PYTEST_DONT_REWRITE: test modules import this one before pytest loads it as a plugin.
"""

import ctypes.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile

from daemons import until

RATE = 48_000
ROOMS = ("mouth", "ear", "far_mouth", "far_ear")
"""The default input is the first, and the default output the second."""
_PEAK = 0.4
"""PulseAudio scales a room's response to this peak."""


def missing():
    """Why there can be no virtual devices here, or None."""
    if not all(map(shutil.which, ("pulseaudio", "pactl", "paplay", "parec"))):
        return "needs pulseaudio and pulseaudio-utils"
    if not ctypes.util.find_library("portaudio"):
        return "needs PortAudio (libportaudio2)"
    if not any(any(Path("/usr").glob(f"{lib}/alsa-lib/*_pcm_pulse.so")) for lib in ("lib*", "lib/*")):
        return "needs ALSA's PulseAudio plugin (libasound2-plugins)"
    return None


class Pulse:
    def __init__(self, folder):
        self.folder, self._children = folder, []
        self.env = {
            "PULSE_SERVER": f"unix:{folder}/socket",
            "PULSE_COOKIE": f"{folder}/cookie",
            "PULSE_RUNTIME_PATH": str(folder),
            "PULSE_STATE_PATH": str(folder),
            "ALSA_CONFIG_PATH": f"{folder}/alsa.conf",
        }
        ends = {room: (room, room) for room in ROOMS} | {"default": ROOMS[:2]}
        (folder / "alsa.conf").write_text(
            "".join(
                f'pcm.{name} {{ type asym capture.pcm {{ type pulse device "{source}.monitor" }} '
                f'playback.pcm {{ type pulse device "{sink}" }} }}\n'
                for name, (source, sink) in ends.items()
            )
        )

    def start(self):
        modules = [f"module-null-sink sink_name={room} rate={RATE} norewinds=1" for room in ROOMS]
        modules.append(f"module-native-protocol-unix socket={self.folder}/socket")
        options = ["-n", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm", "--realtime=no"]
        no_bus = {"HOME": str(self.folder), "DBUS_SESSION_BUS_ADDRESS": f"unix:path={self.folder}/none"}
        self._server = self._spawn(
            ["pulseaudio", *options, *(f"--load={module}" for module in modules)],
            env=os.environ | no_bus,
            stderr=subprocess.DEVNULL,
        )
        until(lambda: subprocess.run(["pactl", "info"], capture_output=True, check=False).returncode == 0)

    def connect(self, loudspeaker, room, response):
        """From now on, `room` hears what is played to `loudspeaker` through a `response` at RATE.

        The server convolves it, so the echo's delay is as steady as in air. Call this before streams open.
        """
        path = self.folder / f"{loudspeaker}.wav"
        assert np.abs(response).max() < _PEAK
        inaudible = _PEAK * np.hanning(65) * (-1) ** np.arange(65)  # at 24 kHz; it keeps the scale as it is
        soundfile.write(path, np.concatenate([response, inaudible]), RATE, "FLOAT")
        options = [f"sink_name={loudspeaker}", f"sink_master={room}", f"hrir={path}"]
        subprocess.run(["pactl", "unload-module", str(ROOMS.index(loudspeaker))], check=True)
        subprocess.check_output(["pactl", "load-module", "module-virtual-surround-sink", *options])

    def unplug(self):
        """Every device goes, until `start`."""
        time.sleep(0.3)  # PortAudio 19.6 loops for ever if a device goes before its first block
        self._server.kill()
        self._server.wait()

    def suspend(self, room, suspended=True):
        """The device stays open, but stops calling."""
        subprocess.run(["pactl", "suspend-sink", room, str(int(suspended))], check=True)

    def users(self, direction):
        """How many streams are open for "input" or "output", those of `play` and `record` included."""
        kind = "source-outputs" if direction == "input" else "sink-inputs"
        return len(subprocess.check_output(["pactl", "list", "short", kind]).splitlines())

    def play(self, room, samples, rate):
        """Start playing mono or stereo samples. `wait` on the result for their end."""
        path = self.folder / f"{len(self._children)}.wav"
        soundfile.write(path, samples, rate, "FLOAT")
        return self._spawn(["paplay", "--latency-msec=200", "-d", room, path])

    @contextmanager
    def record(self, room):
        """Yields a function that returns all that has been heard in the room so far, at RATE."""
        path = self.folder / f"{len(self._children)}.raw"
        options = ["--format=float32le", f"--rate={RATE}", "--channels=1", "--latency-msec=10"]
        with path.open("wb") as file:
            recorder = self._spawn(["parec", *options, "-d", f"{room}.monitor"], stdout=file)
        until(lambda: path.stat().st_size)
        try:
            yield lambda: np.fromfile(path, np.float32)
        finally:
            recorder.terminate()
            recorder.wait()

    def close(self):
        for child in reversed(self._children):
            child.kill()
            child.wait()

    def _spawn(self, command, **options):
        self._children.append(subprocess.Popen(command, **options))
        return self._children[-1]


@contextmanager
def virtual_devices():
    # Not pytest's folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="pulse-") as folder:
        server = Pulse(Path(folder))
        try:
            with mock.patch.dict(os.environ, server.env):
                server.start()
                if sounddevice := sys.modules.get("sounddevice"):  # it lists devices only when it starts
                    sounddevice._terminate()
                    sounddevice._initialize()
                yield server
        finally:
            server.close()


@pytest.fixture
def pulse():
    if reason := missing():
        pytest.skip(reason)
    with virtual_devices() as server:
        yield server
