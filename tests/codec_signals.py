"""Input for the codec's tests: the demo's synthetic speech, and signals that are hard on a codec."""

import functools

import numpy as np

from talkwire_nodes.audio.files import read_audio
from talkwire_tools import demo_audio


@functools.cache
def _conversation(rate):
    return read_audio(demo_audio.CONVERSATION, rate)


def speech(rate, seconds=6):
    start = int(demo_audio.turns()[0]["start"] * 100) * rate // 100
    return _conversation(rate)[start : start + int(seconds * rate)].copy()


def hard_signals(rate, seconds=4):
    rng, time = np.random.default_rng(1), np.arange(seconds * rate) / rate
    notes = np.repeat(220 * 2 ** (rng.integers(0, 24, 8 * seconds) / 12), rate // 8)
    voice = speech(rate, seconds)
    signals = {
        "dc": np.full(len(time), 0.9),
        "square": np.sign(np.sin(2 * np.pi * 203 * time + 0.1)),
        "nyquist": (-1.0) ** np.arange(len(time)),
        "dtmf": 0.4 * (np.sin(2 * np.pi * 697 * time) + np.sin(2 * np.pi * 1336 * time)) * (time % 0.2 < 0.1),
        "tone": np.sin(2 * np.pi * 1000 * time),
        "sweep": 0.8 * np.sin(np.pi * rate / 2 / seconds * time**2),
        "music": sum(np.sin(2 * np.pi * k * notes * time) / k for k in (1, 2, 3, 4))
        * 0.4
        * np.exp(-8 * (time % 0.125)),
        "noise": rng.uniform(-1, 1, len(time)),
        "bursts": rng.uniform(-1, 1, len(time)) * (time % 1.5 > 0.7),
        "clicks": 1.0 * (np.arange(len(time)) % 997 == 0),
        "faint speech": voice * 10 ** (-50 / 20) / voice.std(),
    }
    return {name: signal.astype(np.float32) for name, signal in signals.items()}


def snr(signal, decoded):
    return 10 * np.log10(np.sum(signal**2) / (np.sum((signal - decoded[: len(signal)]) ** 2) + 1e-20))
