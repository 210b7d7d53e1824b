"""Makes the standard profile's parameters from background/ and noise/train: `python -m train.standard`.

A network cannot be calibrated on speakers whom it has learnt. So a second one is trained without every third
speaker, and the calibration and the threshold come from those. The two take about 25 minutes; what they give
is kept in the temporary folder, and `--afresh` discards it. New parameters need a new model version.
"""

import argparse
import functools
import itertools
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.speaker import standard
from talkwire_nodes.speaker.identify import speech_runs
from talkwire_nodes.speaker.model import RATE, STORES
from talkwire_nodes.speaker.standard import StandardModel, shortness, unpacked
from talkwire_nodes.speaker.standard_frames import Describer
from train import augment, calibration, standard_background, standard_network, standard_speech
from train.standard_speech import SPEEDS, Person

CACHE = Path(tempfile.gettempdir()) / "talkwire-train-standard"
STEPS = {"all": 10_000, "most": 5000}
HELD_OUT = slice(0, None, 3)
"""The background speakers whom `held_out_model` has never heard."""
HOUSES, ENROLLED_SHARE, TRIALS_S = 3, 0.65, (0.4, 0.6, 1.0, 1.0, 2.0, 3.0)


@functools.cache
def _people() -> list[list[Person]]:
    """Each speaker at each speed."""
    if not (file := CACHE / "people.pickle").exists():
        rng, embed = np.random.default_rng(0), standard_speech.teacher()
        voices = map(np.concatenate, augment.background().values())
        people = [[standard_speech.person(rng, voice, speed, embed) for speed in SPEEDS] for voice in voices]
        file.write_bytes(pickle.dumps(people))
    return pickle.loads(file.read_bytes())


def _cached(name: str, make: Callable[[], Mapping[str, Floats]]) -> dict[str, Floats]:
    if not (file := CACHE / f"{name}.npz").exists():
        CACHE.mkdir(exist_ok=True)
        np.savez(file, allow_pickle=False, **make())
    return dict(np.load(file))


def fitted(who: str) -> dict[str, NDArray[Any]]:
    """All but the calibration, from "all" of the speakers or from "most"."""
    left_out = range(len(augment.background()))[HELD_OUT] if who == "most" else ()

    def people(speeds: int) -> list[Person]:
        return [takes for i, person in enumerate(_people()) if i not in left_out for takes in person[:speeds]]

    def network() -> dict[str, Floats]:
        return standard_network.train(np.random.default_rng(1), people(len(SPEEDS)), STEPS[who])

    def everything() -> dict[str, Floats]:
        channels = standard_speech.Channels(np.random.default_rng(2))
        matrices = _cached(f"network-{who}", network) | standard_background.codebook(channels, people(1))
        return matrices | standard_background.units(channels, people(5), Describer(matrices))

    def centred() -> dict[str, Floats]:
        voices = [
            np.concatenate(clips)
            for i, clips in enumerate(augment.background().values())
            if i not in left_out
        ]
        return (matrices := _cached(who, everything)) | standard_background.centres(voices, matrices)

    return packed(_cached(f"centred-{who}", centred))


def packed(parameters: Mapping[str, Floats]) -> dict[str, NDArray[Any]]:
    """As they are stored: the whiteners in 8 bits, and the rest in 16."""
    stored: dict[str, NDArray[Any]] = {name: values.astype(np.float16) for name, values in parameters.items()}
    for name in ("whitener", "cell_whiteners"):
        steps = stored[f"{name}_steps"] = (
            np.abs(parameters[name]).max(-1, keepdims=True).astype(np.float32) / 127
        )
        stored[name] = np.rint(parameters[name] / steps).astype(np.int8)
    return stored


def model_with(parameters: Mapping[str, Floats]) -> type[StandardModel]:
    return type("OtherModel", (StandardModel,), {"background": staticmethod(lambda: parameters)})


def held_out_model() -> type[StandardModel]:
    """The shipped model as it would be without the speakers `HELD_OUT`, whose scores are therefore honest."""
    return model_with({**StandardModel.background(), **unpacked(fitted("most"))})


def in_house(number: int, samples: Floats) -> Floats:
    """Houses but the first have one room and microphone for all, which makes strangers sound alike."""
    if not number:
        return samples
    rng = np.random.default_rng(number)
    return augment.microphone(rng, augment.room(rng, samples, rng.uniform(0.2, 0.5), rng.uniform(0, 10)))


def _later(rng: Generator, samples: Floats) -> Iterator[Floats]:
    yield augment.microphone(rng, augment.add_noise(rng, samples, rng.uniform(25, 50)), 4)
    yield augment.degrade(rng, samples, telephone_share=0.3)


def trials(kind: type[StandardModel], house: int, children: bool) -> Iterator[calibration.Trials]:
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
                    rows.append((run, speaker, seconds))
    runs, speakers, lengths = zip(*rows, strict=True)
    counts = np.array(list(map(len, runs)), np.float32)[:, None]
    for members in calibration.stores(rng, len(voices)):
        store = kind.train({str(i): enrolments[str(i)] for i in members}, lambda done, total: None, model)
        scores = store.likeness(np.stack(list(map(store.summarise, runs))), counts)
        scores, short = np.broadcast_arrays(scores, shortness(counts))
        terms = np.stack((scores, np.ones_like(scores), scores * short, short), 2)
        yield calibration.Trials(terms, np.equal.outer(speakers, members), np.array(lengths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--afresh", action="store_true")
    torch.set_num_threads(1)
    if parser.parse_args().afresh:
        shutil.rmtree(CACHE, ignore_errors=True)
    kind = model_with(
        unpacked(fitted("most"))
        | dict.fromkeys(("calibration", "thresholds"), np.zeros(len(STORES), np.float32))
    )
    places = itertools.product(range(HOUSES), (False, True))
    weights, thresholds = calibration.fit([some for place in places for some in trials(kind, *place)])
    chosen = {"calibration": weights.reshape(-1, 2, 2), "thresholds": thresholds}
    np.savez_compressed(str(standard.PARAMETERS), allow_pickle=False, **fitted("all"), **chosen)


if __name__ == "__main__":
    main()
