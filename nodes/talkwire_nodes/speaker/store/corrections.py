"""Finding and undoing mistakes among a store's clips and names."""

from datetime import UTC, datetime
from typing import Any

from talkwire.errors import TalkwireError
from talkwire_nodes.speaker.store.enrol import MIN_SPEECH_S, check_length
from talkwire_nodes.speaker.store.likeness import LEAST_SECONDS, Pooled, likeness, pooled, voiceprints
from talkwire_nodes.speaker.store.tables import Clip, Tables
from talkwire_nodes.speaker.store.voice_checks import Roster, stored_terms


def describe_clips(tables: Tables, name: str) -> list[dict[str, Any]]:
    clips = tables.clips(name)
    voices = [pooled(voiceprints(stored_terms(tables, [clip]))) for clip in clips]
    total, seconds = sum(own.total for own in voices), sum(own.seconds for own in voices)
    return [
        {
            "id": clip.id,
            "date": _date(clip),
            "source": clip.source,
            "audio_s": clip.audio_s,
            "speech_s": round(clip.speech_s, 3),
            "fit": _fit(own, Pooled(total - own.total, seconds - own.seconds)),
        }
        for clip, own in zip(clips, voices, strict=True)
    ]


def _date(clip: Clip) -> str | None:
    if clip.timestamp is None:
        return None
    return datetime.fromtimestamp(clip.timestamp, UTC).isoformat(timespec="seconds")


def _fit(own: Pooled, rest: Pooled) -> float | None:
    if not own.seconds or rest.seconds < LEAST_SECONDS:
        return None
    return round(min(max(likeness(own, rest), 0.0), 1.0), 2)


def remove_clip(tables: Tables, name: str, number: int) -> None:
    """With their only clip, the speaker goes too."""
    clips = tables.clips(name)
    if not (found := [clip for clip in clips if clip.id == number]):
        raise TalkwireError(f"{name} has no clip {number!r}; see `talkwire speakers clips`")
    if len(clips) == 1:
        tables.remove(name)
    elif (left_s := sum(clip.speech_s for clip in clips if clip.id != number)) < MIN_SPEECH_S:
        raise TalkwireError(
            f"{name} would be left with only {left_s:.1f} s of speech; add more first, or remove the speaker"
        )
    else:
        tables.remove_clip(found[0])


def merge(tables: Tables, name: str, into: str, roster: Roster, force: bool) -> None:
    """Audio that both have is kept once."""
    if name == into:
        raise TalkwireError(f"{name} cannot be merged into itself; name two speakers")
    clips = [clip for clip in tables.clips(name) if into not in tables.owners(clip)]
    check_length(into, tables.summary(into)["audio_s"] + sum(clip.audio_s for clip in clips))
    if clips and not force and roster.is_not_by(into, clips):
        raise TalkwireError(f"{name} does not sound like {into}; add --force if they are one person")
    for clip in clips:
        tables.move(clip, into)
    tables.remove(name)
