"""What it does for a speaker to add one 3 s turn in which they were not named."""

import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bench.report import against, publish, table
from bench.speaker.enrolment import by_telephone, elsewhere
from bench.speaker.trials import trials, voices
from talkwire import Store, identify
from talkwire.frames import Floats
from talkwire_nodes.speaker.model import Model

TURN_S = 3
_PLACES: dict[str, Callable[[Generator, Floats], Floats]] = {
    "Another day": lambda rng, samples: samples,
    "Another microphone, across a room": elsewhere,
    "By telephone": by_telephone,
}


class Speaker(NamedTuple):
    enrolment: list[Floats]
    turns: list[Floats]
    """From another day."""


def _moved(place: str, seed: int, turns: Sequence[Floats]) -> list[Floats]:
    """All in the same room, or on the same line."""
    joined = np.concatenate(turns)
    return np.array_split(_PLACES[place](np.random.default_rng(seed), joined)[: len(joined)], len(turns))


def _names(model: Model, turns: Sequence[Floats]) -> list[str | None]:
    return [identify(model, turn).speaker for turn in turns]


def outcome(store: Store, turns: dict[str, list[Floats]], strangers: Sequence[Floats]) -> Counter[str]:
    """Each speaker's first missed turn is enrolled, with every check. The other turns are counted."""
    model, counts = store.model(), Counter[str]()
    corrections, others = {}, {}
    for name, own in turns.items():
        missed = [at for at, found in enumerate(_names(model, own)) if found != name]
        if missed:
            corrections[name] = own[missed[0]]
        others[name] = [turn for at, turn in enumerate(own) if at not in missed[:1]]
        counts.update(turns=len(others[name]), missed_before=len(missed[1:]))
    counts["named_before"] = sum(map(bool, _names(model, strangers)))
    counts.update(offered=len(corrections), accepted=len(store.enroll(corrections, refused=lambda _: None)))
    model = store.model()
    counts["missed_after"] = sum(
        found != name for name, own in others.items() for found in _names(model, own)
    )
    counts.update(strangers=len(strangers), named_after=sum(map(bool, _names(model, strangers))))
    return counts


def effects(speakers: Sequence[Speaker], strangers: Sequence[Floats]) -> str:
    """A table of the misses before and after, in each place. The strangers talk in the speakers' places."""
    people = {str(number): speaker for number, speaker in enumerate(speakers)}
    found = {}
    with TemporaryDirectory() as folder:
        first = Store(Path(folder, "first.db"))
        first.enroll({name: one.enrolment for name, one in people.items()}, force=True)
        for place in _PLACES:
            turns = {name: _moved(place, int(name), one.turns) for name, one in people.items()}
            visitors = [_moved(place, at % len(people), [turn])[0] for at, turn in enumerate(strangers)]
            found[place] = outcome(Store(shutil.copy(first.path, Path(folder, "copy.db"))), turns, visitors)
    found["All"] = sum(found.values(), Counter())
    rows = [
        (
            place,
            f"{n['accepted']} of {n['offered']}",
            n["turns"],
            n["missed_before"],
            n["missed_after"],
            against(100 * n["missed_after"] / n["missed_before"], 50, " %", 0, at_most=True)
            if n["missed_before"]
            else "-",
            " and ".join(f"{100 * n[key] / n['strangers']:.1f} %" for key in ("named_before", "named_after")),
        )
        for place, n in found.items()
    ]
    header = "corrections accepted", "other turns", "missed before", "missed after", "misses left"
    return table(("later speech", *header, "strangers named, before and after"), rows)


def main() -> None:
    turns = [trial for trial in trials("readers") if trial.seconds == TURN_S]
    speakers = [
        Speaker(enrolment, [turn.samples for turn in turns if turn.speaker == name])
        for name, enrolment in voices("readers").items()
    ]
    strangers = [turn.samples for turn in turns if turn.speaker == "-"]
    publish("speakers.md", "corrections", effects(speakers, strangers))


if __name__ == "__main__":
    main()
