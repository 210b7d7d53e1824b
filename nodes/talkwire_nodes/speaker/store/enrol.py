"""Whether a name and its audio are fit to enrol, and if not, why."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.front_end import mark
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.profiles import Profile
from talkwire_nodes.speaker.runs import judge_runs, speech_runs
from talkwire_nodes.speaker.store.file import Clip, Tables

MIN_SPEECH_S = 3.0
ENOUGH_SPEECH_S = 15.0
MAX_AUDIO_S = 1200
MAX_NAME_CHARACTERS = 100
_LOUDEST = 2.0**20
_SILENT_PEAK = 1e-4  # -80 dBFS
_CLIPPED_SHARE = 0.12  # of samples near the peak: about 0.015 in clean speech, and seldom over 0.07
_MOST_RUNS = 15  # of a few seconds each
_ALIKE_SHARE, _ALIKE_CONFIDENCE = 0.75, 0.97
_MEND = "add the audio under that name, or add --force if they are two people"


def normal_name(name: str) -> str:
    """One spelling for accents, which macOS decomposes in folder names."""
    return unicodedata.normalize("NFC", name).strip()


def checked_name(name: str) -> str:
    name = normal_name(name)
    if not 1 <= len(name) <= MAX_NAME_CHARACTERS:
        raise TalkwireError(f"a speaker's name has 1 to {MAX_NAME_CHARACTERS} characters, not {len(name)}")
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        raise TalkwireError(f"the name {name!r} holds control characters or is not valid text")
    if name.casefold() == "unknown":
        raise TalkwireError("`unknown` is what strangers are called; choose another name")
    return name


def check_length(name: str, audio_s: float) -> None:
    if audio_s > MAX_AUDIO_S:
        raise TalkwireError(
            f"{name}: a speaker can have {MAX_AUDIO_S // 60} minutes of audio, and one is plenty"
        )


def inspect(profile: Profile, samples: Floats, force: bool = False) -> tuple[float, str | None]:
    """The seconds of speech in a clip at `RATE`, and the reason if it is unusable."""
    if samples.ndim != 1 or samples.dtype.kind != "f":
        return 0.0, f"expected mono floating-point samples, found {samples.dtype} of shape {samples.shape}"
    peak = np.abs(samples).max(initial=0)
    if not peak <= _LOUDEST:
        return 0.0, "it holds samples that are NaN or far out of range"
    if peak < _SILENT_PEAK:
        return 0.0, "it is silent; check that the microphone is not muted"
    speech = samples[mark(profile, samples)[:, 1] == SPEECH]
    if not len(speech):
        return 0.0, "it holds no speech"
    if not force and crowding(speech) > _CLIPPED_SHARE:
        return 0.0, "it is clipped; record it again with less gain, or add --force"
    return len(speech) / RATE, None


def crowding(speech: Floats) -> float:
    """The share of samples near the peak. Unlike a count at full scale, it survives gain and resampling."""
    level = np.abs(speech)
    top = len(level) * 998 // 1000
    return float(np.mean(level >= 0.7 * np.partition(level, top)[top]))


def sounds_like(model: Model, clips: Sequence[Floats]) -> str | None:
    """The enrolled speaker, if any, whom the model confidently hears in nearly all of the clips' speech."""
    if not model.names or not model.threshold:  # a model with no threshold names somebody for any voice
        return None
    runs = speech_runs(model, clips)
    verdicts = [judge_runs(model, [run], _ALIKE_CONFIDENCE) for run in islice(runs, _MOST_RUNS)]
    votes = Counter(judged.speaker for judged in verdicts)
    return next((name for name, count in votes.items() if count >= _ALIKE_SHARE * len(verdicts)), None)


def add(
    tables: Tables,
    name: str,
    clips: Sequence[Floats],
    profile: Profile,
    known: Model | None,
    replace: bool,
    force: bool,
) -> dict[str, Any]:
    """Put a voice's usable clips in the store and report on it. If this raises, the caller undoes it."""
    name = checked_name(name)
    if replace and name in tables:
        tables.remove(name)
    stored_s = tables.summary(name)["audio_s"] if name in tables else 0
    check_length(name, stored_s + sum(map(len, clips)) / RATE)
    added, skipped = [], []
    for index, samples in enumerate(clips):
        speech_s, fault = inspect(profile, samples, force)
        if fault:
            skipped.append([index, fault])
            continue
        clip = Clip.of(samples, speech_s)
        owners = tables.owners(clip)
        if owners and name not in owners and not force:
            raise TalkwireError(f"{name}: the same audio is already enrolled as {owners[0]}; {_MEND}")
        if name not in owners:
            tables.add(name, clip)
            added.append(samples)
    because = f" ({len(skipped)} of {len(clips)} clips unusable: {skipped[0][1]})" if skipped else ""
    if len(skipped) == len(clips):
        raise TalkwireError(f"{name}: no usable audio{because}")
    report = tables.summary(name)
    if (speech_s := report["speech_s"]) < MIN_SPEECH_S:
        raise TalkwireError(
            f"{name}: only {speech_s:.1f} s of speech{because}; it needs {MIN_SPEECH_S - speech_s:.1f} s "
            f"more, and {ENOUGH_SPEECH_S - speech_s:.0f} s more would be good"
        )
    if known and added and not force and (twin := sounds_like(known, added)) not in (None, name):
        raise TalkwireError(f"{name}: sounds like {twin}, who is already enrolled; {_MEND}")
    return report | {"wanted_s": round(max(0.0, ENOUGH_SPEECH_S - speech_s), 1), "skipped": skipped}
