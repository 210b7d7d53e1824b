"""Whether one clip is usable, and how it sounds, from one pass that holds little of it at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.profiles import PROFILES, Profile
from talkwire_nodes.speaker.store.likeness import marked_blocks, marked_terms
from talkwire_nodes.speaker.store.voice_checks import holds_two_voices

_LOUDEST = 2.0**20
_SILENT_PEAK = 1e-4  # -80 dBFS
_CLIPPED_SHARE = 0.12  # of samples near the peak: about 0.015 in clean speech, and seldom over 0.07
_LEAST_SPOKEN = 0.1  # of a clip's energy: about 0.01 in music, and over 0.3 for speech in equally loud noise
_MOST_LEVELS = 1 << 20  # samples of a clip whose levels are measured
_TWO_VOICES = (
    "it holds more than one voice; pick one with --voice, or with --start and --seconds, "
    "or add --force if it is one person"
)


class Inspection(NamedTuple):
    speech_s: float
    terms: Floats
    """As from `speech_terms`. There are none if the checks were skipped."""


class Unusable(Exception):
    """The message is the reason."""


class _Speech:
    """Counts a clip's speech, and keeps an even sample of it, while its marked blocks are read."""

    def __init__(self, profile: Profile, samples: Floats) -> None:
        self._profile, self._samples, self._stride = profile, samples, 1 + len(samples) // _MOST_LEVELS
        self.length, self._kept = 0, list[Floats]()

    def __iter__(self) -> Iterator[Floats]:
        done = 0
        for marked in marked_blocks(self._profile, [self._samples]):
            speech = self._samples[done : done + len(marked)][marked[:, 1] == SPEECH]
            done, self.length = done + len(marked), self.length + len(speech)
            self._kept.append(speech[:: self._stride].copy())
            yield marked

    def read(self) -> "_Speech":
        for _ in self:
            pass
        return self

    def share(self) -> float:
        """Of the clip's energy."""
        whole = len(self._samples) * self._samples[:: self._stride].var()
        return float(self.length * np.concatenate(self._kept).var() / (whole + 1e-30))

    def crowding(self) -> float:
        """The share of samples near the peak. Unlike a count at full scale, it survives a change of gain."""
        level = np.abs(np.concatenate(self._kept))
        top = len(level) * 998 // 1000
        return float(np.mean(level >= 0.7 * np.partition(level, top)[top]))


def inspect(profile: Profile, samples: Floats, force: bool = False) -> Inspection:
    """Of a clip at `RATE`. Raises Unusable."""
    peak = np.maximum(samples.max(initial=0), -samples.min(initial=0))
    if not peak <= _LOUDEST:
        raise Unusable("it holds samples that are NaN or far out of range")
    if peak < _SILENT_PEAK:
        raise Unusable("it is silent; check that the microphone is not muted")
    if force:
        spoken = speech = _Speech(profile, samples).read()
        terms = marked_terms([])
    else:
        terms = marked_terms(spoken := _Speech("standard", samples))
        # An energy detector takes any loud sound for speech, so it only says how much the profile will hear.
        speech = spoken if PROFILES[profile].detector == "neural" else _Speech(profile, samples).read()
    if not (speech.length and spoken.length):
        raise Unusable("it holds no speech")
    if not force:
        if spoken.share() < _LEAST_SPOKEN:
            raise Unusable("it is mostly music or noise; cut out the speech, or add --force")
        if speech.crowding() > _CLIPPED_SHARE:
            raise Unusable("it is clipped; record it again with less gain, or add --force")
        if holds_two_voices(terms):
            raise Unusable(_TWO_VOICES)
    return Inspection(speech.length / RATE, terms)
