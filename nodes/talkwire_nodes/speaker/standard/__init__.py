"""The default profile: GVQ codes over a network's voiceprints, with session embeddings as a second member.

docs/accuracy.md describes the method. tools/train/speaker makes the parameters.
"""

import functools
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.dense import product, tiled
from talkwire_nodes.speaker.model import (
    Judgement,
    Model,
    Progress,
    Voices,
    for_store,
    open_set_confidence,
    threshold_for,
    unit,
)
from talkwire_nodes.speaker.standard import calibration
from talkwire_nodes.speaker.standard.enrolment import hear
from talkwire_nodes.speaker.standard.features import (
    COLUMNS,
    HOP,
    SESSION,
    TERMS,
    VOICEPRINT,
    Features,
    network_of,
)
from talkwire_nodes.speaker.standard.network import Network
from talkwire_nodes.speaker.standard.voices import GROUPS, Voice, learn, train_codes

PARAMETERS = files("talkwire_nodes.speaker.standard") / "parameters.npz"
_ARRAYS = {
    "sessions": (np.float32, (SESSION,)),
    "means": (np.float32, (VOICEPRINT,)),
    "first_codes": (np.float32, (VOICEPRINT,)),
    "groups": (np.int8, (GROUPS, VOICEPRINT)),
    "rarity": (np.float32, ()),
    "narrowness": (np.float32, ()),
    "codes": (np.float32, (VOICEPRINT,)),
}
"""The type and shape of a speaker's part of each: the fields of `Voice` in order, then the code after GVQ."""
_LARGEST = 6e4  # far beyond what training gives, and too small for any sum to overflow
_LEAST_FRAMES, _ENOUGH_FRAMES = 8, 24  # of speech; the confidence rises from 0 to its full value between them


class StandardModel(Model):
    """Scores are log odds of each speaker against a stranger."""

    profile = "standard"
    version = 10
    hop = HOP
    width = COLUMNS - TERMS.start
    voiceprint = slice(0, VOICEPRINT)

    def __init__(self, names: Sequence[str], arrays: Mapping[str, NDArray[Any]]) -> None:
        self.names, self._arrays = tuple(names), dict(arrays)
        self._codes, self._sessions = (
            tiled(np.pad(arrays[name].T, ((1, 0), (0, 0)))) for name in ("codes", "sessions")
        )
        self._rarities, self._narrowness = arrays["rarity"].copy(), arrays["narrowness"].copy()
        self._term_weights = for_store(len(names), self.parameters()["calibration"])
        self.threshold = threshold_for(len(names), self.parameters()["thresholds"])

    @staticmethod
    @functools.cache
    def parameters() -> Mapping[str, NDArray[Any]]:
        with PARAMETERS.open("rb") as file, np.load(file) as stored:
            return dict(stored)

    @classmethod
    @functools.cache
    def _network(cls) -> Network:
        return network_of(cls.parameters())

    @classmethod
    def features(cls) -> Features:
        return Features(cls._network())

    @classmethod
    def train(cls, voices: Voices, progress: Progress, kept: Self | None = None, **options: str) -> Self:
        """Only new speakers' audio is read. GVQ is run again, as anyone's rivals may have changed."""
        known, cohort = kept._voices() if kept else {}, unit(cls.parameters()["cohort"].astype(np.float32))
        arrays = {name: np.empty((len(voices), *shape), kind) for name, (kind, shape) in _ARRAYS.items()}
        for number, name in enumerate(voices):
            if (voice := known.get(name)) is None:
                if not len((speech := hear(voices[name])).terms):
                    raise TalkwireError(f"{name}: the enrolment audio holds no speech")
                voice = learn(speech, cohort)
            for values, own in zip(arrays.values(), voice, strict=False):
                values[number] = own
            progress(number + 1, len(voices))
        return cls(list(voices), arrays | {"codes": train_codes(arrays["first_codes"], arrays["groups"])})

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
        if frames.ndim != 2 or frames.shape[1] != COLUMNS:
            raise ValueError(f"expected feature rows of shape (n, {COLUMNS}), found {frames.shape}")
        return np.array(frames[:, TERMS.start :], np.float32)

    def judge(self, sums: Floats, frames: Ints) -> Judgement:
        scores = self.log_odds(sums, frames, self._term_weights)
        share = ((frames - _LEAST_FRAMES) / (_ENOUGH_FRAMES - _LEAST_FRAMES)).clip(0, 1).astype(np.float32)
        return Judgement(scores, open_set_confidence(scores) * share)

    def log_odds(self, sums: Floats, frames: Ints, weights: Floats) -> Floats:
        """The scores under these weights [experts, terms] of the calibration."""
        sums = np.require(sums, np.float32, ["C", "W"])
        if sums.shape != (len(frames), self.width):
            raise ValueError(f"expected sums of shape {len(frames), self.width}, found {sums.shape}")
        voices = product(sums, self._codes, -np.inf)
        sessions = product(sums[:, VOICEPRINT:].copy(), self._sessions, -np.inf)
        return calibration.log_odds(sums, frames, voices, sessions, self._rarities, self._narrowness, weights)

    def _voices(self) -> dict[str, Voice]:
        return {
            name: Voice(*voice) for name, *voice, _ in zip(self.names, *self._arrays.values(), strict=True)
        }
