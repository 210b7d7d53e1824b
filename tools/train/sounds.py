"""Synthetic sounds that are not speech, to widen what the few recorded noises teach the detector."""

import numpy as np
import scipy.signal
from numpy.random import Generator
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.speaker.model import RATE
from train.augment import coloured_noise, log_uniform, microphone, rms

Curve = NDArray[np.float64]


def wander(rng: Generator, length: int, per_second: float) -> Curve:
    """A random curve of about unit spread that turns `per_second` times a second."""
    knots = rng.standard_normal(int(length * per_second / RATE) + 2)
    return np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots)


def _envelope(rng: Generator, length: int, decay_s: float = np.inf) -> Curve:
    time_s = np.arange(length) / RATE
    rise, fall = time_s / log_uniform(rng, 0.001, 0.1), time_s[::-1] / log_uniform(rng, 0.002, 0.2)
    return np.minimum(np.minimum(rise, fall), 1) * np.exp(-time_s / decay_s)


def _harmonics(rng: Generator, pitch_hz: Curve, slope: float) -> Curve:
    """Read from a table of one period, whose harmonics fall as `number ** -slope`."""
    number = np.arange(1, np.clip(RATE / 2 // pitch_hz.max(), 1, 200) + 1)
    spectrum = number**-slope * np.exp(rng.normal(0, 0.7, len(number)) + 2j * np.pi * rng.random(len(number)))
    period = np.fft.irfft(np.r_[0, spectrum], 8192)
    return period[(np.cumsum(pitch_hz) * (len(period) / RATE)).astype(int) % len(period)] / period.std()


def _resonant(rng: Generator, sound: Curve) -> Curve:
    for _ in range(rng.integers(1, 4)):
        peak = scipy.signal.iirpeak(log_uniform(rng, 400, 5000), rng.uniform(2, 10), fs=RATE)
        sound = sound + rng.uniform(1, 8) * scipy.signal.lfilter(*peak, sound)
    return sound


def _call(rng: Generator) -> Curve:
    """An animal, an infant, a hinge or a siren: a high pitch that arches, wavers and may be rough."""
    length = int(log_uniform(rng, 0.15, 2.5) * RATE)
    arch = rng.uniform(-0.1, 0.4) * np.sin(np.pi * np.linspace(0, 1, length) ** rng.uniform(0.4, 1.5))
    waver = rng.uniform(0, 0.08) * wander(rng, length, log_uniform(rng, 2, 20))
    rough = log_uniform(rng, 0.001, 0.05) * wander(rng, length, 300)
    sound = _harmonics(rng, log_uniform(rng, 360, 1500) * np.exp(arch + waver + rough), rng.uniform(0, 2))
    return _resonant(rng, sound + log_uniform(rng, 0.003, 0.5) * rng.standard_normal(length)) * _envelope(
        rng, length
    )


def _engine(rng: Generator) -> Curve:
    """A motor or mains hum, which may rev."""
    length = int(rng.uniform(1.5, 6) * RATE)
    revs = np.exp(log_uniform(rng, 0.001, 0.3) * wander(rng, length, log_uniform(rng, 0.3, 3)))
    sound = _harmonics(rng, log_uniform(rng, 20, 260) * revs, rng.uniform(0, 1.5))
    return _resonant(rng, sound + log_uniform(rng, 0.01, 1) * rng.standard_normal(length)) * _envelope(
        rng, length
    )


def _melody(rng: Generator) -> Curve:
    """Notes and chords of one instrument, plucked or held."""
    sound, beat = np.zeros(6 * RATE), int(log_uniform(rng, 0.12, 0.7) * RATE)
    key_hz, slope, decay_s = log_uniform(rng, 80, 600), rng.uniform(0.5, 3), log_uniform(rng, 0.1, 5)
    vibrato = rng.choice([0, 0.01]) * np.sin(2 * np.pi * rng.uniform(4, 7) * np.arange(3 * beat) / RATE)
    for begin in range(0, len(sound) - 3 * beat, beat):
        length = int(beat * rng.uniform(0.7, 3))
        for semitone in rng.integers(0, 20, rng.choice([1, 1, 2, 3])):
            note = _harmonics(rng, key_hz * 2 ** (semitone / 12) * (1 + vibrato[:length]), slope)
            sound[begin : begin + length] += note * _envelope(rng, length, decay_s)
    return np.trim_zeros(sound)


def _beep(rng: Generator) -> Curve:
    """One or two pure tones, as of keys, dialling and alarms; or a sweep."""
    length = int(log_uniform(rng, 0.05, 3) * RATE)
    glide = np.exp(np.linspace(0, rng.choice([0, 0, rng.normal(0, 0.7)]), length))
    tones_hz = [log_uniform(rng, 100, 4000) for _ in range(rng.integers(1, 3))]
    return np.sin(2 * np.pi / RATE * np.outer(tones_hz, np.cumsum(glide))).sum(axis=0) * _envelope(
        rng, length
    )


def _knock(rng: Generator) -> Curve:
    """A click, a step or a cup put down: a burst of noise and a few ringing modes."""
    time_s = np.arange(int(rng.uniform(0.05, 0.5) * RATE)) / RATE
    sound = _resonant(rng, rng.standard_normal(len(time_s)) * np.exp(-time_s / log_uniform(rng, 0.001, 0.05)))
    for _ in range(rng.integers(0, 5)):
        ring = np.sin(2 * np.pi * log_uniform(rng, 60, 5000) * time_s)
        sound += log_uniform(rng, 0.3, 10) * ring * np.exp(-time_s / log_uniform(rng, 0.005, 0.1))
    return sound * np.minimum(1, time_s[::-1] / 0.02)


def _rustle(rng: Generator) -> Curve:
    """Paper, breath or wind: noise whose level wanders."""
    length = int(log_uniform(rng, 0.15, 3) * RATE)
    level = np.exp(rng.uniform(0, 1.5) * wander(rng, length, log_uniform(rng, 2, 100)))
    return _resonant(rng, coloured_noise(rng, length) * level) * _envelope(rng, length)


def synthetic(rng: Generator) -> Floats:
    """One sound of a random kind, of unit RMS."""
    kinds = (_call, _call, _call, _engine, _melody, _beep, _knock, _knock, _rustle, _rustle)
    sound = microphone(rng, kinds[rng.integers(len(kinds))](rng).astype(np.float32), 8)
    return sound / rms(sound)
