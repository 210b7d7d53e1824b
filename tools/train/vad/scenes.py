"""Labelled scenes for the detector: talkers, sounds and steady noise, mixed at random."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import scipy.ndimage
from numpy.random import Generator

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.vad.marker import Flags
from talkwire_nodes.vad.neural import HOP
from train import augment
from train.augment import excerpt, log_uniform, rms
from train.corpus import Archive
from train.vad import sounds
from train.vad.material import Material

Item = TypeVar("Item")
_NOISE_WEIGHT = 5
"""Of a hop far from any speech: an error there opens an utterance, and costs its whole hangover."""
_NEAR_HOPS = 12


def _gain(db: float) -> float:
    return float(10 ** (db / 20))


def _weights(voices: Floats, rest: Floats, labels: Flags) -> Floats:
    """Speech that is drowned does not count: finding it would mean calling any strange noise speech."""
    audible = np.zeros(len(labels), bool)
    whole = np.stack((voices, rest))
    for pair in (whole, np.diff(whole, prepend=np.float32(0))) if labels.any() else ():  # bass, then treble
        hops = pair.reshape(2, -1, HOP)
        voice, noise = scipy.ndimage.uniform_filter1d(np.einsum("ijk,ijk->ij", hops, hops), 15)
        audible |= voice > noise * 0.7
    near = scipy.ndimage.maximum_filter1d(labels, 2 * _NEAR_HOPS + 1)
    return np.where(labels, audible, np.where(near, 0.7, _NOISE_WEIGHT)).astype(np.float32)


class Scenes:
    """Varies each recording once, which is the costly part, and then mixes any number of scenes from them."""

    def __init__(self, rng: Generator, audio: Archive, material: Material) -> None:
        self.rng = rng
        self.rooms = [augment.any_room(rng, audio) for _ in range(100)]
        self.talkers = [self._talker(*self._pick(material.speech)) for _ in range(600)]
        self.shares = np.sqrt([len(clip) for clip, _ in self.talkers])  # single words are short and many
        self.shares /= self.shares.sum()
        self.recorded = [self._recorded(self._pick(material.noises)) for _ in range(280)]
        calls = [
            clip for clip in audio.of("noise") if clip["name"].startswith("esc/")
        ]  # barks, cries, sneezes
        self.recorded += [
            self._recorded(augment.speed(audio.samples(self._pick(calls)), log_uniform(rng, 0.6, 1.5)))
            for _ in range(160)
        ]
        self.music = [self._music(self._pick(material.music)) for _ in range(150)]
        self.babble = [self._babble() for _ in range(20)]
        self.synthetic = [self._placed(sounds.synthetic(rng), 0.6) for _ in range(300)]
        self.asides = [self._aside(self._pick(material.asides)) for _ in range(600)]
        self.textures = [
            self._placed(sounds.ripple(rng, augment.coloured_noise(rng, 7 * RATE)), 0) for _ in range(50)
        ]
        self.steady = [self._placed(sounds.room_tone(rng, 8 * RATE), 0) for _ in range(50)]

    def _placed(self, sound: Floats, room_share: float) -> Floats:
        if self.rng.random() < room_share:
            response = self.rooms[self.rng.integers(len(self.rooms))]
            sound = augment.convolve(np.pad(sound, (0, len(response))), response)
        return sound / rms(sound)

    def _talker(self, clip: Floats, labels: Flags) -> tuple[Floats, Flags]:
        voice = augment.microphone(self.rng, augment.speed(clip, self.rng.uniform(0.85, 1.2)), 5)
        hops = len(voice) // HOP
        source = ((np.arange(hops) + 0.5) * len(clip) / len(voice)).astype(int)
        return voice[: hops * HOP] / rms(voice), labels[np.minimum(source, len(labels) - 1)]

    def _recorded(self, clip: Floats) -> Floats:
        sound = clip[::-1] if self.rng.random() < 0.1 else clip
        sound = sounds.warp(self.rng, sound) if self.rng.random() < 0.3 else sound
        sound = sounds.ripple(self.rng, sound) if self.rng.random() < 0.25 else sound
        return self._placed(augment.microphone(self.rng, sound, 8), 0.3)

    def _music(self, piece: Floats) -> Floats:
        piece = augment.speed(piece, self.rng.uniform(0.8, 1.25))
        piece = sounds.ripple(self.rng, piece) if self.rng.random() < 0.3 else piece
        return self._placed(augment.microphone(self.rng, piece, 6), 0.5)

    def _babble(self) -> Floats:
        """So many distant talkers that none can be followed, which is not speech."""
        voices = [
            excerpt(self.rng, self._pick(self.talkers)[0], 7 * RATE) for _ in range(self.rng.integers(12, 30))
        ]
        return self._placed(np.sum(voices, 0), 1)

    def _aside(self, clip: Floats) -> Floats:
        sound = augment.speed(clip, log_uniform(self.rng, 0.5, 1.3))
        sound = sounds.ripple(self.rng, sound) if self.rng.random() < 0.3 else sound
        return self._placed(augment.microphone(self.rng, sound, 8), 0.5)

    def _pick(self, pool: Sequence[Item]) -> Item:
        return pool[int(self.rng.integers(len(pool)))]

    def scene(self, hops: int) -> tuple[Floats, Flags, Floats]:
        """Audio; and for each of its hops whether anyone talks, and how much an error there counts."""
        rng = self.rng
        audio, labels = np.zeros(hops * HOP, np.float32), np.zeros(hops, bool)
        if rng.random() < 0.68:
            self._talk(audio, labels)
            if rng.random() < 0.6:
                audio = augment.convolve(audio, self._pick(self.rooms))
        voices = audio.copy()
        sounds_db = rng.uniform(-25, 3) if labels.any() else 0
        kind = rng.random() * (1.4 if labels.any() else 1)
        if kind < 0.56:
            pools = self.recorded, self.music, self.textures, self.babble
            for under_db in (3, rng.uniform(3, 15))[: rng.choice([1, 1, 2])]:
                sound = self._pick(pools[rng.choice(4, p=(0.52, 0.35, 0.09, 0.04))])
                audio += excerpt(rng, sound, len(audio)) * _gain(sounds_db - under_db)
        elif kind < 1:
            self._scatter(audio, sounds_db)
        if rng.random() < 0.85:
            self._hiss(audio, -rng.uniform(0, 30) if rng.random() < 0.6 else -rng.uniform(20, 70))
        weights = _weights(voices, audio - voices, labels)
        if rng.random() < 0.12:  # a bang
            bang = self._pick(self.synthetic)[: int(log_uniform(rng, 0.05, 0.4) * RATE)]
            at = rng.integers(len(audio) // 2)
            audio[at : at + len(bang)] += bang * np.linspace(1, 0, len(bang)) * _gain(rng.uniform(10, 45))
        if rng.random() < 0.1:  # a turn of the gain
            audio[rng.integers(len(audio)) :] *= _gain(rng.uniform(-35, 25))
        if rng.random() < 0.06:  # a muted microphone
            begin = rng.choice([0, int(rng.integers(hops))])
            end = begin + rng.integers(hops // 2)
            audio[begin * HOP : end * HOP], labels[begin:end] = 0, False
        if rng.random() < 0.08:
            limit = float(np.abs(audio).max()) * log_uniform(rng, 0.05, 1)
            audio = audio.clip(-limit, limit)
        return augment.telephone(rng, audio) if rng.random() < 0.12 else audio, labels, weights

    def _talk(self, audio: Floats, labels: Flags) -> None:
        """Turns of a syllable to a sentence, with pauses and overlaps; perhaps under way from the start."""
        rng = self.rng
        at = 0 if rng.random() < 0.5 else rng.integers(len(labels) * 2 // 3)
        while at < len(labels):
            voice, speech = self.talkers[rng.choice(len(self.talkers), p=self.shares)]
            onsets = np.flatnonzero(speech[1:] & ~speech[:-1])
            natural = len(onsets) and rng.random() < (0.75 if at else 0.3)
            begin = max(rng.choice(onsets) - 5, 0) if natural else rng.integers(len(speech) * 3 // 4)
            length = min(int(log_uniform(rng, 20, 500)), len(speech) - begin, len(labels) - at)
            turn = voice[begin * HOP : (begin + length) * HOP] * _gain(
                rng.uniform(-12 if rng.random() < 0.9 else -22, 4)
            )
            fade = np.linspace(0, 1, min(int(rng.integers(64, 1024)), len(turn)))
            turn[-len(fade) :] *= fade[::-1]
            turn[: len(fade)] *= fade if at else 1
            audio[at * HOP : (at + length) * HOP] += turn
            labels[at : at + length] |= speech[begin : begin + length]
            at += length // 2 + 1 if rng.random() < 0.15 else length + int(log_uniform(rng, 10, 300))

    def _scatter(self, audio: Floats, level_db: float) -> None:
        """Sounds one after another: the same again and again, or all different."""
        rng = self.rng
        repeats, pause_s = rng.random() < 0.4, log_uniform(rng, 0.05, 2)
        pools, shares = (self.synthetic, self.asides, self.recorded), rng.dirichlet((1.4, 1.2, 0.6))
        at, sound = rng.choice([0, int(rng.integers(len(audio) // 2))]), None
        while at < len(audio):
            if sound is None or not repeats:
                sound = self._pick(pools[rng.choice(3, p=shares)])
            audio[at : at + len(sound)] += sound[: len(audio) - at] * _gain(level_db + rng.uniform(-10, 2))
            at += int(len(sound) * rng.uniform(0.5, 1) + rng.exponential(pause_s) * RATE)

    def _hiss(self, audio: Floats, level_db: float) -> None:
        """Steady noise, which may step up or down by as much as 35 dB."""
        rng = self.rng
        audio += excerpt(rng, self._pick(self.steady), len(audio)) * _gain(level_db - 6)
        if rng.random() < 0.2:
            at = rng.integers(1, len(audio))
            part = audio[at:] if rng.random() < 0.75 else audio[:at]
            part += excerpt(rng, self._pick(self.steady), len(part)) * _gain(
                min(level_db + rng.uniform(0, 30), 0)
            )
