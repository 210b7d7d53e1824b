"""Audio for enrolment, with the note of where it came from that the speaker store keeps beside it."""

from dataclasses import dataclass

from talkwire.frames import Floats
from talkwire.text import printable

MAX_SOURCE_CHARACTERS = 200


@dataclass(frozen=True)
class SourcedAudio:
    samples: Floats
    """Mono, at 16 kHz."""
    source: str | None = None
    """Such as a file's path or a stream's name."""
    timestamp: float | None = None
    """When it was first enrolled, in seconds since 1970. Unless set, now."""


def short_source(source: str | None) -> str | None:
    """Valid text of a bounded length. The end of a path says more than its beginning."""
    return source and printable(source)[-MAX_SOURCE_CHARACTERS:]
