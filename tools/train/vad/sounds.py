"""Synthetic sounds that are not speech, to widen what the few recorded noises teach the detector."""

import numpy as np
import scipy.fft
import scipy.signal
from numpy.random import Generator
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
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
    return _resonant(rng, level * coloured_noise(rng, length)) * _envelope(rng, length)


def _burst(rng: Generator) -> Curve:
    """A bark, a cough or a sneeze: a rough call whose pitch falls, perhaps after a blast of air."""
    length = int(log_uniform(rng, 0.1, 0.5) * RATE)
    progress = np.linspace(0, 1, length)
    bend = rng.uniform(0, 0.5) * np.sin(np.pi * progress**0.6) - rng.uniform(0, 0.6) * progress
    rough = log_uniform(rng, 0.02, 0.2) * wander(rng, length, 400)
    voice = _harmonics(rng, log_uniform(rng, 220, 700) * np.exp(bend + rough), rng.uniform(0.3, 1.5))
    voice += log_uniform(rng, 0.1, 2) * rng.standard_normal(length)
    voice = _resonant(rng, voice) * _envelope(rng, length, log_uniform(rng, 0.05, 0.5))
    if rng.random() < 0.5:
        return voice
    air = _resonant(rng, rng.standard_normal(int(rng.uniform(0.05, 0.3) * RATE)))
    return np.r_[air * _envelope(rng, len(air)) * (voice.std() / air.std() * log_uniform(rng, 0.3, 3)), voice]


def _thud(rng: Generator) -> Curve:
    """A bumped table, a dragged chair or air on the microphone: low noise that rings and wavers."""
    length = int(log_uniform(rng, 0.1, 2) * RATE)
    low = scipy.signal.butter(rng.integers(1, 4), log_uniform(rng, 50, 900), fs=RATE)
    level = np.exp(rng.uniform(0, 1.3) * wander(rng, length, log_uniform(rng, 3, 40)))
    sound = scipy.signal.lfilter(*low, level * rng.standard_normal(length))
    for _ in range(rng.integers(0, 4)):
        peak = scipy.signal.iirpeak(log_uniform(rng, 70, 900), log_uniform(rng, 3, 30), fs=RATE)
        sound += rng.uniform(1, 10) * scipy.signal.lfilter(*peak, sound)
    return sound * _envelope(rng, length, log_uniform(rng, 0.1, 5))


def room_tone(rng: Generator, length: int) -> Floats:
    """Steady noise, perhaps with the rumble of air, the hum of mains or the whine of fans."""
    sound = coloured_noise(rng, length).astype(float)
    sound /= sound.std()
    if rng.random() < 0.4:
        low = scipy.signal.butter(rng.integers(2, 5), log_uniform(rng, 40, 250), fs=RATE, output="sos")
        rumble = scipy.signal.sosfilt(low, rng.standard_normal(length))
        sound += rumble / rumble.std() * log_uniform(rng, 1, 20) * np.exp(0.3 * wander(rng, length, 3))
    for _ in range(rng.choice(3, p=(0.6, 0.25, 0.15))):
        drift = np.exp(log_uniform(rng, 0.0005, 0.02) * wander(rng, length, 3))
        hum = _harmonics(rng, log_uniform(rng, 48, 400) * drift, rng.uniform(0.3, 3))
        sound += hum * log_uniform(rng, 0.1, 3) * np.exp(rng.uniform(0, 0.5) * wander(rng, length, 5))
    return sound.astype(np.float32)


def ripple(rng: Generator, sound: Floats) -> Floats:
    """Through a gain that wanders in both time and frequency, as water, wind and moving machines sound."""
    size = 512
    padded = np.pad(sound, (size // 2, size))
    taper = np.sin(np.pi * (np.arange(size, dtype=np.float32) + 0.5) / size)
    spectra = scipy.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, size)[:: size // 2] * taper)
    times, bands = int(len(sound) / RATE * log_uniform(rng, 1, 40)) + 2, int(log_uniform(rng, 2, 40))
    knots = rng.standard_normal((times, bands)) * rng.uniform(0.2, 1.1)
    by_time = _between(np.linspace(0, times - 1, len(spectra)), knots)
    gains = np.exp(
        _between((bands - 1) * np.linspace(0, 1, size // 2 + 1) ** 0.5, by_time.T).T, dtype=np.float32
    )
    halves = (scipy.fft.irfft(spectra * gains) * taper).reshape(-1, 2, size // 2)
    return (halves[1:, 0] + halves[:-1, 1]).ravel()[: len(sound)]


def _between(places: Curve, rows: Curve) -> Curve:
    below = np.minimum(places.astype(int), len(rows) - 2)
    return rows[below] + (places - below)[:, None] * (rows[below + 1] - rows[below])


def warp(rng: Generator, sound: Floats) -> Floats:
    """Played at a speed that wanders, which bends its pitch."""
    speeds = np.exp(rng.uniform(0.03, 0.25) * wander(rng, len(sound), log_uniform(rng, 0.5, 5)))
    places = np.cumsum(speeds)
    return np.interp(places[places < len(sound)], np.arange(len(sound)), sound).astype(np.float32)


def synthetic(rng: Generator) -> Floats:
    """One sound of a random kind, of unit RMS."""
    kinds = (
        _call,
        _call,
        _call,
        _burst,
        _burst,
        _engine,
        _engine,
        _melody,
        _beep,
        _knock,
        _knock,
        _rustle,
        _rustle,
        _thud,
        _thud,
    )
    sound = microphone(rng, kinds[rng.integers(len(kinds))](rng).astype(np.float32), 8)
    sound = ripple(rng, sound) if rng.random() < 0.3 else sound
    return sound / rms(sound)
