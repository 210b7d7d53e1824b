"""What the detector's scenes are mixed from: model-labelled speech, real noise, and synthetic music."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import silero_vad
from librosa.effects import time_stretch
from numpy.random import Generator

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.vad.marker import Flags
from talkwire_nodes.vad.neural import HOP, WINDOW
from train import augment
from train.corpus import Archive
from train.vad import music
from train.vad.labels import asides, label

_CLIPS = {
    "commonvoice": 2200,
    "librispeech": 600,
    "speech_commands": 500,
    "arabic_commands": 150,
    "speechocean": 120,
    "speech_unlabelled": 400,
}
_NOISES, _PIECES, _LONGEST_S = 1300, 400, 9
_SILERO_FRAME = 512


class Material(NamedTuple):
    speech: list[tuple[Floats, Flags]]
    """Clips, and for each hop whether it is speech."""
    asides: list[Floats]
    """Breaths, clicks and handling, from between the words."""
    noises: list[Floats]
    music: list[Floats]


def gather(rng: Generator, audio: Archive, sound_font: Path) -> Material:
    """Silero checks the labels. A clip on which it disagrees is left out, as is a noise that holds words."""
    silero = silero_vad.load_silero_vad(sequence=True)

    def chances(samples: Floats) -> Floats:
        levelled = samples * np.float32(0.05 / augment.rms(samples))
        return silero.audio_forward(levelled).repeat(_SILERO_FRAME // HOP)[: len(samples) // HOP]

    material = Material([], [], [], music.pieces(rng, sound_font, _PIECES))
    for corpus, count in _CLIPS.items():
        for row in rng.choice(audio.of(corpus), count):
            clip = audio.samples(row)[: _LONGEST_S * RATE]
            if len(clip) < RATE // 2:
                continue
            heard = chances(clip) > 0.5
            near = scipy.ndimage.maximum_filter1d(heard, 13)
            speech = label(clip) & near
            if speech.sum() < max(10, 0.7 * heard.sum()):
                continue
            material.asides.extend(asides(clip, near))
            material.speech.append(_paced(rng, clip, speech) if rng.random() < 0.12 else (clip, speech))
    for _ in range(_NOISES):
        noise = augment.recorded_noise(rng, audio, 5 * RATE)
        if noise.std() > 1 and np.mean(chances(noise) > 0.5) < 0.15:
            material.noises.append(noise)
    return material


def _paced(rng: Generator, clip: Floats, speech: Flags) -> tuple[Floats, Flags]:
    """Talkers draw out and hurry more than readers."""
    pace = rng.choice([0.5, 0.6, 0.75, 1.35])
    paced = time_stretch(clip, rate=pace, n_fft=WINDOW)
    return paced, speech[np.minimum((np.arange(len(paced) // HOP) * pace).astype(int), len(speech) - 1)]
