"""The background speakers as the committee's encoder hears them: on other days, and in trials."""

import hashlib
import itertools
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from talkwire.frames import Floats, Ints
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.speaker.encoder import WINDOW, Encoder, windows
from talkwire_nodes.speaker.model import RATE
from talkwire_nodes.vad.neural import NeuralVad
from train import augment
from train.standard import HELD_OUT, HOUSES, in_house

CONDITIONS = ("same recording", "other microphone", "degraded")
SPEEDS = (1.0, 0.9, 1.1)
"""A voice at another speed counts as another speaker."""
TRIALS_S = (0.6, 1.0, 1.0, 3.0)
_ENROLLED_SHARE = 0.6


class Trial(NamedTuple):
    speaker: int
    condition: int
    seconds: float
    samples: Floats


class Examples(NamedTuple):
    embeddings: Floats
    speakers: Ints
    voices: Ints
    """One for each speaker and speed."""
    conditions: Ints


class Listener:
    """An encoder with a memory, which a file keeps from one run to the next."""

    def __init__(self, encoder: Encoder, file: Path | None) -> None:
        self._encoder, self._file = encoder, file
        self._known = pickle.loads(file.read_bytes()) if file and file.exists() else {}

    def __call__(self, heard: Floats) -> Floats:
        key = self._encoder.checksum, hashlib.sha256(heard.tobytes()).digest()
        if key not in self._known:
            self._known[key] = self._encoder(heard).astype(np.float16)
        return self._known[key].astype(np.float32)

    def save(self) -> None:
        if self._file:
            self._file.write_bytes(pickle.dumps(self._known))


def recorded(rng: Generator, samples: Floats, condition: int) -> Floats:
    if condition == 1:
        if rng.random() < 0.3:
            samples = augment.room(rng, samples, rng.uniform(0.15, 0.4), rng.uniform(3, 15))
        samples = augment.microphone(rng, augment.add_noise(rng, samples, rng.uniform(25, 50)), 4)
    elif condition == 2:
        samples = augment.degrade(rng, samples, telephone_share=0.25)
    return samples.astype(np.float32)


def speech_of(samples: Floats) -> Floats:
    marked = NeuralVad()(samples)
    return marked[marked[:, 1] == SPEECH, 0]


def examples(listen: Listener) -> Examples:
    embeddings, labels = [], []
    for speaker, clips in enumerate(augment.background().values()):
        rng = np.random.default_rng((0, speaker))
        for number, speed in enumerate(SPEEDS):
            voice, heard = augment.speed(np.concatenate(clips), speed), []
            for condition in (0, 1, 2, 2):
                # Each third has a channel of its own.
                parts = np.array_split(voice, 3 if condition else 1)
                for speech in (speech_of(recorded(rng, part, condition)) for part in parts):
                    for _ in range(round(len(speech) / (1.6 * RATE))):
                        length = int(rng.choice((0.6 * RATE, RATE, WINDOW)))
                        heard.append(windows(augment.excerpt(rng, speech, length)))
                        labels.append((speaker, speaker * len(SPEEDS) + number, condition))
            embeddings.append(listen(np.concatenate(heard)))
    return Examples(np.concatenate(embeddings), *np.array(labels).T)


def households() -> Iterator[tuple[list[Floats], list[Trial]]]:
    """Enrolment audio and trials of the speakers who are held out, for adults and children in each house."""
    held_out = list(augment.background().items())[HELD_OUT]
    for number, children in itertools.product(range(HOUSES), (False, True)):
        rng, enrolments, trials = np.random.default_rng((1, number, children)), [], []
        voices = (np.concatenate(clips) for name, clips in held_out if name.startswith("child") == children)
        for speaker, voice in enumerate(voices):
            enrolled, rest = np.split(in_house(number, voice), [int(_ENROLLED_SHARE * len(voice))])
            enrolments.append(enrolled)
            for condition in (0, 1, 1, 2):
                heard = recorded(rng, rest, condition)
                for seconds in (seconds for seconds in TRIALS_S if seconds * RATE <= len(heard)):
                    samples = augment.excerpt(rng, heard, int(seconds * RATE))
                    trials.append(Trial(speaker, condition, seconds, samples))
        yield enrolments, trials
