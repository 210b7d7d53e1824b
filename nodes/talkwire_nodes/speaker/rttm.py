"""Who spoke when, in NIST's Rich Transcription Time Marked format."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from talkwire.frames import Event

UNKNOWN = "<NA>"
"""RTTM's mark for a field with no value. No speaker's name can be written so."""


def final_verdicts(events: Iterable[Event]) -> Iterator[Event]:
    """One event for each turn."""
    return (event for event in events if event["type"] == "speaker" and event["final"])


def write_rttm(events: Iterable[Event], name: str, path: Path | str) -> None:
    """Write a line for each turn of the recording called `name`."""
    with Path(path).open("w", encoding="utf-8") as file:
        for turn in final_verdicts(events):
            known = turn["speaker"] is not None
            who = f"{_field(turn['speaker'])} {turn['confidence']:.3f}" if known else f"{UNKNOWN} <NA>"
            when = f"{turn['start']:.3f} {turn['end'] - turn['start']:.3f}"
            file.write(f"SPEAKER {_field(name) or '<NA>'} 1 {when} <NA> <NA> {who} <NA>\n")


def _field(text: str) -> str:
    """Percent-encodes what would split a field or act on a reader, so that different names stay different."""
    plain = re.compile(r"[^\s%<;]")
    return "".join(c if c.isprintable() and plain.match(c) else quote(c, errors="replace") for c in text)
