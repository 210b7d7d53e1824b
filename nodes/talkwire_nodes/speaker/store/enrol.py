"""Whether a name and its audio are fit to enrol, and if not, why."""

import functools
import time
import unicodedata
from collections.abc import Iterable
from typing import Any

from talkwire.errors import TalkwireError
from talkwire.sourced_audio import SourcedAudio, short_source
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.profiles import Profile
from talkwire_nodes.speaker.store.excerpts import excerpts
from talkwire_nodes.speaker.store.inspection import Unusable, inspect
from talkwire_nodes.speaker.store.tables import Clip, Tables
from talkwire_nodes.speaker.store.voice_checks import TWIN_MEND, Roster, are_two_people, stored_terms

MIN_SPEECH_S = 3.0
ENOUGH_SPEECH_S = 15.0
MAX_AUDIO_S = 1200
MAX_NAME_CHARACTERS = 100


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


def add(
    tables: Tables,
    name: str,
    audio: Iterable[SourcedAudio],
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
    had = {"audio_s": 0, "speech_s": 0} if is_new else tables.summary(name)
    audio_s, now, count = had["audio_s"], time.time(), 0
    fresh: dict[tuple[int, int], Clip] = {}
    terms, skipped = [], []
    for count, one in enumerate(audio, 1):
        check_length(name, audio_s := audio_s + len(one.samples) / RATE)
        try:
            found = inspect(profile, one.samples, force)
        except Unusable as reason:
            skipped.append([count - 1, str(reason)])
            continue
        timestamp = now if one.timestamp is None else one.timestamp
        clip = tables.stage(one.samples, found.speech_s, timestamp, short_source(one.source))
        owners = tables.owners(clip)
        if name in owners or (clip.crc32, clip.size) in fresh:
            continue
        if owners and not force:
            raise TalkwireError(f"{name}: the same audio is already enrolled as {owners[0]}; {TWIN_MEND}")
        fresh[clip.crc32, clip.size] = clip
        terms.append(found.terms)
    clips = list(fresh.values())
    because = f" ({len(skipped)} of {count} clips unusable: {skipped[0][1]})" if skipped else ""
    if len(skipped) == count:
        raise TalkwireError(f"{name}: no usable audio{because}")
    speech_s = sum(clip.speech_s for clip in clips) + had["speech_s"]
    if speech_s < MIN_SPEECH_S:
        raise TalkwireError(
            f"{name}: only {speech_s:.1f} s of speech{because}; it needs {MIN_SPEECH_S - speech_s:.1f} s "
            f"more, and {ENOUGH_SPEECH_S - speech_s:.0f} s more would be good"
        )
    if not force:
        if are_two_people(clips, terms, functools.partial(excerpts, tables)):
            raise TalkwireError(
                f"{name}: the clips hold more than one voice; leave out the other person's, "
                "or add --force if they are one person"
            )
        roster.check(name, clips, terms)
        if is_new:
            roster.admit(name, terms)
    added = [tables.add(name, clip) for clip in clips]
    wanted_s = round(max(0.0, ENOUGH_SPEECH_S - speech_s), 1)
    return tables.summary(name) | {"wanted_s": wanted_s, "skipped": skipped, "added": added}


def add_copies(tables: Tables, source: Tables, names: Iterable[str], roster: Roster | None) -> None:
    """Add another store's speakers. A `roster` compares them with those in `tables`, not with each other."""
    staged = {}
    for name in names:
        clips = [tables.stage_copy(source, clip) for clip in source.clips(name)]
        staged[name] = clips = [clip for clip in clips if name not in tables.owners(clip)]
        if roster:
            check_case(name, tables)
            roster.check(name, clips, stored_terms(tables, clips))
    for name, clips in staged.items():
        for clip in clips:
            tables.add(checked_name(name), clip)
