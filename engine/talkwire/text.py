"""Text on its way to a terminal or a log."""

import unicodedata
from typing import Any

_JOINERS = "\u200c\u200d"
"""Invisible, but part of the spelling in several scripts and in emoji."""


def printable(text: object) -> str:
    """One line in which control characters are shown as escapes, so that none can act."""
    return "".join(c if _is_harmless(c) else c.encode("unicode_escape").decode() for c in str(text))


def describe_gap(gap: dict[str, Any]) -> str:
    return f"audio from {gap['time']:.3f} s to {gap['end']:.3f} s is missing ({gap['cause']})"


def _is_harmless(character: str) -> bool:
    return character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs"
