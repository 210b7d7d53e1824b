"""Reads the TOML tables of configs and key files. An error gives the place, and what to do about it."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from talkwire.errors import TalkwireError

MAX_BYTES = 1 << 20

Table = TypeVar("Table", bound=msgspec.Struct)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TalkwireError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for a settings file")
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise TalkwireError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise TalkwireError(f"{path} is not valid TOML: {error}{_culprit(text, str(error))}") from None
    except OSError as error:
        raise TalkwireError(f"{path}: {error.strerror}") from None


def _culprit(text: str, problem: str) -> str:
    """Names the character at fault, which may be a no-break space or a curly quote."""
    place = re.search(r"line (\d+), column (\d+)", problem)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return f"; found a {unicodedata.name(found, 'control character').lower()}" if found else ""


def suggestion(found: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest of `choices`, or else all of them."""
    choices = sorted(choices)
    if close := difflib.get_close_matches(found.lower(), choices, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from {', '.join(choices)}" if choices else "there are none"


def keys_of(table: type[msgspec.Struct]) -> tuple[str, ...]:
    return table.__struct_encode_fields__


def convert(values: object, table: type[Table], place: str, also: Iterable[str] = ()) -> Table:
    """`values` as a `table`. Keys in `also` are read elsewhere; any other unknown key is an error."""
    if not isinstance(values, Mapping):
        raise TalkwireError(f"{place}: expected a table, found {values!r}")
    known = {*keys_of(table), *also}
    for key in values:
        if key not in known:
            raise TalkwireError(f"{place}: unknown key '{key}'; {suggestion(key, known)}")
    try:
        return msgspec.convert({key: values[key] for key in keys_of(table) if key in values}, table)
    except (msgspec.ValidationError, TalkwireError) as error:
        raise TalkwireError(f"{place}: {_explain(str(error), values, table)}") from None


def _explain(problem: str, values: Mapping[str, Any], table: type[msgspec.Struct]) -> str:
    """msgspec's account of a problem, in the words of a config."""
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"the key '{missing[1]}' is missing; add it"
    located = re.fullmatch(r"(.*) - at `\$\.(\w+).*`", problem)
    if not located:
        return problem
    expected, key = located[1].partition(", got")[0].replace("`", "").replace(" | null", ""), located[2]
    if expected.startswith("Invalid enum"):
        field = next(field for field in msgspec.structs.fields(table) if field.encode_name == key)
        expected = "expected " + " or ".join(map(repr, _literals(field.type)))
    return f"{key} = {values[key]!r}: {expected[0].lower()}{expected[1:]}"


def _literals(annotation: Any) -> list[object]:
    if isinstance(annotation, str | int):
        return [annotation]
    return [value for part in getattr(annotation, "__args__", ()) for value in _literals(part)]
