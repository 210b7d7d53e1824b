"""A system's answers on a corpus's trials, and the measures of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.speaker.trials import Trial
from talkwire_nodes.speaker.model import Voices

Outcomes = NDArray[np.void]
Measure = Callable[[Outcomes], float]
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
_MOST_STORES = 28


class Contender:
    """A system with a corpus's speakers enrolled, all together and in sorted disjoint groups."""

    def __init__(self, system: Any, voices: Voices) -> None:
        self._system, self._voices, self._everyone = system, voices, system.enrol(voices)
        self.size = len(voices)

    def outcomes(self, trials: Sequence[Trial], *sizes: int, only_strangers: bool = False) -> list[Outcomes]:
        """For each size of store. With `only_strangers`, a store does not hear the other groups."""
        heard = [(trial, self._system.hear(trial.samples)) for trial in trials]
        return [self._outcomes(heard, size, only_strangers) for size in sizes]

    def _outcomes(self, heard: Sequence[tuple[Trial, Any]], size: int, only_strangers: bool) -> Outcomes:
        names, rows = list(self._voices), []
        groups = [names[begin : begin + size] for begin in range(0, len(names) - size + 1, size)]
        for group in groups[:: -(-len(groups) // _MOST_STORES)]:
            model = self._system.enrol({name: self._voices[name] for name in group}, self._everyone)
            threshold = getattr(model, "threshold", np.nan)
            for trial, window in heard:
                stranger = trial.speaker not in group
                if not (stranger and only_strangers and trial.speaker in self._voices):
                    best, confidence = self._system.answer(model, window)
                    right, named = best == trial.speaker, confidence >= threshold
                    rows.append((trial.person, trial.seconds, stranger, right, confidence, named))
        return np.array(rows, _OUTCOME)


def lasting(seconds: int, outcomes: Outcomes) -> Outcomes:
    return outcomes[outcomes["seconds"] == seconds]


def top_1(outcomes: Outcomes) -> float:
    return 100 * outcomes["right"][~outcomes["stranger"]].mean()


def open_set(outcomes: Outcomes) -> float:
    limit = np.quantile(outcomes["confidence"][outcomes["stranger"]], 0.95)
    return 100 * (outcomes["right"] & (outcomes["confidence"] > limit))[~outcomes["stranger"]].mean()


def strangers_named(outcomes: Outcomes) -> float:
    return 100 * outcomes["named"][outcomes["stranger"]].mean()


def rightly_named(outcomes: Outcomes) -> float:
    return 100 * (outcomes["named"] & outcomes["right"])[~outcomes["stranger"]].mean()


def interval(measure: Measure, outcomes: Outcomes) -> str:
    """95 %, from 500 draws of people with replacement, the enrolled and the strangers apart."""
    rng, kinds = np.random.default_rng(0), []
    for part in (outcomes[outcomes["stranger"] == stranger] for stranger in (False, True)):
        kinds.append([part[part["person"] == person] for person in np.unique(part["person"])])
    draws = [
        measure(np.concatenate([people[i] for people in kinds for i in rng.choice(len(people), len(people))]))
        for _ in range(500)
    ]
    return "[{:.0f}, {:.0f}]".format(*np.percentile(draws, (2.5, 97.5)))
