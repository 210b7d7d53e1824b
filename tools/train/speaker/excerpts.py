"""Batches for the network: excerpts of speech in other rooms and noise, by other microphones and lines."""

from collections.abc import Sequence

import numpy as np
import scipy.fft
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH, Frames
from talkwire_nodes.dsp.spectrum import mel_filters
from talkwire_nodes.speaker.standard import features
from talkwire_nodes.speaker.standard.features import HOP, WINDOW
from talkwire_nodes.speaker.standard.network import BANDS
from train import augment
from train.corpus import Archive

SPEEDS = (9, 10, 11)
"""In tenths. A speaker at another speed has other pitches and formants, and counts as another person."""
_BINS_HZ = np.fft.rfftfreq(WINDOW, 1 / RATE)
_MEL = mel_filters(BANDS, WINDOW, features.LOW_HZ, features.HIGH_HZ, RATE)
_MEL /= _MEL.sum(1, keepdims=True)
_CENTRES_HZ = _MEL @ _BINS_HZ
_WIDTHS_HZ = np.gradient(_CENTRES_HZ).astype(np.float32)
_LINE_TOP_HZ = 3900  # up to here a line carries the noise of its quantiser
_NEPERS = np.float32(np.log(10) / 10)
_MOST_WEIGHT_S, _WEIGHT_POWER = (
    150,
    0.7,
)  # a speaker is drawn more often for more speech, but not in proportion
_ROOM, _NOISE, _GSM, _LINE, _SUPPRESSED, _MASKED, _GAIN_STEP = 0.4, 0.5, 0.04, 0.12, 0.15, 0.3, 0.1
"""The shares of excerpts that get each treatment."""


class Excerpts:
    """`speakers` has, for each, the rows of `speech.clips` that are theirs."""

    def __init__(self, rng: Generator, audio: Archive, speech: Archive, speakers: Sequence[Ints]) -> None:
        self.rng, self.classes, self._pcm = rng, len(speakers) * len(SPEEDS), speech.pcm
        self._spans = [
            np.column_stack((own["begin"], own["end"])) for own in map(speech.clips.take, speakers)
        ]
        lengths_s = np.array([np.diff(spans).sum() / RATE for spans in self._spans])
        weights = np.minimum(lengths_s, _MOST_WEIGHT_S) ** _WEIGHT_POWER
        self._shares = weights / weights.sum()
        self._filterbank = features.mel_levels().filterbank
        self._rooms = [augment.any_room(rng, audio) for _ in range(1200)]
        self._room_spectra: dict[int, NDArray[np.complex64]] = {}
        self._noises = np.stack([self._background(audio, 6 * RATE) for _ in range(2500)])
        loudspeakers = [self._response(audio.samples(clip)) for clip in audio.of("speaker_ir")]
        self._microphones = _db([self._microphone(loudspeakers) for _ in range(20_000)])
        self._lines = _db([augment.line_gain(rng, _CENTRES_HZ) ** 2 for _ in range(500)])
        bins = np.maximum(1, _WIDTHS_HZ / 45)
        steps = rng.gamma(bins, 1 / bins, (4000, BANDS)) / (1 + (_CENTRES_HZ / _LINE_TOP_HZ) ** 80)
        self._quantiser = (steps / _LINE_TOP_HZ).astype(np.float32)

    def draw(self, count: int, hops: int) -> tuple[Floats, Ints]:
        """Mel levels [count, hops - 2, BANDS], and the class of each. `hops` is a multiple of 5."""
        rng, length = self.rng, hops * HOP
        speakers = rng.choice(len(self._shares), count, p=self._shares)
        speeds = np.arange(count) * len(SPEEDS) // count
        spectra = np.zeros((count, length // 2 + 1), np.complex64)
        for number, speed in enumerate(SPEEDS):
            read = np.stack([self._read(who, length * speed // 10) for who in speakers[speeds == number]])
            spectrum = torch.fft.rfft(torch.from_numpy(read)).numpy()[:, : spectra.shape[1]]
            spectra[speeds == number, : spectrum.shape[1]] = spectrum
        if length not in self._room_spectra:
            self._room_spectra[length] = np.stack([scipy.fft.rfft(room, length) for room in self._rooms])
        for row in self._some(count, _ROOM):  # the echo wraps round, as if of earlier words
            spectra[row] *= self._room_spectra[length][rng.integers(len(self._rooms))]
        signal = torch.fft.irfft(torch.from_numpy(spectra), length).numpy()
        for row in self._some(count, _NOISE):
            noise = augment.excerpt(rng, self._noises[rng.integers(len(self._noises))], length)
            signal[row] += noise * np.float32(augment.rms(signal[row]) * 10 ** -rng.uniform(0.2, 1.4))
        for row in self._some(count, _GSM):
            signal[row] = augment.gsm(signal[row] * (10 ** -rng.uniform(1, 1.8) / augment.rms(signal[row])))
        return self._recorded(self._levels(signal, hops - 2)), speakers * len(SPEEDS) + speeds

    def _some(self, count: int, share: float) -> Ints:
        return np.flatnonzero(self.rng.random(count) < share)

    def _read(self, speaker: int, length: int) -> Floats:
        spans, parts = self._spans[speaker], []
        begin, end = spans[self.rng.integers(len(spans))]
        begin = self.rng.integers(begin, end - length if end - begin > 2 * length else end)
        while length:
            parts.append(self._pcm[begin : min(end, begin + length)])
            length -= len(parts[-1])
            begin, end = spans[self.rng.integers(len(spans))]
        return np.concatenate(parts, dtype=np.float32)

    def _levels(self, signal: Floats, frames: int) -> Floats:
        starts = (np.arange(len(signal))[:, None] * signal.shape[1] + np.arange(frames) * HOP).ravel()
        cut = Frames(signal.ravel(), starts, np.full(len(starts), SPEECH, np.float32), starts, starts)
        return self._filterbank(cut)[:, 1:].reshape(len(signal), frames, BANDS)

    def _recorded(self, levels: Floats) -> Floats:
        """By some microphone, perhaps with a phone's noise suppression, or over a line."""
        rng, count = self.rng, len(levels)
        levels = levels + rng.choice(self._microphones, count)[:, None]
        for row in self._some(count, _SUPPRESSED):
            above = levels[row] - np.sort(levels[row], 0)[levels.shape[1] // 6] - rng.uniform(3, 14)
            levels[row] += (above * rng.uniform(0.5, 2)).clip(-rng.uniform(6, 20), 0)
        by_line = self._some(count, _LINE)
        levels[by_line] = self._line(levels[by_line])
        for row in self._some(count, _MASKED):  # a few bands drown in steady noise
            hidden = levels[row, :, (low := rng.integers(BANDS)) : low + rng.integers(2, 12)]
            hidden[:] = hidden.mean(0)
        for row in self._some(count, _GAIN_STEP):  # as after a much louder or fainter talker
            levels[row, : rng.integers(levels.shape[1] // 2)] += rng.normal(0, 15)
        return levels

    def _line(self, levels: Floats) -> Floats:
        """Part of a quantiser's noise follows the signal, and part is steady."""
        rng, count = self.rng, len(levels)
        power = np.exp(_NEPERS * (levels + rng.choice(self._lines, count)[:, None]))
        total = power @ _WIDTHS_HZ
        following, steady = 10 ** -rng.uniform((3.4, 3), (7, 8), (count, 1, 2)).transpose(2, 0, 1)
        noise = (total * following + total.mean(1, keepdims=True) * steady).astype(np.float32)
        return _db(power + noise[..., None] * rng.choice(self._quantiser, total.shape))

    def _background(self, audio: Archive, length: int) -> Floats:
        """Recorded noise, steady noise or babble, of unit RMS."""
        rng, kind = self.rng, self.rng.random()
        if kind < 0.65:
            sound = augment.recorded_noise(rng, audio, length)
        elif kind < 0.88:
            sound = augment.coloured_noise(rng, length)
        else:
            talkers = rng.integers(len(self._pcm) - length, size=rng.integers(3, 8))
            sound = np.sum([self._pcm[begin : begin + length] for begin in talkers], 0, np.float32)
        return sound / np.float32(augment.rms(sound))

    @staticmethod
    def _response(impulse: Floats) -> Floats:
        power = np.abs(np.fft.rfft(impulse, 16 * WINDOW)[::16]) ** 2
        return _MEL @ power

    def _microphone(self, loudspeakers: Sequence[Floats]) -> Floats:
        """The power gain of each band. A real loudspeaker's resonances stand in for a cheap housing's."""
        rng = self.rng
        power = augment.colouring(rng, _CENTRES_HZ, rng.uniform(0.5, 6)) ** 2
        if rng.random() < 0.3:
            power = power * loudspeakers[int(rng.integers(len(loudspeakers)))] ** rng.uniform(-0.4, 0.7)
        return power * (_MEL @ _echoes(rng) + 0.02 if rng.random() < 0.7 else 1)


def _echoes(rng: Generator) -> Floats:
    """The power gain of a desk and walls near the microphone, which ripple the spectrum as formants do."""
    count = rng.integers(1, 8)
    strengths = rng.normal(0, rng.uniform(0.15, 0.6) / count**0.5, count)
    delays_s = np.exp(rng.uniform(np.log(2e-4), np.log(0.012), count))
    return np.abs(1 + strengths @ np.exp(-2j * np.pi * np.outer(delays_s, _BINS_HZ))) ** 2


def _db(power: ArrayLike) -> Floats:
    return np.log(np.asarray(power, np.float32) + np.float32(1e-20)) / _NEPERS
