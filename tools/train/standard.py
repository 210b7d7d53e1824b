"""Makes the standard profile's parameters from background/ and noise/train: `python -m train.standard`.

A network cannot be calibrated on speakers whom it has learnt. So a second one is trained without every third
speaker, and the calibration and the threshold come from those. The two take about 20 minutes; what they give
is kept in the temporary folder, and `--afresh` discards it. New parameters need a new model version.
"""

import argparse
import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.random import Generator
from sklearn.linear_model import LogisticRegression

from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker import standard
from talkwire_nodes.speaker.identify import speech_runs
from talkwire_nodes.speaker.model import RATE, STORES, open_set_confidence
from talkwire_nodes.speaker.standard import StandardModel, likeness, shortness
from talkwire_nodes.speaker.standard_frames import Describer
from train import augment, standard_background, standard_network

CACHE = Path(tempfile.gettempdir()) / "talkwire-train-standard"
STEPS = {"all": 8000, "most": 2000}
HELD_OUT = slice(0, None, 3)
"""The background speakers whom `held_out_model` has never heard."""
HOUSES, ENROLLED_SHARE, TRIALS_S = 3, 0.65, (0.4, 0.6, 1.0, 1.0, 2.0, 3.0)
PRIOR = 0.05
"""The weight of targets in the calibration."""
STRANGERS_NAMED = 0.03


class Trials(NamedTuple):
    likeness: Floats
    """[trials, speakers]"""
    frames: Ints
    speakers: Ints
    seconds: Floats


@functools.cache
def _people() -> list[list[standard_network.Takes]]:
    rng = np.random.default_rng(0)
    voices = map(np.concatenate, augment.background().values())
    return [
        [standard_network.takes(rng, voice, speed) for speed in standard_network.SPEEDS] for voice in voices
    ]


def _cached(name: str, make: Callable[[], Mapping[str, Floats]]) -> dict[str, Floats]:
    if not (file := CACHE / f"{name}.npz").exists():
        CACHE.mkdir(exist_ok=True)
        np.savez(file, allow_pickle=False, **make())
    return dict(np.load(file))


def fitted(who: str) -> dict[str, Floats]:
    """All but the calibration, from "all" of the speakers or from "most"."""
    left_out = range(len(augment.background()))[HELD_OUT] if who == "most" else ()

    def people(speeds: int) -> list[standard_network.Takes]:
        return [takes for i, person in enumerate(_people()) if i not in left_out for takes in person[:speeds]]

    def network() -> dict[str, Floats]:
        return standard_network.train(
            np.random.default_rng(1), people(len(standard_network.SPEEDS)), STEPS[who]
        )

    def everything() -> dict[str, Floats]:
        rng = np.random.default_rng(2)
        matrices = _cached(f"network-{who}", network) | standard_background.codebook(rng, people(1))
        return matrices | standard_background.units(rng, people(3), Describer(matrices))

    def centred() -> dict[str, Floats]:
        voices = [
            np.concatenate(clips)
            for i, clips in enumerate(augment.background().values())
            if i not in left_out
        ]
        return (matrices := _cached(who, everything)) | standard_background.centres(voices, matrices)

    return {name: values.astype(np.float16) for name, values in _cached(f"centred-{who}", centred).items()}


def model_with(parameters: Mapping[str, Floats]) -> type[StandardModel]:
    widened = {name: values.astype(np.float32) for name, values in parameters.items()}
    return type("OtherModel", (StandardModel,), {"background": staticmethod(lambda: widened)})


def held_out_model() -> type[StandardModel]:
    """The shipped model as it would be without the speakers `HELD_OUT`, whose scores are therefore honest."""
    return model_with({**StandardModel.background(), **fitted("most")})


def in_house(number: int, samples: Floats) -> Floats:
    """Houses but the first have one room and microphone for all, which makes strangers sound alike."""
    if not number:
        return samples
    rng = np.random.default_rng(number)
    return augment.microphone(rng, augment.room(rng, samples, rng.uniform(0.2, 0.5), rng.uniform(0, 10)))


def _later(rng: Generator, samples: Floats) -> Iterator[Floats]:
    yield augment.microphone(rng, augment.add_noise(rng, samples, rng.uniform(25, 50)), 4)
    yield augment.degrade(rng, samples, telephone_share=0.3)


def trials(kind: type[StandardModel], house: int, children: bool) -> Trials:
    """Children and adults were recorded in different ways, so neither are strangers to the other."""
    rng, rows = np.random.default_rng((house, children)), []
    held_out = list(augment.background().items())[HELD_OUT]
    voices = [
        in_house(house, np.concatenate(clips))
        for name, clips in held_out
        if name.startswith("child") == children
    ]
    cuts = [int(ENROLLED_SHARE * len(voice)) for voice in voices]
    enrolments = {str(i): [voice[:cut]] for i, (voice, cut) in enumerate(zip(voices, cuts, strict=True))}
    model = kind.train(enrolments, lambda done, total: None)
    for speaker, (voice, cut) in enumerate(zip(voices, cuts, strict=True)):
        for heard in _later(rng, voice[cut:]):
            for seconds in (seconds for seconds in TRIALS_S if seconds * RATE <= len(heard)):
                for run in speech_runs(kind, [augment.excerpt(rng, heard, int(seconds * RATE))]):
                    scores = likeness(model.summarise(run)[None], np.full((1, 1), len(run), np.float32))[0]
                    rows.append((scores, len(run), speaker, seconds))
    return Trials(*map(np.array, zip(*rows, strict=True)))


def _terms(some: Trials) -> Floats:
    """[trials, speakers, 4], in the order of the calibration's values."""
    scores, short = np.broadcast_arrays(some.likeness, shortness(some.frames[:, None].astype(np.float32)))
    return np.stack((scores, np.ones_like(scores), scores * short, short), 2)


def calibration(sets: list[Trials]) -> Floats:
    own = np.concatenate(
        [(some.speakers[:, None] == np.arange(some.likeness.shape[1])).ravel() for some in sets]
    )
    shares = np.where(own, PRIOR / own.mean(), (1 - PRIOR) / (1 - own.mean()))
    fit = LogisticRegression(C=1e3, fit_intercept=False, solver="newton-cholesky")
    fit.fit(np.concatenate([_terms(some).reshape(-1, 4) for some in sets]).astype(np.float64), own, shares)
    return (fit.coef_[0] - (0, scipy.special.logit(PRIOR), 0, 0)).reshape(2, 2).astype(np.float32)


def thresholds(sets: list[Trials], weights: Floats) -> Floats:
    """The least that few enough strangers reach, at 1 s and at 3 s, for each size of store."""
    rng, needed = np.random.default_rng(0), {}
    for enrolled in STORES:
        confidences, lengths = [], []
        for some in (some for some in sets if some.likeness.shape[1] > enrolled):
            odds = _terms(some) @ weights.ravel()
            for _ in range(10 * odds.shape[1]):
                chosen = rng.choice(odds.shape[1], enrolled, replace=False)
                strangers = ~np.isin(some.speakers, chosen)
                confidences.append(open_set_confidence(odds[strangers][:, chosen]))
                lengths.append(some.seconds[strangers])
        confidence, seconds = np.concatenate(confidences), np.concatenate(lengths)
        for length in (1, 3):
            needed[enrolled, length] = round(
                float(np.quantile(confidence[seconds == length], 1 - STRANGERS_NAMED)), 2
            )
    print("thresholds needed, by speakers and seconds:", needed)
    return np.array([max(needed[size, 1], needed[size, 3]) for size in STORES], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--afresh", action="store_true")
    if parser.parse_args().afresh:
        shutil.rmtree(CACHE, ignore_errors=True)
    kind = model_with(
        fitted("most") | {"calibration": np.zeros((2, 2), np.float32), "thresholds": np.zeros(3, np.float32)}
    )
    sets = [trials(kind, house, children) for house in range(HOUSES) for children in (False, True)]
    weights = calibration(sets)
    print("calibration:", weights.tolist())
    chosen = {"calibration": weights, "thresholds": thresholds(sets, weights)}
    np.savez_compressed(str(standard.PARAMETERS), allow_pickle=False, **fitted("all"), **chosen)


if __name__ == "__main__":
    main()
