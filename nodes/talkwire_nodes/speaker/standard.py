"""The default profile: adapted codebooks and a small network, which can say that a voice is unknown.

docs/accuracy.md describes the method. tools/train/standard.py makes the parameters.
"""

import functools
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker.model import (
    Judgement,
    Model,
    Progress,
    Voices,
    for_store,
    leads,
    open_set_confidence,
    threshold_for,
)
from talkwire_nodes.speaker.standard_features import HOP, STRIDE, Shapes
from talkwire_nodes.speaker.standard_frames import (
    CELLS,
    DIMENSIONS,
    HIDDEN,
    UNITS,
    Describer,
    Layer,
    add_by_cell,
    cells_of,
    chosen,
    tiled,
)
from talkwire_nodes.speaker.standard_rehearsal import rehearse
from talkwire_nodes.speaker.standard_voices import GROUPS, Voice, contend, learn, rarity

PARAMETERS = files("talkwire_nodes.speaker") / "standard.npz"
PROBES = 16
"""Columns of evidence after the speakers' own: how far the speech lies along the main axes of voices."""
_ARRAYS = {
    "codebooks": (np.float32, (CELLS, 1 + DIMENSIONS)),
    "codes": (np.float32, (UNITS,)),
    "groups": (np.int8, (GROUPS, UNITS)),
    "contended": (np.float32, (UNITS,)),
}
"""The type and shape of a speaker's part of each: the fields of `Voice`, then the code after GVQ."""
_LARGEST = 1e6  # far beyond what training gives, and too small for any sum to overflow
_NO_SAY, _FULL_SAY = 8, 24  # frames of speech
_HANDICAP = 1.5  # a voice far from the background scores high, and so do the strangers like it
_SLICE = 192  # frames, whose descriptions stay in the cache


class StandardModel(Model):
    """Scores are log odds of each speaker against a stranger."""

    profile = "standard"
    version = 6
    hop = HOP

    def __init__(self, names: Sequence[str], arrays: Mapping[str, NDArray[Any]]) -> None:
        background, self._arrays = self.background(), dict(arrays)
        self.names, self.width = tuple(names), len(names) + PROBES
        self.traits = slice(len(names), self.width)
        self.threshold = threshold_for(len(names), background["thresholds"])
        self._describe, self._calibration = (
            self._describer(),
            for_store(len(names), background["calibration"]),
        )
        weights = np.hstack((background["whitener"] @ arrays["contended"].T, background["probes"]))
        self._by_units = Layer(STRIDE * np.vstack((-background["centre"] @ weights, weights)), np.r_[HIDDEN])
        self._handicaps = _HANDICAP * rarity(arrays["groups"])
        self._by_cell = tiled(STRIDE * arrays["codebooks"].transpose(1, 2, 0))

    @staticmethod
    @functools.cache
    def background() -> Mapping[str, Floats]:
        """What is known of voices in general."""
        with PARAMETERS.open("rb") as file, np.load(file) as stored:
            return unpacked(stored)

    @classmethod
    @functools.cache
    def _describer(cls) -> Describer:
        return Describer(cls.background())

    @classmethod
    def features(cls) -> Shapes:
        return Shapes()

    @classmethod
    def train(cls, voices: Voices, progress: Progress, kept: Self | None = None, **options: str) -> Self:
        """Only new speakers' audio is read. GVQ is run again, as anyone's rivals may have changed."""
        describe, known = cls._describer(), kept._voices() if kept else {}
        codebooks, codes, groups, _ = (
            np.empty((len(voices), *shape), kind) for kind, shape in _ARRAYS.values()
        )
        for number, name in enumerate(voices):
            if (voice := known.get(name)) is None:
                if not (runs := rehearse(voices[name])):
                    raise TalkwireError(f"{name}: the enrolment audio holds no speech")
                voice = learn(runs, describe, cls.background())
            codebooks[number], codes[number], groups[number] = voice
            progress(number + 1, len(voices))
        return cls(
            list(voices), dict(zip(_ARRAYS, (codebooks, codes, groups, contend(codes, groups)), strict=True))
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: values.copy() for name, values in self._arrays.items()}

    @classmethod
    def load(cls, names: Sequence[str], arrays: Mapping[str, NDArray[Any]], **options: str) -> Self:
        for name, (kind, part) in _ARRAYS.items():
            values, shape = arrays.get(name), (len(names), *part)
            if (
                values is None
                or values.dtype != kind
                or values.shape != shape
                or not (np.abs(values) < _LARGEST).all()
            ):
                raise ValueError(f"expected finite {np.dtype(kind)} {name} of shape {shape}")
        return cls(names, {name: arrays[name] for name in _ARRAYS})

    def evidence(self, frames: Floats) -> Floats:
        """Zero but for the chosen frames, each of which stands for its neighbour too."""
        result = np.zeros((len(frames), self.width), np.float32)
        for begin in range(0, len(frames), _SLICE):
            descriptions = self._describe(rows := frames[begin : begin + _SLICE])
            part = np.empty((len(descriptions), self._by_units.end), np.float32)
            self._by_units(descriptions, part)
            add_by_cell(descriptions, cells_of(descriptions), self._by_cell, part)
            result[begin + chosen(rows)] = part[:, : self.width]
        return result

    def summarise(self, frames: Floats) -> Floats:
        """The codes are linear in the units, so they need meet only the mean."""
        descriptions = self._describe(frames)
        parts = np.zeros((1 + len(descriptions), self._by_units.end), np.float32)
        if len(descriptions):
            self._by_units(descriptions.mean(0, keepdims=True), parts)
            parts[0] *= len(descriptions)
            add_by_cell(descriptions, cells_of(descriptions), self._by_cell, parts[1:])
        return parts.sum(0)[: self.width]

    def judge(self, sums: Floats, frames: Ints) -> Judgement:
        counts = np.maximum(frames, 1).astype(np.float32)[:, None]
        (slope, offset), (short_slope, short_offset) = self._calibration
        short = shortness(counts)
        scores = self.likeness(sums, counts) * (slope + short_slope * short) + (offset + short_offset * short)
        say = np.clip((counts[:, 0] - _NO_SAY) / (_FULL_SAY - _NO_SAY), 0, 1)
        return Judgement(scores, open_set_confidence(scores) * say.astype(np.float32))

    def likeness(self, sums: Floats, counts: Floats) -> Floats:
        """Each speaker's lead in mean evidence, less what unusual speech and a rare voice gain anyway."""
        unusual = np.square(np.ascontiguousarray(sums[:, -PROBES:])).sum(1, keepdims=True)
        return leads(sums[:, :-PROBES] / np.sqrt(unusual + PROBES * np.square(counts))) - self._handicaps

    def _voices(self) -> dict[str, Voice]:
        parts = (self._arrays[name] for name in ("codebooks", "codes", "groups"))
        return {name: Voice(*voice) for name, *voice in zip(self.names, *parts, strict=True)}


def unpacked(stored: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
    """Parameters as floats. The largest are stored in 8 bits, with a step for each row."""
    return {
        name: np.multiply(values, stored.get(f"{name}_steps", 1), dtype=np.float32)
        for name, values in stored.items()
    }


def shortness(counts: Floats) -> Floats:
    """From 1 for no frames, through a half at 0.5 s, towards 0."""
    return np.float32(32) / (np.float32(32) + counts)
