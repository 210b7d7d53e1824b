"""Prints what is needed to set the thresholds of enrolment's voice checks, from the calibration speakers.

Run `python -m train.speaker.enrolment AUDIO.npy` after the standard profile's parameters have changed. Each
threshold belongs just beyond the honest rows of its table. Common Voice gives some ids to several people, so
it only supplies pairs of different people. With `corrections` after the path, it prints instead what a
correction does for those speakers, by which `LENGTH_POWER` is chosen.
"""

import itertools
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.report import table
from bench.speaker import corrections
from bench.speaker.enrolment import by_telephone, call, elsewhere
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.model import quiet
from talkwire_nodes.speaker.standard import StandardModel
from talkwire_nodes.speaker.store import voice_checks
from talkwire_nodes.speaker.store.likeness import (
    LEAST_SECONDS,
    likeness,
    pooled,
    speech_terms,
    split,
    voiceprints,
)
from train.corpus import Archive
from train.speaker import speakers

_PERCENTILES = 0, 1, 5, 10, 50, 90, 95, 99, 100
_FIRST_S, _LATER_S, _LONG_S = 25, 15, 120
_LENGTHS_S = 8, 14, 30, _LONG_S
_STRANGERS = 5  # readers who are not enrolled when corrections are tried
_OTHERS = 4  # whose takes are added to each name
Found = defaultdict[tuple[str, str], list[float]]
"""The values of a threshold's measure, for each kind of audio."""


def _prints(samples: Floats) -> Floats:
    return voiceprints([speech_terms(samples)])


def _turns(samples: Floats) -> list[Floats]:
    size = corrections.TURN_S * RATE
    return [samples[at : at + size] for at in range(0, len(samples) - size + 1, size)]


def one_voice(found: Found, takes: Sequence[Floats]) -> None:
    rng = np.random.default_rng(0)
    for take, other in zip(takes, [*takes[1:], takes[0]], strict=True):
        brief = take[: _FIRST_S * RATE]
        for prints in map(_prints, (take, by_telephone(rng, brief), elsewhere(rng, brief))):
            for length in _LENGTHS_S:
                parts = (prints[at : at + length] for at in range(0, len(prints) - length // 2, length))
                found["ONE_VOICE", f"honest: up to {length} s"] += [split(part).likeness for part in parts]
        talk = call(rng, [take], [other]).sum(1)
        for kind, heard in {"conversation": talk, "by telephone": by_telephone(rng, talk)}.items():
            found["ONE_VOICE", kind].append(split(_prints(heard)).likeness)


def twins(found: Found, corpus: str, takes: Sequence[Floats]) -> None:
    voices = [pooled(_prints(take[: _FIRST_S * RATE])) for take in takes]
    pairs = itertools.combinations([voice for voice in voices if voice.seconds >= LEAST_SECONDS], 2)
    found["TWIN", f"honest: two people of {corpus}"] += [likeness(*pair) for pair in pairs]


def other_days(found: Found, firsts: Sequence[Floats], laters: Sequence[Floats]) -> None:
    rng = np.random.default_rng(0)
    for number, (first, later) in enumerate(zip(firsts, laters, strict=True)):
        model = StandardModel.train({"known": [first]}, quiet)
        takes = [
            ("honest: another day", later),
            ("honest: by telephone", by_telephone(rng, later)),
            ("honest: across a room", elsewhere(rng, later)),
            *(("another person", laters[number - step]) for step in range(1, 1 + _OTHERS)),
        ]
        for kind, take in takes:
            found["SAME_PERSON_ODDS", f"a take, {kind}"] += identify(model, take).scores.values()
            for turn in _turns(take):
                found["SAME_PERSON_ODDS", f"a turn, {kind}"] += identify(model, turn).scores.values()
        found["TWIN", "another day"].append(likeness(pooled(_prints(first)), pooled(_prints(later))))


def main(path: Path, of_corrections: bool) -> None:
    audio, corpora = Archive(path), defaultdict(list)
    found: Found = defaultdict(list)

    def take(session: np.ndarray, seconds: int) -> Floats:
        return np.concatenate([audio.samples(clip) for clip in speakers.first(session, seconds)])

    for (corpus, _), sessions in speakers.held_back(audio, "calibration").items():
        corpora[corpus].append(sessions)
    readers = corpora["librispeech"]
    if of_corrections:
        people = [
            corrections.Speaker([take(own[0], _FIRST_S)], _turns(take(own[1], _FIRST_S))) for own in readers
        ]
        strangers = [turn for one in people[:_STRANGERS] for turn in _turns(*one.enrolment) + one.turns]
        print(corrections.effects([one for one in people[_STRANGERS:] if one.turns], strangers))
        return
    for corpus in ("librispeech", "speechocean", "commonvoice"):
        takes = [take(own[0], _FIRST_S if corpus == "commonvoice" else _LONG_S) for own in corpora[corpus]]
        twins(found, corpus, takes)
        if corpus != "commonvoice":
            one_voice(found, takes)
    other_days(
        found, [take(own[0], _FIRST_S) for own in readers], [take(own[1], _LATER_S) for own in readers]
    )
    for name in ("ONE_VOICE", "SAME_PERSON_ODDS", "TWIN"):
        rows = [
            (kind, len(values), *(f"{value:.2f}" for value in np.percentile(values, _PERCENTILES)))
            for (threshold, kind), values in sorted(found.items())
            if threshold == name
        ]
        header = f"{name} is {getattr(voice_checks, name)}", "trials", *(f"{at} %" for at in _PERCENTILES)
        print(table(header, rows), end="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] == ["corrections"])
