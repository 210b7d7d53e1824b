"""Talkwire's profiles and CAM++, behind one interface for the speaker benchmarks."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from bench.speaker import campplus
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.committee.encoder import SpeakerEncoder
from talkwire_nodes.speaker.model import Model, Voices, quiet, unit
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
        return self.kind.train(voices, quiet, kept, **self.options)

    def hear(self, samples: Floats) -> list[Run]:
        return list(speech_runs(self.kind, [samples]))

    def answer(self, model: Model, runs: Sequence[Run]) -> Answer:
        found = judge_runs(model, runs)
        return found.best, found.confidence


class Cosine:
    """CAM++ alone, by the cosine to the mean of the enrolment files. It has no threshold of its own."""

    def __init__(self) -> None:
        self.embed = campplus.CamPlusPlus()

    def hear(self, samples: Floats) -> Floats:
        return cached("campplus", self.embed, samples)

    def embed_in_windows(self, samples: Floats) -> Floats:
        """Not cached, for timing. Windows of 3 s are faster than one long pass."""
        windows = np.array_split(samples, max(1, round(len(samples) / (3 * RATE))))
        return unit(np.mean(list(map(self.embed, windows)), 0))

    def enrol(self, voices: Voices, kept: object = None) -> tuple[list[str], Floats]:
        means = [np.mean([self.hear(clip) for clip in clips], 0) for clips in voices.values()]
        return list(voices), unit(np.stack(means))

    def answer(self, model: Any, embedding: Floats) -> Answer:
        names, prints = model
        cosines = prints @ embedding
        return names[cosines.argmax()], float(cosines.max())


@contextmanager
def systems() -> Iterator[dict[str, Any]]:
    """Both open-set profiles and their peer, with the committee's embeddings `cached` too."""
    embed = SpeakerEncoder.__call__

    def remembered(encoder: SpeakerEncoder, samples: Floats) -> Floats:
        return cached("committee", lambda audio: embed(encoder, audio), samples)

    with mock.patch.object(SpeakerEncoder, "__call__", remembered):
        committee = Talkwire("committee", encoder=str(campplus.exported()))
        yield {"standard": Talkwire("standard"), "committee": committee, "CAM++": Cosine()}
