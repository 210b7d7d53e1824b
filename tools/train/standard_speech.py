"""The background speakers as the standard profile is trained on them: mel levels, and what alters those."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from talkwire.frames import Floats
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.speaker import standard_features as features
from talkwire_nodes.speaker.model import RATE
from talkwire_nodes.speaker.standard_features import BANDS, HOP, WINDOW
from talkwire_nodes.speaker.standard_rehearsal import LINE_TOP_HZ, line_gain
from talkwire_nodes.spectrum import mel_filters
from talkwire_nodes.vad.neural import NeuralVad
from train import augment

SPEEDS = (1, 0.9, 1.1, 0.8, 1.2, 0.95, 1.05, 0.85, 1.15)
"""A speaker at another speed counts as another person."""
PHRASE = 100
"""Frames that the teacher hears at once."""
CLEAN, ROOM, NOISY = range(3)
_BINS_HZ = np.fft.rfftfreq(WINDOW, 1 / RATE)
_MEL = mel_filters(BANDS, WINDOW, features.LOW_HZ, features.HIGH_HZ, RATE)
_MEL /= _MEL.sum(1, keepdims=True)
_CENTRES_HZ = _MEL @ _BINS_HZ
_WIDTHS_HZ = np.gradient(_CENTRES_HZ).astype(np.float32)
_NEPERS = np.float32(np.log(10) / 10)


class Person(NamedTuple):
    levels: NDArray[np.float16]
    """[phrases, places, PHRASE, BANDS]: the speech as recorded, in a room, and in noise."""
    embeddings: Floats
    """[phrases, 256]: Resemblyzer's, of the speech as recorded."""


def teacher() -> Callable[[Floats], Floats]:
    """Resemblyzer's encoder, for a batch of phrases. It has heard thousands of speakers on many days."""
    with warnings.catch_warnings(action="ignore"):
        from resemblyzer import VoiceEncoder, wav_to_mel_spectrogram

    encoder = VoiceEncoder("cpu", verbose=False)

    @torch.no_grad()
    def embed(phrases: Floats) -> Floats:
        levelled = phrases * np.float32(10 ** (-25 / 20) / augment.rms(phrases))
        return encoder(torch.from_numpy(np.stack(list(map(wav_to_mel_spectrogram, levelled))))).numpy()

    return embed


def person(rng: Generator, voice: Floats, speed: float, embed: Callable[[Floats], Floats]) -> Person:
    def noisy(piece: Floats) -> Floats:
        if rng.random() < 0.5:
            piece = augment.room(rng, piece, rng.uniform(0.15, 0.6), rng.uniform(0, 15))
        return augment.add_noise(rng, piece, rng.uniform(5, 25))

    voice = augment.speed(voice, speed) if speed != 1 else voice
    mel, pieces = features.mel_levels(), np.array_split(voice, max(1, len(voice) // (3 * RATE)))
    heard = (
        voice,
        np.concatenate([augment.room(rng, x) for x in pieces]),
        np.concatenate(list(map(noisy, pieces))),
    )
    levels = np.stack([mel(samples)[:, 1:] for samples in heard]).astype(np.float16)
    speech = NeuralVad()(voice)[WINDOW // 2 :: HOP, 1][: levels.shape[1]] == SPEECH
    kept = np.flatnonzero(speech | np.roll(speech, -2))
    frames = np.resize(kept, (max(1, round(len(kept) / PHRASE)), PHRASE))
    samples = voice[(frames[..., None] * HOP + np.arange(HOP)).reshape(len(frames), -1)]
    return Person(levels[:, frames].swapaxes(0, 1), embed(samples))


class Channels:
    """Lays noise, microphones and telephone lines on each excerpt of levels [excerpts, frames, BANDS]."""

    def __init__(self, rng: Generator) -> None:
        self.rng, mel = rng, features.mel_levels()
        noises = _power(np.stack([mel(augment.noise(rng, 3 * RATE))[:, 1:] for _ in range(1000)]))
        self._noises = noises / (noises @ _WIDTHS_HZ).mean(1)[:, None, None]
        self._microphones = _db([self._microphone() for _ in range(10_000)])
        self._lines = _db([line_gain(rng, _CENTRES_HZ) ** 2 for _ in range(500)])
        bins = np.maximum(1, _WIDTHS_HZ / 45)
        steps = rng.gamma(bins, 1 / bins, (4000, BANDS)) / (1 + (_CENTRES_HZ / LINE_TOP_HZ) ** 80)
        self._steps = (steps / LINE_TOP_HZ).astype(np.float32)

    def _microphone(self) -> Floats:
        power = augment.colouring(self.rng, _CENTRES_HZ, self.rng.uniform(1, 6)) ** 2
        return power * (_MEL @ _echoes(self.rng) + 0.02 if self.rng.random() < 0.8 else 1)

    def noise(self, levels: Floats) -> Floats:
        rng, power, (count, length, _) = self.rng, _power(levels), levels.shape
        frames = rng.integers(self._noises.shape[1] - length, size=(count, 1)) + np.arange(length)
        noise = self._noises[rng.integers(len(self._noises), size=(count, 1)), frames]
        noise *= ((power @ _WIDTHS_HZ).mean(1) * 10 ** -rng.uniform(0.5, 2.7, count))[:, None, None]
        return _db(power + noise)

    def microphone(self, levels: Floats) -> Floats:
        return levels + self.rng.choice(self._microphones, len(levels))[:, None]

    def line(self, levels: Floats) -> Floats:
        """Part of a quantiser's noise follows the signal, and part is steady."""
        rng, count = self.rng, len(levels)
        power = _power(levels + rng.choice(self._lines, count)[:, None])
        total = power @ _WIDTHS_HZ
        following, steady = 10 ** -rng.uniform((3.4, 3), (6, 7), (count, 1, 2)).transpose(2, 0, 1)
        noise = (total * following + total.mean(1, keepdims=True) * steady).astype(np.float32)
        return _db(power + noise[..., None] * rng.choice(self._steps, total.shape))


def feature_rows(levels: Floats) -> Floats:
    """[excerpts, frames, COLUMNS], by the profile's own kernel. Each excerpt is an utterance."""
    count, length, _ = levels.shape
    rows = np.full((count * length, 1 + BANDS), SPEECH, np.float32)
    rows[:, 1:], memory = levels.reshape(-1, BANDS), np.zeros((count, features.MEMORY), np.float32)
    return features.shape_rows(rows, np.arange(count), np.arange(count + 1) * length, memory).reshape(
        count, length, -1
    )


def _echoes(rng: Generator) -> Floats:
    """The power gain of a desk and walls near the microphone, which ripple the spectrum as formants do."""
    count = rng.integers(1, 8)
    strengths = rng.normal(0, rng.uniform(0.15, 0.6) / count**0.5, count)
    delays_s = np.exp(rng.uniform(np.log(2e-4), np.log(0.012), count))
    return np.abs(1 + strengths @ np.exp(-2j * np.pi * np.outer(delays_s, _BINS_HZ))) ** 2


def _power(levels: Floats) -> Floats:
    return np.exp(levels * _NEPERS)


def _db(power: ArrayLike) -> Floats:
    return np.log(np.asarray(power, np.float32) + np.float32(1e-20)) / _NEPERS
