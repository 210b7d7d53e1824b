"""Whether a name and its audio are fit to enrol, and if not, why."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.front_end import mark
from talkwire_nodes.speaker.profiles import PROFILES, Profile
from talkwire_nodes.speaker.store.file import Clip, Tables
from talkwire_nodes.speaker.store.likeness import speech_terms
from talkwire_nodes.speaker.store.voice_checks import TWIN_MEND, Roster, are_two_people, holds_two_voices

MIN_SPEECH_S = 3.0
ENOUGH_SPEECH_S = 15.0
MAX_AUDIO_S = 1200
MAX_NAME_CHARACTERS = 100
_LOUDEST = 2.0**20
_SILENT_PEAK = 1e-4  # -80 dBFS
_CLIPPED_SHARE = 0.12  # of samples near the peak: about 0.015 in clean speech, and seldom over 0.07
_LEAST_SPOKEN = 0.1  # of a clip's energy: about 0.01 in music, and over 0.3 for speech in equally loud noise
_TWO_VOICES = "it holds more than one voice; cut out one person's speech, or add --force if it is one person"


def normal_name(name: str) -> str:
    """One spelling for accents, which macOS decomposes in folder names."""
    if not isinstance(name, str):
        raise TalkwireError(f"a speaker's name is text, not {name!r}")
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


def check_case(name: str, enrolled: Iterable[str]) -> None:
    """Refuses a new name that differs from an enrolled one only in case."""
    folded = name.casefold()
    if (alike := [other for other in enrolled if other.casefold() == folded]) and name not in alike:
        raise TalkwireError(
            f"{name}: differs only in case from {alike[0]}, who is already enrolled; "
            "use that spelling, or add --force if they are two people"
        )


def check_length(name: str, audio_s: float) -> None:
    if audio_s > MAX_AUDIO_S:
        raise TalkwireError(
            f"{name}: a speaker can have {MAX_AUDIO_S // 60} minutes of audio, and one is plenty"
        )


def inspect(profile: Profile, samples: Floats, force: bool = False) -> tuple[float, str | None]:
    """The seconds of speech in a clip at `RATE`, and the reason if it is unusable."""
    peak = np.abs(samples).max(initial=0)
    if not peak <= _LOUDEST:
        return 0.0, "it holds samples that are NaN or far out of range"
    if peak < _SILENT_PEAK:
        return 0.0, "it is silent; check that the microphone is not muted"
    speech = _speech(profile, samples)
    # An energy detector takes any loud sound for speech.
    spoken = speech if PROFILES[profile].detector == "neural" or force else _speech("standard", samples)
    if not (len(speech) and len(spoken)):
        return 0.0, "it holds no speech"
    if not force and spoken_share(spoken, samples) < _LEAST_SPOKEN:
        return 0.0, "it is mostly music or noise; cut out the speech, or add --force"
    if not force and crowding(speech) > _CLIPPED_SHARE:
        return 0.0, "it is clipped; record it again with less gain, or add --force"
    return len(speech) / RATE, None


def _speech(profile: Profile, samples: Floats) -> Floats:
    return samples[mark(profile, samples)[:, 1] == SPEECH]


def spoken_share(speech: Floats, samples: Floats) -> float:
    """The share of a clip's energy that lies in its speech."""
    return float(len(speech) * speech.var() / (len(samples) * samples.var() + 1e-30))


def crowding(speech: Floats) -> float:
    """The share of samples near the peak. Unlike a count at full scale, it survives gain and resampling."""
    level = np.abs(speech)
    top = len(level) * 998 // 1000
    return float(np.mean(level >= 0.7 * np.partition(level, top)[top]))


def add(
    tables: Tables,
    name: str,
    clips: Sequence[Floats],
    profile: Profile,
    roster: Roster,
    replace: bool,
    force: bool,
) -> dict[str, Any]:
    """Put a voice's usable clips in the store and report on it. If this raises, the caller undoes it."""
    name = checked_name(name)
    if not force:
        check_case(name, tables)
    if replace and name in tables:
        tables.remove(name)
    is_new = name not in tables
    check_length(name, (0 if is_new else tables.summary(name)["audio_s"]) + sum(map(len, clips)) / RATE)
    fresh: dict[Clip, Floats] = {}
    terms, skipped = [], []
    for index, samples in enumerate(clips):
        speech_s, fault = inspect(profile, samples, force)
        if fault:
            skipped.append([index, fault])
            continue
        clip = Clip.of(samples, speech_s)
        owners = tables.owners(clip)
        if name in owners or clip in fresh:
            continue
        if not force:
            if owners:
                raise TalkwireError(f"{name}: the same audio is already enrolled as {owners[0]}; {TWIN_MEND}")
            if holds_two_voices(own := speech_terms(samples)):
                skipped.append([index, _TWO_VOICES])
                continue
            terms.append(own)
        fresh[clip] = samples
    because = f" ({len(skipped)} of {len(clips)} clips unusable: {skipped[0][1]})" if skipped else ""
    if len(skipped) == len(clips):
        raise TalkwireError(f"{name}: no usable audio{because}")
    speech_s = sum(clip.speech_s for clip in fresh) + (0 if is_new else tables.summary(name)["speech_s"])
    if speech_s < MIN_SPEECH_S:
        raise TalkwireError(
            f"{name}: only {speech_s:.1f} s of speech{because}; it needs {MIN_SPEECH_S - speech_s:.1f} s "
            f"more, and {ENOUGH_SPEECH_S - speech_s:.0f} s more would be good"
        )
    if not force:
        if are_two_people(list(fresh.values()), terms):
            raise TalkwireError(
                f"{name}: the clips hold more than one voice; leave out the other person's, "
                "or add --force if they are one person"
            )
        roster.check(name, list(fresh.values()), terms)
        if is_new:
            roster.admit(name, terms)
    for clip in fresh:
        tables.add(name, clip)
    wanted_s = round(max(0.0, ENOUGH_SPEECH_S - speech_s), 1)
    return tables.summary(name) | {"wanted_s": wanted_s, "skipped": skipped}


def check_import(tables: Tables, source: Tables, names: Sequence[str], roster: Roster) -> None:
    """Compares another store's speakers with those in `tables`. That store has compared them together."""
    for name in names:
        check_case(name, tables)
        clips = [clip.samples for clip in source.clips(name) if name not in tables.owners(clip)]
        roster.check(name, clips, [speech_terms(clip) for clip in clips])
