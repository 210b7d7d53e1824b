"""Whose words a transcript holds, and how to write that into it."""

import re
from collections import defaultdict

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Event

_FIELD = re.compile(r"\{(text|speaker)\}")
_NO_BRACKETS = str.maketrans("[]", "()")


class TextForm:
    """`form` is a named speaker's transcript, with `{text}` and `{speaker}` to fill in."""

    def __init__(self, form: str, option: str) -> None:
        if "{text}" not in form or re.search(r"[{}]", _FIELD.sub("", form)):
            raise TalkwireError(f"{option} needs {{text}}, and may have {{speaker}}; it takes no other field")
        self._form = form

    def fill(self, text: str, speaker: str | None) -> str:
        if "{speaker}" in self._form:  # so that only we can write a name in brackets
            text = text.translate(_NO_BRACKETS)
        if speaker is None or not text.strip() or self._form == "{text}":
            return text
        fields = {"text": text.strip(), "speaker": speaker}
        return _FIELD.sub(lambda field: fields[field[1]], self._form)


def main_speaker(turns: list[Event]) -> tuple[str | None, float]:
    """Who is named for most of a command's speech, if anybody, and with what mean confidence."""
    by_name: defaultdict[str | None, list[Event]] = defaultdict(list)
    for turn in turns:
        by_name[turn["speaker"]].append(turn)
    for name, theirs in by_name.items():
        if name is not None and 2 * sum(_seconds(theirs)) > sum(_seconds(turns)):
            return name, float(np.average([turn["confidence"] for turn in theirs], weights=_seconds(theirs)))
    return None, 0.0


def _seconds(turns: list[Event]) -> list[float]:
    return [turn["end"] - turn["start"] for turn in turns]
