"""What happens to a voice on its way to us: rooms, microphones, noise and telephone lines.

All is at 16 kHz, with the caller's random numbers.
"""

import io
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal
import soundfile
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from train.corpus import Archive


def rms(samples: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(samples)))) + 1e-12


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def excerpt(rng: Generator, clip: NDArray[Any], length: int) -> NDArray[Any]:
    """`length` samples from anywhere in `clip`, which is looped if it is too short."""
    if len(clip) < length:
        clip = np.tile(clip, length // len(clip) + 2)
    begin = rng.integers(len(clip) - length + 1)
    return clip[begin : begin + length]


def speed(samples: Floats, factor: float) -> Floats:
    """Played `factor` times as fast (to 1 part in 40), which moves pitch and formants alike."""
    return scipy.signal.resample_poly(samples, 40, round(40 * factor))


def convolve(samples: Floats, response: ArrayLike) -> Floats:
    """Filtered, at the same length."""
    return scipy.signal.oaconvolve(samples, np.asarray(response, np.float32))[: len(samples)]


def colouring(rng: Generator, hz: ArrayLike, depth_db: float = 6.0) -> Floats:
    """A microphone's gain at `hz`: a tilt, bumps of about `depth_db`, perhaps less bass or treble."""
    hz = np.maximum(hz, 1.0)
    octaves = np.log2(hz + 100)
    knots = np.linspace(np.log2(100), np.log2(RATE / 2 + 100), rng.integers(3, 12))
    gain_db = np.interp(
        octaves, knots, depth_db * (rng.normal(0, 0.6, len(knots)) + rng.normal(0, 0.3) * knots)
    )
    gain = 10 ** ((gain_db - gain_db.mean()) / 20)
    if rng.random() < 0.4:
        gain /= np.hypot(1, (log_uniform(rng, 50, 400) / hz) ** rng.integers(1, 4))
    if rng.random() < 0.3:
        gain /= np.hypot(1, (hz / log_uniform(rng, 3000, 8000)) ** rng.integers(1, 7))
    return gain.astype(np.float32)


def microphone(rng: Generator, samples: Floats, depth_db: float = 6.0) -> Floats:
    """Through a random `colouring`, with no delay."""
    taps = 256
    response = np.roll(np.fft.irfft(colouring(rng, np.fft.rfftfreq(taps, 1 / RATE), depth_db)), taps // 2)
    return convolve(np.pad(samples, (0, taps // 2)), response * np.hanning(taps + 1)[:taps])[taps // 2 :]


def room_response(rng: Generator, rt60_s: float | None = None, direct_db: float | None = None) -> Floats:
    """A statistical room of unit energy: direct sound at sample 0, early echoes, and a dulling tail.

    `direct_db` is the ratio of direct to reverberant energy. What is not given is drawn at random.
    """
    rt60_s = rng.uniform(0.15, 0.9) if rt60_s is None else rt60_s
    direct_db = rng.uniform(-8, 10) if direct_db is None else direct_db
    time_s = np.arange(round(rt60_s * RATE)) / RATE
    density = np.minimum(1, (time_s / rng.uniform(0.02, 0.08)) ** 2 + 0.02)
    echoes = rng.standard_normal(len(time_s)) * (rng.random(len(time_s)) < density) / np.sqrt(density)
    low = scipy.signal.lfilter(*scipy.signal.butter(1, log_uniform(rng, 800, 4000), fs=RATE), echoes)
    decay = 10 ** (-3 * time_s / rt60_s)
    response = (low * decay + (echoes - low) * decay ** rng.uniform(1, 2)) * (
        time_s > rng.uniform(0.001, 0.008)
    )
    response /= np.linalg.norm(response)
    response[0] = 10 ** (direct_db / 20)
    return (response / np.linalg.norm(response)).astype(np.float32)


def room(
    rng: Generator, samples: Floats, rt60_s: float | None = None, direct_db: float | None = None
) -> Floats:
    return convolve(samples, room_response(rng, rt60_s, direct_db))


def coloured_noise(rng: Generator, length: int) -> Floats:
    """Steady noise, from blue through white and pink to brown, with a random `colouring`."""
    size = scipy.fft.next_fast_len(length, real=True)
    hz = np.fft.rfftfreq(1024, 1 / RATE)
    gain = colouring(rng, hz) * (1 + hz / 50) ** -rng.uniform(-0.2, 1.2)
    spectrum = rng.standard_normal(2 * (size // 2 + 1), np.float32).view(np.complex64)
    spectrum *= np.interp(np.fft.rfftfreq(size, 1 / RATE), hz, gain).astype(np.float32)
    return scipy.fft.irfft(spectrum, size)[:length]


def add_noise(rng: Generator, samples: Floats, snr_db: float) -> Floats:
    noise = coloured_noise(rng, len(samples))
    return samples + noise * float(rms(samples) / rms(noise) * 10 ** (-snr_db / 20))


def line_gain(rng: Generator, hz: Floats) -> Floats:
    """Of audio at 8 kHz: mostly a telephone line's steep 300 to 3400 Hz, sometimes wider and gentler."""
    steep = rng.random() < 0.6
    low_hz, high_hz = rng.uniform((260, 3300), (340, 3500)) if steep else rng.uniform((60, 3400), (300, 3900))
    low = np.minimum((low_hz / hz) ** (rng.uniform(6, 14) if steep else 3), rng.uniform(100, 1000))
    return (1 / np.hypot(1, low) / np.hypot(1, (hz / high_hz).clip(0.5, 1.3) ** 60)).astype(np.float32)


def telephone(rng: Generator, samples: Floats) -> Floats:
    """Through a line of about 300-3400 Hz at 8 kHz, half of the time with 8-bit mu-law, and back."""
    edges_hz = rng.uniform(100, 350), rng.uniform(3200, 3900)
    sections = scipy.signal.butter(rng.integers(2, 7), edges_hz, "bandpass", fs=RATE // 2, output="sos")
    line = scipy.signal.sosfilt(sections, scipy.signal.resample_poly(samples, 1, 2)).astype(np.float32)
    if rng.random() < 0.5:
        scale = float(np.abs(line).max()) * rng.uniform(1, 8) + 1e-12
        steps = np.round(np.log1p(255 * np.abs(line) / scale) * (127 / np.log(256)))
        line = (np.sign(line) * np.expm1(steps * (np.log(256) / 127)) * (scale / 255)).astype(np.float32)
    return scipy.signal.resample_poly(line, 2, 1, window=("kaiser", rng.uniform(5, 10)))[: len(samples)]


def any_room(rng: Generator, audio: Archive) -> Floats:
    """A response of unit energy: simulated, or of a real room, perhaps drier and with the talker nearer."""
    if rng.random() < 0.45:
        return room_response(rng, rng.uniform(0.15, 0.75), rng.uniform(-7, 14))
    response = audio.samples(rng.choice(audio.of("room_ir")))
    response = response[max(0, np.argmax(np.abs(response) > 0.3) - 16) :][: RATE * 3 // 4]
    response *= 10 ** (-3 * np.arange(len(response), dtype=np.float32) / RATE / log_uniform(rng, 0.4, 4))
    response[RATE // 250 :] *= rng.uniform(0.3, 1.2)
    return response / np.linalg.norm(response)


def recorded_noise(rng: Generator, audio: Archive, length: int) -> Floats:
    """Part of a real noise, a little faster or slower. Long recordings come somewhat more often."""
    clips = audio.of("noise")
    shares = (clips["end"] - clips["begin"] - RATE * 0.99).clip(0) ** 0.5
    clip = rng.choice(clips, p=shares / shares.sum())
    piece = excerpt(rng, audio.pcm[clip["begin"] : clip["end"]], 2 * length).astype(np.float32)
    return speed(piece[: length * 3 // 2], log_uniform(rng, 0.75, 1.35))[:length] + np.float32(1e-3)


def gsm(samples: Floats) -> Floats:
    """Through the GSM full-rate codec at 8 kHz, and back."""
    line = scipy.signal.resample_poly(samples, 1, 2).clip(-1, 1)
    soundfile.write(coded := io.BytesIO(), line, RATE // 2, "GSM610", format="WAV")
    coded.seek(0)
    return scipy.signal.resample_poly(soundfile.read(coded, dtype="float32")[0], 2, 1)[: len(samples)]
