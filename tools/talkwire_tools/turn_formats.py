"""A recording's turns as lines of text, for people and for other programs."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from talkwire.frames import Event
from talkwire.text import printable
from talkwire_nodes.speaker.rttm import rttm_lines

if TYPE_CHECKING:
    from talkwire_nodes.speaker.diarize import Diarization, Turn

CSV_HEADER = "file,start,end,voice,speaker"
_FORMULA_STARTS = tuple("=+-@")
_NO_MARKUP = str.maketrans({c: chr(ord(c) + 0xFEE0) for c in "<>{}\\"})
"""Subtitles have no escapes, so these get their full-width forms."""


class Report(NamedTuple):
    file: str
    name: str
    """Of the recording, without folder or extension."""
    channel: int | None
    found: "Diarization"


def in_words(report: Report) -> Iterator[str]:
    """The turns, and then each voice's talk time."""
    turns, voices, _ = report.found
    talk_s = dict.fromkeys(voices, 0.0)
    for start, end, voice, speaker in turns:
        talk_s[voice] += end - start
        yield f"{start:8.2f} - {end:<8.2f} voice {voice}{f'  {speaker}' if speaker else ''}"
    yield "" if turns else "no speech"
    total_s = sum(talk_s.values())
    for number, (channel, verdict) in voices.items():
        who = "unknown" if verdict.speaker is None else f"{verdict.speaker} ({verdict.confidence:.2f})"
        time = f"{talk_s[number]:8.1f} s {100 * talk_s[number] / total_s:3.0f} %"
        yield f"voice {number:<2} {time}  {who}{f', on channel {channel}' if channel else ''}"


def as_events(report: Report) -> Iterator[Event]:
    """As far as the timeline and RTTM read them."""
    turns, voices, seconds = report.found
    for turn in turns:
        confidence = voices[turn.voice].verdict.confidence
        yield {"type": "speaker", "time": turn.end, "final": True, "confidence": confidence, **turn._asdict()}
    yield {"type": "end", "time": seconds}


def _rttm(report: Report) -> Iterator[str]:
    for turn, event in zip(report.found.turns, as_events(report), strict=False):
        channel = report.found.voices[turn.voice].channel or report.channel or 1
        yield from rttm_lines([event], report.name, channel)


def _csv(report: Report) -> Iterator[str]:
    yield CSV_HEADER
    for start, end, voice, speaker in report.found.turns:
        row = _cell(report.file), round(start, 3), round(end, 3), voice, _cell(speaker or "")
        csv.writer(line := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(row)
        yield line.getvalue()


def _cell(text: str) -> str:
    """A spreadsheet takes what follows an apostrophe as text."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _srt(report: Report) -> Iterator[str]:
    for number, turn in enumerate(report.found.turns, 1):
        yield from (str(number), f"{_clock(turn.start)} --> {_clock(turn.end)}")
        yield from (_who(turn).translate(_NO_MARKUP), "")


def _clock(seconds: float) -> str:
    ms = round(1000 * seconds)
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02},{ms % 1000:03}"


def _audacity(report: Report) -> Iterator[str]:
    return (f"{turn.start:.6f}\t{turn.end:.6f}\t{_who(turn)}" for turn in report.found.turns)


def _who(turn: "Turn") -> str:
    return f"voice {turn.voice}" if turn.speaker is None else printable(turn.speaker)


FORMATS: dict[str, Callable[[Report], Iterator[str]]] = {
    "rttm": _rttm,
    "csv": _csv,
    "srt": _srt,
    "labels": _audacity,
}
"""By the name of its option. The lines are safe to print."""
