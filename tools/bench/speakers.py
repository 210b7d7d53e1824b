"""Identification accuracy of the standard and committee profiles beside Resemblyzer, for docs/accuracy.md."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from bench import speaker_trials
from bench.report import against, publish, table
from bench.speaker_systems import Resemblyzer, Talkwire, cached
from bench.speaker_trials import CONDITIONS, STRANGER, Trial
from talkwire_nodes.speaker.committee.encoder import Encoder
from talkwire_tools.resemblyzer import convert

Outcomes = NDArray[np.void]
_OUTCOME = np.dtype(
    [
        ("person", "U32"),
        ("seconds", int),
        ("stranger", bool),
        ("right", bool),
        ("confidence", float),
        ("named", bool),
    ]
)
COLUMNS = [(measure, seconds) for measure in ("crowd", "readers", "open-set") for seconds in (1, 3)]
TARGETS = {"standard": (86, 95, 84, 91, 57, 75), "committee": (93, 98, 92, 95, 78, 87)}
STORES = (1, 4, 24)
MOST_STRANGERS, LEAST_NAMED, MOST_LOSS = 5, 80, 10
CLEAN = "as recorded"


class Contender:
    """A system, its stores, and what it has answered."""

    def __init__(self, system: Any) -> None:
        self.system, self.open_set = system, isinstance(system, Talkwire)
        crowd, readers = speaker_trials.voices("crowd"), speaker_trials.voices("readers")
        names, everyone = list(readers), system.enrol(readers)
        self.stores = {
            "crowd": {len(crowd): [(list(crowd), system.enrol(crowd))]},
            "readers": {24: [(names, everyone)]},
        }
        for size in STORES[:-1] if self.open_set else ():
            groups = [names[i : i + size] for i in range(0, len(names), size)]
            self.stores["readers"][size] = [
                (group, system.enrol({name: readers[name] for name in group}, everyone)) for group in groups
            ]
        self.outcomes: dict[tuple[str, str, int], Outcomes] = {}

    def sit(self, corpus: str, condition: str, trials: Sequence[Trial]) -> None:
        """Each store hears its own speakers and the strangers."""
        heard = [self.system.hear(trial.samples) for trial in trials]
        for size, stores in self.stores[corpus].items():
            self.outcomes[corpus, condition, size] = np.array(
                [
                    self.outcome(model, trial, window, trial.speaker == STRANGER)
                    for names, model in stores
                    for trial, window in zip(trials, heard, strict=True)
                    if trial.speaker in (STRANGER, *names)
                ],
                _OUTCOME,
            )

    def outcome(self, model: Any, trial: Trial, window: Any, stranger: bool) -> tuple[Any, ...]:
        best, confidence = self.system.answer(model, window)
        named = self.open_set and confidence >= model.threshold
        return trial.person, trial.seconds, stranger, best == trial.speaker, confidence, named

    def among_the_crowd(self, size: int) -> Outcomes:
        """Four random groups of the crowd are enrolled in turn, and everybody else in it is a stranger."""
        voices, trials = speaker_trials.voices("crowd"), speaker_trials.trials("crowd")
        [(names, everyone)], rows = self.stores["crowd"][len(voices)], []
        heard = [self.system.hear(trial.samples) for trial in trials]
        for seed in range(4):
            group = np.random.default_rng(seed).choice(names, size, replace=False).tolist()
            model = self.system.enrol({name: voices[name] for name in group}, everyone)
            for trial, window in zip(trials, heard, strict=True):
                rows.append(self.outcome(model, trial, window, trial.speaker not in group))
        return np.array(rows, _OUTCOME)

    def column(
        self, condition: str, measure: str, seconds: int
    ) -> tuple[Callable[[Outcomes], float], Outcomes]:
        corpus = "crowd" if measure == "crowd" else "readers"
        outcomes = self.outcomes[corpus, condition, max(self.stores[corpus])]
        return open_set if measure == "open-set" else top_1, outcomes[outcomes["seconds"] == seconds]

    def figure(self, condition: str, measure: str, seconds: int) -> float:
        share, outcomes = self.column(condition, measure, seconds)
        return share(outcomes)


def top_1(outcomes: Outcomes) -> float:
    return 100 * outcomes["right"][~outcomes["stranger"]].mean()


def open_set(outcomes: Outcomes) -> float:
    limit = np.quantile(outcomes["confidence"][outcomes["stranger"]], 0.95)
    return 100 * (outcomes["right"] & (outcomes["confidence"] > limit))[~outcomes["stranger"]].mean()


def strangers_named(outcomes: Outcomes) -> float:
    return 100 * outcomes["named"][outcomes["stranger"]].mean()


def rightly_named(outcomes: Outcomes) -> float:
    return 100 * (outcomes["named"] & outcomes["right"])[~outcomes["stranger"]].mean()


def interval(share: Callable[[Outcomes], float], outcomes: Outcomes) -> str:
    """95 %, from 1,000 draws of speakers with replacement, the enrolled and the strangers apart."""
    rng = np.random.default_rng(0)
    kinds = [
        [
            np.flatnonzero(outcomes["person"] == person)
            for person in np.unique(outcomes["person"][outcomes["stranger"] == kind])
        ]
        for kind in (False, True)
    ]
    draws = [
        share(
            outcomes[
                np.concatenate(
                    [
                        people[i]
                        for people in kinds
                        if people
                        for i in rng.integers(len(people), size=len(people))
                    ]
                )
            ]
        )
        for _ in range(1000)
    ]
    return "[{:.0f}, {:.0f}]".format(*np.percentile(draws, (2.5, 97.5)))


def headline(contenders: dict[str, Contender]) -> str:
    rows = []
    for name, contender in contenders.items():
        rows.append([name])
        for i, column in enumerate(COLUMNS):
            share, outcomes = contender.column(CLEAN, *column)
            figure = (
                against(share(outcomes), TARGETS[name][i]) if name in TARGETS else f"{share(outcomes):.1f}"
            )
            rows[-1].append(f"{figure} {interval(share, outcomes)}")
    return table(["%", *(f"{measure} {seconds} s" for measure, seconds in COLUMNS)], rows)


def few_speakers(contenders: dict[str, Contender]) -> str:
    rows = []
    for name in TARGETS:
        for size in STORES:
            outcomes = contenders[name].outcomes["readers", CLEAN, size]
            short, long = (outcomes[outcomes["seconds"] == seconds] for seconds in (1, 3))
            named = against(rightly_named(long), LEAST_NAMED) if size == 4 else f"{rightly_named(long):.1f}"
            strangers = against(strangers_named(outcomes), MOST_STRANGERS, at_most=True)
            rows.append(
                (
                    name,
                    size,
                    f"{strangers} {interval(strangers_named, outcomes)}",
                    f"{strangers_named(short):.1f} / {strangers_named(long):.1f}",
                    f"{rightly_named(short):.1f}",
                    f"{named} {interval(rightly_named, long)}",
                )
            )
    return table(
        ("%", "enrolled", "strangers named", "at 1 s / 3 s", "rightly named, 1 s", "rightly named, 3 s"), rows
    )


def one_accent(contenders: dict[str, Contender]) -> str:
    rows = []
    for name in TARGETS:
        for size in STORES:
            outcomes = contenders[name].among_the_crowd(size)
            short, long = (outcomes[outcomes["seconds"] == seconds] for seconds in (1, 3))
            shares = strangers_named(outcomes), rightly_named(short), rightly_named(long)
            rows.append((name, size, *(f"{share:.1f}" for share in shares)))
    return table(("%", "enrolled", "strangers named", "rightly named, 1 s", "rightly named, 3 s"), rows)


def conditions(contenders: dict[str, Contender]) -> str:
    rows = []
    for condition in list(CONDITIONS)[1:]:
        for name, contender in contenders.items():
            row = [condition, name, *(f"{contender.figure(condition, *column):.1f}" for column in COLUMNS)]
            for corpus in ("crowd", "readers"):
                loss = contender.figure(CLEAN, corpus, 3) - contender.figure(condition, corpus, 3)
                row.append(against(loss, MOST_LOSS, at_most=True) if name in TARGETS else f"{loss:.1f}")
            if name in TARGETS:
                worst = max(
                    strangers_named(contender.outcomes["readers", condition, size]) for size in STORES
                )
                four = contender.outcomes["readers", condition, 4]
                row += (
                    against(worst, MOST_STRANGERS, at_most=True),
                    f"{rightly_named(four[four['seconds'] == 3]):.1f}",
                )
            rows.append(row if name in TARGETS else [*row, "", ""])
    measures = (f"{measure} {seconds} s" for measure, seconds in COLUMNS)
    return table(
        ("condition", "%", *measures, "loss, crowd", "loss, readers", "strangers named", "rightly named"),
        rows,
    )


def two_at_once(contenders: dict[str, Contender]) -> str:
    rows = []
    for other_db in (0, -10):
        mixed = speaker_trials.overlapped("readers", 3, other_db)
        for name in TARGETS:
            system, (_, model) = contenders[name].system, contenders[name].stores["readers"][24][0]
            counts = np.zeros(4)
            for trial, other in mixed:
                best, confidence = system.answer(model, system.hear(trial.samples))
                counts[3 if confidence < model.threshold else (trial.speaker, other, best).index(best)] += 1
            rows.append((f"{other_db} dB", name, *(f"{100 * count / len(mixed):.1f}" for count in counts)))
    return table(("second voice", "%", "first named", "second named", "someone else", "unknown"), rows)


@contextmanager
def committee() -> Iterator[Talkwire]:
    embed = Encoder.__call__

    def remembered(encoder: Encoder, samples: Any) -> Any:
        return cached(f"{encoder.checksum:08x}", lambda audio: embed(encoder, audio), samples)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Encoder, "__call__", remembered):
        convert(None, file := Path(folder) / "resemblyzer.onnx")
        yield Talkwire("committee", encoder=str(file))


def main() -> None:
    with committee() as fused:
        systems = {"standard": Talkwire("standard"), "committee": fused, "Resemblyzer": Resemblyzer()}
        contenders = {name: Contender(system) for name, system in systems.items()}
        for condition in CONDITIONS:
            print(condition, file=sys.stderr)
            for corpus in ("crowd", "readers"):
                trials = speaker_trials.trials(corpus, condition)
                for contender in contenders.values():
                    contender.sit(corpus, condition, trials)
            if condition == CLEAN:
                publish("accuracy.md", "speakers", headline(contenders))
                publish("accuracy.md", "few_speakers", few_speakers(contenders))
                publish("accuracy.md", "one_accent", one_accent(contenders))
        publish("accuracy.md", "conditions", conditions(contenders))
        publish("accuracy.md", "two_at_once", two_at_once(contenders))


if __name__ == "__main__":
    main()
