"""From scores to log odds and a threshold, for each size of store."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.random import Generator
from sklearn.linear_model import LogisticRegression

from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker.model import STORES, open_set_confidence

PRIOR = 0.05
"""The weight of targets in the fit."""
STRANGERS_NAMED = (0.03, 0.02, 0.007)
"""For each of `STORES`. Longer enrolments than these, and crowds of one accent, come to about 0.05."""


class Trials(NamedTuple):
    """Against one store, by its speakers and by strangers."""

    terms: Floats
    """[trials, speakers, terms], of which the log odds are a weighted sum."""
    own: np.ndarray
    """[trials, speakers]: who was talking, if any of them."""
    seconds: Floats


def stores(rng: Generator, speakers: int) -> Iterator[Ints]:
    """Groups of each size, or as near as leaves some strangers."""
    for size in np.minimum(STORES, speakers - 2):
        yield from (rng.choice(speakers, size, replace=False) for _ in range(max(8, 24 // size)))


def fit(sets: Sequence[Trials]) -> tuple[Floats, Floats]:
    """The terms' weights [STORES, terms] and the thresholds [STORES]."""
    classes = np.searchsorted(STORES, [some.own.shape[1] for some in sets])
    by_size = [list(itertools.compress(sets, classes == number)) for number in range(len(STORES))]
    weights = np.stack(list(map(_weights, by_size)))
    return weights, np.array(list(map(_threshold, by_size, weights, STRANGERS_NAMED)), np.float32)


def _weights(sets: Sequence[Trials]) -> Floats:
    own = np.concatenate([some.own.ravel() for some in sets])
    terms = np.concatenate([some.terms.reshape(some.own.size, -1) for some in sets]).astype(np.float64)
    shares = np.where(own, PRIOR / own.mean(), (1 - PRIOR) / (1 - own.mean()))
    fitted = LogisticRegression(C=1e3, fit_intercept=False, solver="newton-cholesky").fit(terms, own, shares)
    constant = np.linalg.lstsq(terms, np.ones(len(own)))[0]
    return (fitted.coef_[0] - scipy.special.logit(PRIOR) * constant).astype(np.float32)


def _threshold(sets: Sequence[Trials], weights: Floats, share: float) -> float:
    """The least that few enough strangers reach, at 1 s and at 3 s."""
    confidence = np.concatenate([open_set_confidence(some.terms @ weights) for some in sets])
    seconds = np.concatenate([np.where(some.own.any(1), 0, some.seconds) for some in sets])
    needed = [float(np.quantile(confidence[seconds == length], 1 - share)) for length in (1, 3)]
    print(f"{sets[0].own.shape[1]} enrolled: weights {weights.round(2)}, thresholds {np.round(needed, 2)}")
    return round(max(needed), 2)
