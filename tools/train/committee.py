"""Makes the committee profile's parameters from background/. Run it again whenever `standard` changes.

    python -m train.committee [--cache FILE]

The encoder takes five minutes. With a cache of its embeddings, later runs take under one.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.special

from bench.report import table
from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker import fusion
from talkwire_nodes.speaker.committee import SHORTEST
from talkwire_nodes.speaker.encoder import open_encoder, windows
from talkwire_nodes.speaker.identify import speech_runs
from talkwire_nodes.speaker.model import STORES, leads
from talkwire_nodes.speaker.standard_features import is_narrow
from talkwire_nodes.speaker.standard_voices import unit
from talkwire_tools.resemblyzer import convert
from train import calibration
from train import committee_speech as speech
from train.standard import HELD_OUT, held_out_model

DIMENSIONS = 256
ENCODER_SAY = 1
"""The spread of the encoder's scores over that of the codebooks'.

Chosen on splits of the enrolment audio. A ratio fitted here would trust the codebooks too far: they were
trained on the same simulated channels, and a background speaker has only one real session.
"""


class Scored(NamedTuple):
    """Trials against speakers whom neither model has heard. Scores are [trials, speakers]."""

    standard: Floats
    encoder: Floats
    plain: Floats
    """From Resemblyzer's embedding alone, which stands in for any other encoder."""
    own: np.ndarray
    frames: Ints
    conditions: Ints
    seconds: Floats


def back_end(examples: speech.Examples, chosen: np.ndarray) -> dict[str, Floats]:
    """A linear discriminant, shrunk hard because the speakers are few; and the voices in its space."""
    vectors = fusion.add_views(examples.embeddings[chosen])
    mean, variances = vectors.mean(0), vectors.var(0)
    spread = np.sqrt(
        (variances + variances.reshape(-1, fusion.EMBEDDING).mean(1).repeat(fusion.EMBEDDING)) / 2
    )
    scaled = (vectors - mean) / spread
    members = (examples.voices[chosen] == np.unique(examples.voices[chosen])[:, None]).astype(np.float32)
    centres = members @ scaled / members.sum(1, keepdims=True)
    within = np.cov(scaled - members.T @ centres, rowvar=False)
    between = np.cov(centres, rowvar=False)
    shrunk = within + np.eye(len(within)) * within.diagonal().mean()
    ratios, directions = scipy.linalg.eigh(between + 0.25 * within, shrunk)
    projection = (directions[:, -DIMENSIONS:] * ratios[-DIMENSIONS:] ** 0.1 / spread[:, None]).astype(
        np.float32
    )
    fitted = {"mean": mean, "projection": projection, "lengths": np.ones(2, np.float32)}

    def cohort() -> Floats:
        return unit(members @ fusion.Calibrated(fitted).project(examples.embeddings[chosen]))

    pairs = np.triu_indices(len(members), 1)
    parts = map(unit, np.split(cohort(), [DIMENSIONS], 1))
    fitted["lengths"] = unit(np.array([(part @ part.T)[pairs].std() ** -0.5 for part in parts]))
    return fitted | {"cohort": cohort()}


def score(examples: speech.Examples, listen: speech.Listener) -> Iterator[Scored]:
    """For each store of each household."""
    held_out = np.isin(examples.speakers, np.unique(examples.speakers)[HELD_OUT])
    calibrated, plain = fusion.Calibrated(back_end(examples, ~held_out)), fusion.Fusion({})
    kind, rng = held_out_model(), np.random.default_rng(0)
    for enrolments, trials in speech.households():
        everyone = kind.train({str(i): [clip] for i, clip in enumerate(enrolments)}, lambda done, total: None)
        enrolled = [listen(windows(speech.speech_of(samples))) for samples in enrolments]
        prints = np.stack([calibrated.voiceprint(embeddings) for embeddings in enrolled])
        plain_prints = np.stack(
            [plain.voiceprint(embeddings[:, : fusion.EMBEDDING]) for embeddings in enrolled]
        )
        rows = []
        for trial in trials:
            for run in speech_runs(kind, [trial.samples]):
                if len(run) >= SHORTEST and not is_narrow(run):
                    embeddings = listen(windows(speech.speech_of(trial.samples)))
                    scores = (
                        calibrated.scores(embeddings, prints),
                        plain.scores(embeddings[:, : fusion.EMBEDDING], plain_prints),
                    )
                    rows.append((run, *scores, trial.speaker, len(run), trial.condition, trial.seconds))
        runs, *columns = zip(*rows, strict=True)
        encoder, plainly, speakers, frames, *cases = map(np.array, columns)
        for members in calibration.stores(rng, len(enrolments)):
            store = kind.train({str(i): [enrolments[i]] for i in members}, lambda done, total: None, everyone)
            standard = store.judge(np.stack(list(map(store.summarise, runs))), frames).scores
            yield Scored(
                standard,
                encoder[:, members],
                plainly[:, members],
                speakers[:, None] == members,
                frames,
                *cases,
            )


def calibrate(groups: list[Scored]) -> dict[str, Floats]:
    """Weights [STORES, short or long, standard or encoder or constant] for log odds, and their limits."""

    def spread(scores: list[Floats]) -> float:
        return float(
            np.concatenate(
                [(s - s.mean(1, keepdims=True))[~g.own] for s, g in zip(scores, largest, strict=True)]
            ).std()
        )

    largest = [group for group in groups if group.own.shape[1] == STORES[-1]]
    usual = np.concatenate([group.encoder[~group.own] for group in largest]).mean()
    ratio = ENCODER_SAY * spread([g.standard for g in largest]) / spread([g.encoder for g in largest])
    sets = []
    for group in groups:
        terms = np.stack(
            (group.standard + ratio * leads(group.encoder - usual), np.ones_like(group.encoder)), 2
        )
        terms = terms[:, :, None] * fusion.length_terms(group.frames)[:, None, :, None]
        sets.append(calibration.Trials(terms.reshape(*group.own.shape, 4), group.own, group.seconds))
    weights, thresholds = calibration.fit(sets)
    slopes, offsets = weights[:, ::2], weights[:, 1::2]
    return {
        "weights": np.stack((slopes, ratio * slopes, offsets), 2),
        "thresholds": thresholds,
        "usual": np.array(usual),
    }


def plain_weight(groups: list[Scored]) -> float:
    def loss(weight: float) -> float:
        return -sum(scipy.special.log_softmax(f.standard + weight * f.plain, 1)[f.own].sum() for f in groups)

    return scipy.optimize.minimize_scalar(loss, bounds=(0, 20)).x


def report(groups: list[Scored], fused: list[Floats], plainly: list[Floats]) -> str:
    conditions = np.concatenate([np.where(f.own.any(1), f.conditions, -1) for f in groups])
    seconds = np.concatenate([f.seconds for f in groups])
    cases = [(number, length) for length in (1, 3) for number in range(len(speech.CONDITIONS))]
    methods = {"standard": [f.standard for f in groups], "encoder": [f.encoder for f in groups]}
    rows = []
    for method, scores in (methods | {"committee": fused, "uncalibrated committee": plainly}).items():
        right = np.concatenate([s.argmax(1) == f.own.argmax(1) for s, f in zip(scores, groups, strict=True)])
        rows.append(
            [method, *(f"{100 * right[(conditions == c) & (seconds == s)].mean():.1f}" for c, s in cases)]
        )
    return table(["top-1, %", *(f"{speech.CONDITIONS[c]}, {s:g} s" for c, s in cases)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings between runs")
    with tempfile.TemporaryDirectory() as folder:
        convert(None, file := Path(folder) / "resemblyzer.onnx")
        listen = speech.Listener(open_encoder(str(file)), parser.parse_args().cache)
    examples = speech.examples(listen)
    groups = list(score(examples, listen))
    listen.save()
    fitted = calibrate(groups) | {"plain_weight": np.array(plain_weight(groups), np.float32)}
    largest = [group for group in groups if group.own.shape[1] == STORES[-1]]
    fused = [fusion.Calibrated(fitted).fuse(f.standard, f.encoder, f.frames) for f in largest]
    plainly = [fusion.Fusion(fitted).fuse(f.standard, f.plain, f.frames) for f in largest]
    print(report(largest, fused, plainly), fitted, sep="\n")
    projected = back_end(examples, np.ones(len(examples.speakers), bool))
    halved = {name: values.astype(np.float16) for name, values in projected.items()}
    np.savez_compressed(str(fusion.PARAMETERS), allow_pickle=False, **fitted, **halved)


if __name__ == "__main__":
    main()
