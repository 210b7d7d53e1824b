"""Enrolments and trials from the speakers who are held back for calibration."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.signal
from numpy.random import Generator

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.store.enrol import MIN_SPEECH_S
from talkwire_nodes.vad.neural import NeuralVad
from train import augment
from train.corpus import Archive
from train.speaker import speakers

Channel = Literal["own", "shared", "telephone"]
CHANNELS: tuple[Channel, ...] = "own", "shared", "telephone"
"""How people were enrolled: each by their own microphone, all by one in one room, or all at 8 kHz."""
_LENGTHS_S = 3, 1, 0.6, 1, 2, 1, 0.4
_ENROLLED_S, _SAME_DAY_S, _OTHER_DAYS_S = 25, 9, 27


class Person(NamedTuple):
    """Speech without its pauses."""

    corpus: str
    enrolment: Floats
    same_day: Floats
    other_days: Floats


class Trial(NamedTuple):
    speaker: int
    condition: str
    seconds: float
    samples: Floats


def people(audio: Archive) -> list[Person]:
    vad, found = NeuralVad(), []
    for (corpus, _), (first, *others) in speakers.held_back(audio, "calibration").items():
        if corpus == "arabic_commands":  # ten takes of each word
            first = first[::5]
        speech = speakers.speech_of(vad, audio, speakers.first(first, 3 * _ENROLLED_S))
        enrolment, rest = np.split(speech, [min(len(speech) * 2 // 3, _ENROLLED_S * RATE)])
        share_s = _OTHER_DAYS_S / max(1, min(len(others), 3))
        days = [
            speakers.speech_of(vad, audio, speakers.first(day, 2 * share_s))[: int(share_s * RATE)]
            for day in others[:3]
        ]
        found.append(Person(corpus, enrolment, rest[: _SAME_DAY_S * RATE], np.concatenate([rest[:0], *days])))
    return [person for person in found if len(person.enrolment) >= MIN_SPEECH_S * RATE]


def household(audio: Archive, everyone: list[Person], channel: Channel) -> tuple[list[Floats], list[Trial]]:
    """Each person's enrolment audio, and windows of their other speech."""
    rng, enrolments, trials = np.random.default_rng(CHANNELS.index(channel)), [], []
    for speaker, person in enumerate(everyone):
        enrolment, same_day, other_days = person[1:]
        if channel == "own":
            later = other_days if len(other_days) else same_day
            heard = {"same day": same_day, "other day": other_days} | dict(_elsewhere(rng, audio, later))
        elif channel == "shared":
            enrolment, same_day, other_days = _in_one_room(rng, person)
            heard = {"same day": same_day, "other day": other_days}
        else:
            enrolment, wide = (
                _by_telephone(rng, enrolment),
                np.r_[same_day[: 4 * RATE], other_days[: 18 * RATE]],
            )
            heard = {"telephone": _by_telephone(rng, wide), "wide band": wide}
        enrolments.append(enrolment.astype(np.float32))
        for condition, samples in heard.items():
            trials += [Trial(speaker, condition, *window) for window in _windows(samples.astype(np.float32))]
    return enrolments, trials


def _windows(samples: Floats) -> Iterator[tuple[float, Floats]]:
    for seconds in _LENGTHS_S * 4:
        if len(samples) >= seconds * RATE:
            window, samples = np.split(samples, [int(seconds * RATE)])
            yield seconds, window


def _elsewhere(rng: Generator, audio: Archive, samples: Floats) -> Iterator[tuple[str, Floats]]:
    samples = np.roll(samples, rng.integers(len(samples)))[: _SAME_DAY_S * RATE]
    parts = np.array_split(samples, 2)
    noises = (augment.recorded_noise(rng, audio, len(part)) for part in parts)
    yield (
        "noise",
        samples + np.concatenate([noise / augment.rms(noise) for noise in noises]) * 10 ** (-12 / 20),
    )
    rooms = (augment.convolve(part, augment.any_room(rng, audio)) for part in parts)
    yield "other device", augment.microphone(rng, augment.add_noise(rng, np.concatenate(list(rooms)), 25), 5)
    yield "telephone", _by_telephone(rng, samples)


def _by_telephone(rng: Generator, samples: Floats) -> Floats:
    return augment.gsm(samples * 0.05) if rng.random() < 0.4 else augment.telephone(rng, samples)


def _in_one_room(rng: Generator, person: Person) -> Iterator[Floats]:
    """Everybody gets the same microphone and room tone, at a place of their own.

    Most of each recording's own colouring is taken out first, and with it some of what tells voices apart.
    """
    house = np.random.default_rng(0)
    hz = np.fft.rfftfreq(256, 1 / RATE)
    wanted = augment.colouring(house, hz, 3) / (1 + hz / 500)
    tone = augment.coloured_noise(house, 30 * RATE)
    for samples in person[1:]:
        if len(samples):
            own = (
                scipy.ndimage.gaussian_filter1d(np.log(scipy.signal.welch(samples, nperseg=256)[1] + 1e-9), 4)
                / 2
            )
            change = np.log(wanted) - own
            gain = np.exp(0.8 * (change - np.median(change)).clip(-2, 2))
            samples = augment.convolve(samples, scipy.signal.firwin2(129, hz, gain, fs=RATE))
            samples = augment.room(rng, samples, 0.35, rng.uniform(2, 10))
            samples = samples + augment.excerpt(rng, tone, len(samples)) * (0.04 * samples.std() / tone.std())
        yield samples
