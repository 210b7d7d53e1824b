"""The weights of the calibration's terms and the thresholds, for each size of store."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker.model import STORES, open_set_confidence, quiet
from talkwire_nodes.speaker.runs import speech_runs
from talkwire_nodes.speaker.standard import StandardModel
from talkwire_nodes.speaker.standard.calibration import EXPERTS, OF_NARROWNESS, TERM_COUNT
from train.corpus import Archive
from train.speaker import households

PRIOR = 0.1
"""The weight of targets in the fit."""
STRANGERS_NAMED = 0.03
"""At the threshold, where strangers share a language or a channel: in the mean household, and pooled."""
_LEAST_FRAMES, _LEAST_STRANGERS, _STRANGERS_WINDOWS = 10, 4, 250
_MOST_DRAWS = 8  # of each corpus into stores; with fewer, the small corpora make the thresholds swing


class Heard(NamedTuple):
    """A household of all the held-back people, and its model's evidence for each window."""

    corpora: NDArray[np.str_]
    """Of each person."""
    arrays: dict[str, NDArray[Any]]
    sums: Floats
    frames: Ints
    speakers: Ints
    conditions: NDArray[np.str_]
    seconds: Floats


class Trials(NamedTuple):
    """Against one store, by its speakers and by strangers from the same corpus."""

    household: tuple[str, str]
    """The channel of enrolment, and the corpus."""
    terms: Floats
    """[trials, speakers, terms], of which the log odds are a weighted sum."""
    own: NDArray[np.bool_]
    """[trials, speakers]: who was talking, if any of them."""
    conditions: NDArray[np.str_]
    seconds: Floats


def none() -> dict[str, Floats]:
    """A calibration that names nobody, with which the other parameters can be loaded."""
    return {
        "calibration": np.zeros((len(STORES), EXPERTS, TERM_COUNT), np.float32),
        "thresholds": np.ones(len(STORES), np.float32),
    }


def hear(audio: Archive, path: Path) -> None:
    people, heard = households.people(audio), {}
    for channel in households.CHANNELS:
        enrolments, trials = households.household(audio, people, channel)
        model = StandardModel.train({str(i): [clip] for i, clip in enumerate(enrolments)}, quiet)
        rows = [
            (model.summarise(run.rows), len(run.rows), trial.speaker, trial.condition, trial.seconds)
            for trial in trials
            for run in speech_runs(StandardModel, [trial.samples])
            if len(run.rows) >= _LEAST_FRAMES
        ]
        corpora = np.array([person.corpus for person in people])
        heard[channel] = Heard(corpora, model.arrays(), *map(np.array, zip(*rows, strict=True)))
    path.write_bytes(pickle.dumps(heard))


def fit(heard: Mapping[str, Heard]) -> dict[str, Floats]:
    weights, thresholds = [], []
    for size in STORES:
        drawn = (some for channel, own in heard.items() for some in _trials(channel, own, size))
        sets, judges = zip(*drawn, strict=True)
        weights.append(np.stack([_expert(sets, same_day) for same_day in (False, True)]))
        thresholds.append(fit_threshold(sets, (judge(weights[-1]) for judge in judges)))
        print(f"{size} enrolled: threshold {thresholds[-1]}, weights {weights[-1].round(2)}")
    return {"calibration": np.array(weights), "thresholds": np.array(thresholds, np.float32)}


def stores(heard: Heard, size: int) -> Iterator[tuple[str, Ints, StandardModel]]:
    """Each store's corpus, members and model. Everybody is enrolled about equally often.

    A small corpus gives stores of at least half the size.
    """
    rng = np.random.default_rng(0)
    everyone = StandardModel.load([str(i) for i in range(len(heard.corpora))], heard.arrays)
    for corpus in np.unique(heard.corpora).tolist():
        people = np.flatnonzero(heard.corpora == corpus)
        count = min(size, len(people) - _LEAST_STRANGERS)
        for _ in range(min(size, _MOST_DRAWS) if 2 * count >= size else 0):
            for members in rng.permutation(people)[: len(people) // count * count].reshape(-1, count):
                yield (
                    corpus,
                    members,
                    StandardModel.train(dict.fromkeys(map(str, members), ()), quiet, everyone),
                )


def _trials(channel: str, heard: Heard, size: int) -> Iterator[tuple[Trials, Callable[[Floats], Floats]]]:
    """Each store's trials, and what gives their log odds under any weights."""
    rng = np.random.default_rng(0)
    for corpus, members, store in stores(heard, size):
        theirs = heard.corpora[heard.speakers] == corpus
        some = theirs & (rng.random(len(theirs)) * theirs.sum() < _STRANGERS_WINDOWS)
        rows = np.flatnonzero(np.isin(heard.speakers, members) | some)
        judge = partial(store.log_odds, heard.sums[rows], heard.frames[rows])
        terms = np.stack([judge(one[None]) for one in np.eye(TERM_COUNT, dtype=np.float32)], 2)
        own = heard.speakers[rows, None] == members
        yield Trials((channel, corpus), terms, own, heard.conditions[rows], heard.seconds[rows]), judge


def fit_weights(sets: Sequence[Trials], importances: Iterable[NDArray[np.float64]]) -> Floats:
    """By logistic regression, with an importance for each trial. The first term is the constant."""
    own = np.concatenate([some.own.ravel() for some in sets])
    terms = np.concatenate([some.terms.reshape(some.own.size, -1) for some in sets]).astype(np.float64)
    shares = np.concatenate(
        [each.repeat(some.own.shape[1]) for some, each in zip(sets, importances, strict=True)]
    )
    shares *= len(own) * np.where(own, PRIOR / shares[own].sum(), (1 - PRIOR) / shares[~own].sum())
    fitted = LogisticRegression(C=1e3, solver="newton-cholesky").fit(terms[:, 1:], own, shares)
    return np.r_[fitted.intercept_ - scipy.special.logit(PRIOR), fitted.coef_[0]].astype(np.float32)


def _expert(sets: Sequence[Trials], same_day: bool) -> Floats:
    """With even prior odds of either expert. That of the same day knows nothing of telephones."""
    if same_day:
        heard = ~np.isin(np.arange(TERM_COUNT), OF_NARROWNESS)
        sets = [some._replace(terms=some.terms * heard) for some in sets if some.household[0] != "telephone"]
    counted = (
        np.where(
            some.own.any(1),
            (some.conditions == "same day") == same_day,
            (some.conditions != "telephone") | (not same_day),
        )
        for some in sets
    )
    weights = fit_weights(sets, map(np.multiply, map(_importance, sets), counted))
    weights[0] -= np.log(EXPERTS)
    return weights


def _importance(trials: Trials) -> NDArray[np.float64]:
    """Most speech comes by the microphone of enrolment. Some of Common Voice's ids are several people."""
    channel, corpus = trials.household
    usual = np.isin(trials.conditions, ("same day", "other day")) & (channel == "own")
    return np.where(usual, 3.0, 1.0) * (0.4 if corpus == "commonvoice" else 1)


def fit_threshold(sets: Sequence[Trials], odds: Iterable[Floats]) -> float:
    """The least that few enough strangers reach at 1 s and 3 s. Common Voice's are too easy to count."""
    hard: dict[tuple[str, str], list[Floats]] = {}
    for some, found in zip(sets, odds, strict=True):
        if some.household[1] != "commonvoice":
            unchanged = ("telephone",) if some.household[0] == "telephone" else ("same day", "other day")
            strangers = ~some.own.any(1) & np.isin(some.seconds, (1, 3)) & np.isin(some.conditions, unchanged)
            hard.setdefault(some.household, []).append(open_set_confidence(found[strangers]))
    candidates = np.arange(1, 100) / 100
    named = [np.concatenate(own)[:, None] >= candidates for own in hard.values()]
    shares = np.maximum(np.mean([own.mean(0) for own in named], 0), np.concatenate(named).mean(0))
    return float(candidates[np.argmax(shares <= STRANGERS_NAMED)])
