"""Who spoke when, in NIST's Rich Transcription Time Marked format."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from talkwire.frames import Event
from talkwire_nodes.outputs import named_write_errors, refuse_store

UNKNOWN = "unknown"
"""The label of a voice that has no name. No speaker's name is written so, or as a numbered voice."""
_RESERVED = re.compile(rf"{UNKNOWN}|voice_\d+")
_PLAIN_CHARACTER = re.compile(r'[^\s%<;"#]')
_READ_AS_MISSING = {"NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "None", "NULL", "null"}
"""By pandas, with which pyannote reads RTTM. Its other such words hold characters that are never plain."""


def final_verdicts(events: Iterable[Event]) -> Iterator[Event]:
    """One event for each turn."""
    return (event for event in events if event["type"] == "speaker" and event["final"])


def rttm_lines(events: Iterable[Event], name: str, channel: int = 1) -> Iterator[str]:
    """A line for each turn in that channel of the recording called `name`.

    A turn that matched none of the enrolled speakers is `unknown`. One with no `best` has its voice's number.
    """
    for turn in final_verdicts(events):
        if turn["speaker"] is not None:
            who = f"{_speaker_field(turn['speaker'])} {turn['confidence']:.3f}"
        elif turn.get("voice") and turn.get("best") is None:
            who = f"voice_{turn['voice']} <NA>"
        else:
            who = f"{UNKNOWN} <NA>"
        when = f"{turn['start']:.3f} {turn['end'] - turn['start']:.3f}"
        yield f"SPEAKER {_field(name or 'unnamed')} {channel} {when} <NA> <NA> {who} <NA>"


def write_rttm(events: Iterable[Event], name: str, path: Path | str, channel: int = 1) -> None:
    """Write `rttm_lines` to a file."""
    text = "".join(f"{line}\n" for line in rttm_lines(events, name, channel))
    refuse_store(Path(path))
    with named_write_errors(path):
        Path(path).write_text(text, encoding="utf-8")


def _speaker_field(name: str) -> str:
    return _disguised(name) if _RESERVED.fullmatch(name) else _field(name)


def _field(text: str) -> str:
    """Percent-encodes what would split a field or act on a reader, so that different names stay different."""
    if text in _READ_AS_MISSING:
        return _disguised(text)
    return "".join(
        c if c.isprintable() and _PLAIN_CHARACTER.match(c) else quote(c, errors="surrogateescape")
        for c in text
    )


def _disguised(word: str) -> str:
    return f"%{ord(word[0]):02X}{word[1:]}"
