"""Talkwire's profiles and Resemblyzer, behind one interface for the speaker benchmarks."""

import functools
import hashlib
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import Model, Voices
from talkwire_nodes.speaker.profiles import Profile, model_class
from talkwire_nodes.speaker.runs import Run, judge_runs, speech_runs

Answer = tuple[str | None, float]
"""The best match, and the confidence in it."""
CACHE = Path(tempfile.gettempdir()) / "talkwire-bench-embeddings"


def cached(name: str, embed: Callable[[Floats], Floats], samples: Floats) -> Floats:
    """Neural encoders take most of the time, so their results are kept on disk, by the hash of the audio."""
    file = CACHE / name / f"{hashlib.sha1(samples.tobytes()).hexdigest()}.npy"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(part := file.with_suffix(".part.npy"), embed(samples))
        part.replace(file)
    return np.load(file)


class Talkwire:
    """`hear` and then `answer` are `identify`, split so that the features of a window serve every store."""

    def __init__(self, profile: Profile, **options: str) -> None:
        self.kind, self.options = model_class(profile), options

    def enrol(self, voices: Voices, kept: Model | None = None) -> Model:
        return self.kind.train(voices, lambda done, total: None, kept, **self.options)

    def hear(self, samples: Floats) -> list[Run]:
        return list(speech_runs(self.kind, [samples]))

    def answer(self, model: Model, runs: Sequence[Run]) -> Answer:
        found = judge_runs(model, runs)
        return found.best, found.confidence


class Resemblyzer:
    """With its own trimming. Windows under 1.6 s are not padded, which suits it better."""

    def __init__(self, cache: bool = True) -> None:
        with warnings.catch_warnings(action="ignore"):
            import resemblyzer
            import torch

        torch.set_num_threads(1)
        self.library, self.torch = resemblyzer, torch
        self.encoder = resemblyzer.VoiceEncoder("cpu", verbose=False)
        self.hear = functools.partial(cached, "resemblyzer", self.embed) if cache else self.embed

    def embed(self, samples: Floats) -> Floats:
        trimmed = self.library.preprocess_wav(samples)
        if len(trimmed) >= 1.6 * RATE:
            return self.encoder.embed_utterance(trimmed)
        if len(trimmed) < RATE // 10:
            trimmed = self.library.normalize_volume(samples, -30, increase_only=True)
        with self.torch.no_grad():
            return self.encoder(self.torch.from_numpy(self.library.wav_to_mel_spectrogram(trimmed))[None])[
                0
            ].numpy()

    def enrol(self, voices: Voices, kept: object = None) -> tuple[list[str], Floats]:
        prints = np.stack([np.mean([self.hear(clip) for clip in clips], 0) for clips in voices.values()])
        return list(voices), prints / np.linalg.norm(prints, axis=1, keepdims=True)

    def answer(self, model: Any, embedding: Floats) -> Answer:
        names, prints = model
        cosines = prints @ embedding
        return names[cosines.argmax()], float(cosines.max())
