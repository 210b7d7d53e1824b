"""How often the store refuses an enrolment that would spoil it, and accepts an honest one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bench.report import CORPUS, publish, table
from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.store import Store, enrol
from talkwire_nodes.speaker.store.file import transaction
from talkwire_nodes.speaker.store.sources import clips_of
from talkwire_nodes.speaker.store.tables import Tables
from talkwire_nodes.speaker.store.voice_checks import Roster
from train import augment

_PAIRINGS = 2  # others with whom each person is mixed up
_TURNS, _TURN_S = 6, (2, 6)
_TURN = slice(RATE // 2, 7 * RATE // 2)
_NEW = "newcomer"


class Person(NamedTuple):
    first: list[Floats]
    later: list[Floats]
    """From another day."""


class Attempt(NamedTuple):
    kind: str
    honest: bool
    name: str
    clips: list[Floats]
    alone: bool = False
    """Whether nobody is enrolled yet."""


def call(rng: Generator, one: Sequence[Floats], other: Sequence[Floats]) -> Floats:
    """[n, 2]: two people take turns, each on a channel of their own."""
    left, turns = [np.concatenate(one), np.concatenate(other)], []
    for turn in range(_TURNS):
        said, left[turn % 2] = np.split(left[turn % 2], [round(rng.uniform(*_TURN_S) * RATE)])
        turns.append(np.outer(said, np.eye(2, dtype=np.float32)[turn % 2]))
    return np.concatenate(turns)


def by_telephone(rng: Generator, samples: Floats) -> Floats:
    return augment.telephone(rng, samples).astype(np.float32)


def elsewhere(rng: Generator, samples: Floats) -> Floats:
    """By another microphone, across a room with some noise."""
    return augment.add_noise(rng, augment.room(rng, augment.microphone(rng, samples)), 20).astype(np.float32)


def attempts(people: Sequence[Person]) -> Iterator[Attempt]:
    """People are enrolled under their numbers, from their first takes."""
    rng = np.random.default_rng(0)
    for number, (first, later) in enumerate(people):
        name, joined = str(number), np.concatenate(later)
        phoned, moved = by_telephone(rng, joined), elsewhere(rng, joined)
        yield Attempt("Another day's take, added", True, name, later)
        yield Attempt("The same by telephone", True, name, [phoned])
        yield Attempt("The same by another microphone, across a room", True, name, [moved])
        yield Attempt("One 3 s turn from across the room, added", True, name, [moved[_TURN]])
        yield Attempt("Two days' takes at once, one by telephone", True, _NEW, [*first, phoned], alone=True)
        yield Attempt(
            "The enrolled recording under a second name", False, _NEW, [first[0][RATE:], *first[1:]]
        )
        yield Attempt("Another day's take under a second name", False, _NEW, later)
        for step in range(1, 1 + _PAIRINGS):
            other = people[(number + step) % len(people)]
            stereo = call(rng, first, other.first)
            talk = stereo.sum(1)
            yield Attempt("Another person's take, added", False, name, other.later)
            yield Attempt(
                "One 3 s turn of another person, added", False, name, [np.concatenate(other.later)[_TURN]]
            )
            yield Attempt("Two people's files as one person", False, _NEW, first + other.first, alone=True)
            yield Attempt("A conversation", False, _NEW, [talk], alone=True)
            yield Attempt("A conversation by telephone", False, _NEW, [by_telephone(rng, talk)], alone=True)
            line = np.column_stack([by_telephone(rng, channel) for channel in stereo.T])
            yield Attempt("A telephone call in stereo", False, _NEW, [line], alone=True)


class _Undo(TalkwireError):
    pass


def is_accepted(tables: Tables, roster: Roster, attempt: Attempt) -> bool:
    """Whether any clip is taken, or of an honest take, every clip. It makes the checks, but trains nobody."""
    try:
        with tables.all_or_nothing():
            clips = clips_of(attempt.name, attempt.clips, None, False)
            report = enrol.add(tables, attempt.name, clips, "standard", roster, False, False)
            raise _Undo
    except _Undo:
        return not (attempt.honest and report["skipped"])
    except TalkwireError:
        return False


def rates(people: Sequence[Person]) -> str:
    """A table of what the checks do to each kind of attempt."""
    outcomes: defaultdict[tuple[bool, str], list[bool]] = defaultdict(list)
    with TemporaryDirectory() as folder:
        store, voices = Store(Path(folder, "all.db")), {str(n): one.first for n, one in enumerate(people)}
        reports = {report["name"]: report for report in store.enroll(voices, refused=print)}
        outcomes[True, "A first take"] = [name in reports and not reports[name]["skipped"] for name in voices]
        model = store.model()
        with transaction(store.path, True) as full, transaction(Path(folder, "none.db"), True) as empty:
            roster = Roster(full, model)
            for attempt in attempts(people):
                where = (empty, Roster(empty, None)) if attempt.alone else (full, roster)
                outcomes[attempt.honest, attempt.kind].append(is_accepted(*where, attempt) == attempt.honest)
    rows = [
        (
            kind,
            "accepted" if honest else "refused",
            f"{sum(own)} of {len(own)}",
            f"{100 * np.mean(own):.0f} %",
        )
        for (honest, kind), own in sorted(outcomes.items(), key=lambda item: not item[0][0])
    ]
    return table(("enrolment", "should be", "was", "share"), rows)


def readers() -> list[Person]:
    def takes(part: str, name: str) -> list[Floats]:
        return [clip.samples for clip in clips_of(name, CORPUS / "readers" / part / name, None, False)]

    names = sorted(folder.name for folder in (CORPUS / "readers" / "enrol").iterdir())
    return [Person(takes("enrol", name), takes("test", name)) for name in names]


def main() -> None:
    publish("speakers.md", "enrolment", rates(readers()))


if __name__ == "__main__":
    main()
