"""The voices that one stream has had, each with its number and the evidence of its turns, pooled."""

from dataclasses import dataclass

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.similarity import Calibration, Points, points
from talkwire_nodes.speaker.tracker.running_sums import Totals

MOST_VOICES = 32
"""Beyond these, the voice with the least speech among the half that were heard longest ago is forgotten."""
_MOST_FRAMES = 3750  # a minute; earlier speech fades, so that a voice follows its speaker round the room


@dataclass(eq=False)
class Voice:
    number: int
    total: Floats
    """Of its turns, for comparing voices."""
    evidence: Floats
    """Of its turns since the enrolled speakers last changed, for naming it."""
    heard_at: int = 0
    """The sample position at which its last turn ended."""
    speaker: int = -1
    """Whose voice it is, by `evidence`; negative if nobody's."""
    confidence: float = 0.0


class Voices:
    def __init__(self, model: Model, calibration: Calibration) -> None:
        self.known: list[Voice] = []
        self._model, self._calibration = model, calibration
        self._points: Points | None = None
        self._numbered = 0

    def use(self, model: Model, calibration: Calibration) -> None:
        """The voices keep their numbers, and are named afresh from their later turns."""
        old, self._model, self._calibration, self._points = self._model, model, calibration, None
        if not model.voiceprint.stop:
            self.known.clear()
        for voice in self.known:
            total, voice.evidence = np.zeros((2, model.width + 1), np.float32)
            total[model.voiceprint], total[-1] = voice.total[old.voiceprint], voice.total[-1]
            if total[model.embedding].shape == voice.total[old.embedding].shape:
                total[model.embedding] = voice.total[old.embedding]
            voice.total, voice.speaker, voice.confidence = total, -1, 0.0

    def margins(self, total: Floats | Totals) -> list[float]:
        """Of this speech with each known voice. All 0 in a profile without voiceprints."""
        if not (self.known and self._model.voiceprint.stop):
            return [0.0] * len(self.known)
        if self._points is None:
            self._points = self._compared(np.array([voice.total for voice in self.known]))
        return self._compared(total[None]).margins(self._points)[0].tolist()

    def match(self, margins: list[float], frames: float, speaker: int) -> int | None:
        """The place in `known` of the voice whose speech this is, which was named `speaker`; or None."""
        settings = self._calibration
        if not self._model.voiceprint.stop:
            return next((i for i, voice in enumerate(self.known) if voice.speaker == speaker), None)
        if not self.known:
            return None
        favoured = [
            margin + settings.name_margin * _agreement(speaker, voice.speaker)
            for margin, voice in zip(margins, self.known, strict=True)
        ]
        best = max(favoured)
        is_new = best + settings.join_margin < 0 and (speaker >= 0 or frames >= settings.new_voice_frames)
        return None if is_new else favoured.index(best)

    def number(self, total: Totals, speaker: int) -> int:
        """For a turn that is going on. Nothing is learnt from it yet."""
        place = self.match(self.margins(total), total[-1], speaker)
        return self._numbered + 1 if place is None else self.known[place].number

    def add(self, place: int | None, total: Totals, position: int) -> Voice:
        """Pool a whole turn with the voice that it matched."""
        if place is None:
            if len(self.known) == MOST_VOICES:
                stale = sorted(self.known, key=lambda voice: voice.heard_at)[: MOST_VOICES // 2]
                self.known.remove(min(stale, key=lambda voice: voice.total[-1]))
            self._numbered += 1
            self.known.append(Voice(self._numbered, *np.zeros((2, len(total)), np.float32)))
        voice = self.known[-1 if place is None else place]
        for pool in (voice.total, voice.evidence):
            pool += total
            pool *= min(1, _MOST_FRAMES / pool[-1])
        voice.heard_at, self._points = position, None
        return voice if place is None else self._merged(voice)

    def _merged(self, voice: Voice) -> Voice:
        """With more speech two voices may prove to be one, which keeps the number of the one heard more."""
        pairs = zip(self.margins(voice.total), self.known, strict=True)
        others = [
            (margin, other)
            for margin, other in pairs
            if other is not voice and margin > 0 and _agreement(voice.speaker, other.speaker) >= 0
        ]
        if not others:
            return voice
        gone, kept = sorted((voice, max(others, key=lambda pair: pair[0])[1]), key=lambda one: one.total[-1])
        kept.total, kept.evidence = kept.total + gone.total, kept.evidence + gone.evidence
        kept.heard_at, self._points = voice.heard_at, None
        self.known.remove(gone)
        return kept

    def _compared(self, totals: Floats | Totals) -> Points:
        return points(self._model, totals, self._calibration)


def _agreement(speaker: int, other: int) -> int:
    """1 for the same name, 0 if either has none, and much less for two names."""
    return 0 if min(speaker, other) < 0 else 1 if speaker == other else -3
