"""Enrolment speech as it might be heard later: in rooms and noise, by other microphones, by telephone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from talkwire.frames import Floats
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.jit.stage import Stage

LINE_TOP_HZ = 3900
"""Up to here a line carries the noise of its quantiser."""
_PIECE = 1 << 15  # samples
_MOST_PIECES = 48  # as recorded, which bounds the time that a speaker takes
_COPIES = 48
_PLACES = (
    "noise",
    "room",
    "line",
    "noise",
    "",
    "room noise",
    "line",
    "noise",
    "room",
    "noise line",
    "",
    "line",
)
_HZ = np.fft.rfftfreq(_PIECE, 1 / RATE).clip(1).astype(np.float32)
_OCTAVES = np.log2(1 + _HZ / 100)
_TIME_S = np.arange(_PIECE, dtype=np.float32) / RATE


class Enrolment(NamedTuple):
    """Runs of speech feature rows, each of about 2 s and heard in one place, in the order of the words."""

    recorded: list[Floats]
    augmented: list[Floats]


def augment(clips: Sequence[Floats], features: Stage) -> Enrolment:
    """The places of the copies never vary, so the same audio always gives the same model."""
    marked = (front_end.mark("standard", clip) for clip in clips)
    speech = np.concatenate([np.empty((0, 2), np.float32), *(clip[clip[:, 1] == SPEECH] for clip in marked)])
    if len(speech) < 2:
        return Enrolment([], [])
    pieces = [piece for half in np.array_split(speech, 2) for piece in _pieces(half)]
    enrolment = Enrolment(list(map(features, pieces)), [])
    for number in range(_COPIES):
        copy = pieces[number * len(pieces) // _COPIES].copy()
        copy[:, 0] = _elsewhere(np.random.default_rng(number), copy[:, 0], number)
        enrolment.augmented.append(features(copy))
    return enrolment


def _pieces(speech: Floats) -> list[Floats]:
    """Spread evenly over the speech. Less than one is repeated."""
    count = min(math.ceil(len(speech) / _PIECE), _MOST_PIECES // 2)
    begins = np.linspace(0, max(0, len(speech) - _PIECE), count).astype(int)
    return [np.resize(speech[begin : begin + _PIECE], (_PIECE, 2)) for begin in begins]


def _elsewhere(rng: Generator, samples: Floats, number: int) -> Floats:
    """By another microphone, in the place of this number. Filters wrap round, so no echo is lost."""
    place = _PLACES[number % len(_PLACES)]
    spectrum = np.fft.rfft(samples / (np.abs(samples).max() + np.float32(1e-20)))
    if "room" in place:
        response = rng.standard_normal(_PIECE, np.float32) * np.exp(_TIME_S * (-6.9 / rng.uniform(0.2, 0.8)))
        response[0] = np.linalg.norm(response) * 10 ** (rng.uniform(-8, 8) / 20)
        spectrum *= np.fft.rfft(response)
    if "noise" in place:
        swell = np.interp(_TIME_S, np.linspace(0, _TIME_S[-1], 12), np.exp(rng.normal(0, rng.random(), 12)))
        hiss = np.fft.rfft(rng.standard_normal(_PIECE, np.float32) * swell.astype(np.float32))
        hiss *= _colouring(rng, 8) * np.exp2(_OCTAVES * -rng.uniform(0, 1.2))
        spectrum += hiss * (
            np.linalg.norm(spectrum) / np.linalg.norm(hiss) * 10 ** (-rng.uniform(5, 22) / 20)
        )
    spectrum *= _colouring(rng, 3)
    if "line" in place:
        spectrum *= line_gain(rng, _HZ)
        steps = np.fft.rfft(rng.standard_normal(_PIECE, np.float32)) * (_HZ < LINE_TOP_HZ)
        spectrum += steps * (np.linalg.norm(spectrum) / np.linalg.norm(steps) * 10 ** -rng.uniform(1.7, 2.5))
    return np.fft.irfft(spectrum).astype(np.float32)


def line_gain(rng: Generator, hz: Floats) -> Floats:
    """Of audio at 8 kHz: mostly a telephone line's steep 300 to 3400 Hz, sometimes wider and gentler."""
    steep = rng.random() < 0.6
    low_hz, high_hz = rng.uniform((260, 3300), (340, 3500)) if steep else rng.uniform((60, 3400), (300, 3900))
    low = np.minimum((low_hz / hz) ** (rng.uniform(6, 14) if steep else 3), rng.uniform(100, 1000))
    return (1 / np.hypot(1, low) / np.hypot(1, (hz / high_hz).clip(0.5, 1.3) ** 60)).astype(np.float32)


def _colouring(rng: Generator, depth_db: float) -> Floats:
    knots = np.linspace(0, _OCTAVES[-1], rng.integers(3, 12))
    return np.interp(_OCTAVES, knots, 10 ** (rng.normal(0, depth_db, len(knots)) / 20)).astype(np.float32)
