"""Makes the committee profile's parameters from background/. Run it again whenever `standard` changes.

    python -m train.committee [--cache FILE]

The encoder takes five minutes. With a cache of its embeddings, later runs take under one.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.special
from sklearn.linear_model import LogisticRegression

from bench.report import table
from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker import fusion
from talkwire_nodes.speaker.committee import HOP, SHORTEST, CommitteeModel
from talkwire_nodes.speaker.encoder import open_encoder, windows
from talkwire_nodes.speaker.identify import speech_runs
from talkwire_nodes.speaker.model import STORES, open_set_confidence
from talkwire_tools.resemblyzer import convert
from train import committee_speech as speech
from train.standard import HELD_OUT, held_out_model

DIMENSIONS = 256
ENCODER_SAY = 2
"""The spread of the encoder's scores over that of the codebooks': its two parts each get an equal say.

A fitted ratio does no better here, and trusts the codebooks too far: they were trained on the same simulated
channels, and a background speaker has only one real session.
"""
PRIOR = 0.05
"""The weight of targets in the calibration."""
STRANGERS_NAMED = 0.03
"""Below the limit of 0.05, as other speech will differ."""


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
        return fusion.unit(members @ fusion.Calibrated(fitted).project(examples.embeddings[chosen]))

    pairs = np.triu_indices(len(members), 1)
    parts = map(fusion.unit, np.split(cohort(), [DIMENSIONS], 1))
    fitted["lengths"] = fusion.unit(np.array([(part @ part.T)[pairs].std() ** -0.5 for part in parts]))
    return fitted | {"cohort": cohort()}


def score(examples: speech.Examples, listen: speech.Listener) -> list[Scored]:
    held_out = np.isin(examples.speakers, np.unique(examples.speakers)[HELD_OUT])
    calibrated, plain = fusion.Calibrated(back_end(examples, ~held_out)), fusion.Fusion({})
    kind, groups = held_out_model(), []
    for enrolments, trials in speech.households():
        speakers = np.arange(len(enrolments))
        standard = kind.train({str(i): [enrolments[i]] for i in speakers}, lambda done, total: None)
        enrolled = [listen(windows(speech.speech_of(samples))) for samples in enrolments]
        prints = np.stack([calibrated.voiceprint(embeddings) for embeddings in enrolled])
        plain_prints = np.stack(
            [plain.voiceprint(embeddings[:, : fusion.EMBEDDING]) for embeddings in enrolled]
        )
        rows = []
        for trial in trials:
            for run in speech_runs(CommitteeModel, [trial.samples]):
                if len(run) >= SHORTEST:
                    embeddings = listen(windows(speech.speech_of(trial.samples)))
                    sums = standard.summarise(np.ascontiguousarray(run[:, :-HOP]))
                    scores = (
                        standard.judge(sums[None], np.array([len(run)])).scores[0],
                        calibrated.scores(embeddings, prints),
                        plain.scores(embeddings[:, : fusion.EMBEDDING], plain_prints),
                    )
                    rows.append(
                        (*scores, speakers == trial.speaker, len(run), trial.condition, trial.seconds)
                    )
        groups.append(Scored(*map(np.array, zip(*rows, strict=True))))
    return groups


def weights(groups: list[Scored]) -> Floats:
    """[short or long, standard or encoder or constant], which make the sum a log likelihood ratio."""

    def spread(scores: list[Floats]) -> float:
        others = [(s - s.mean(1, keepdims=True))[~group.own] for s, group in zip(scores, groups, strict=True)]
        return float(np.concatenate(others).std())

    ratio = ENCODER_SAY * spread([g.standard for g in groups]) / spread([g.encoder for g in groups])
    terms = [
        np.stack((g.standard + ratio * g.encoder, np.ones_like(g.encoder)), 2)[:, :, None]
        * fusion.length_terms(g.frames)[:, None, :, None]
        for g in groups
    ]
    own = np.concatenate([group.own.ravel() for group in groups])
    shares = np.where(own, PRIOR / own.mean(), (1 - PRIOR) / (1 - own.mean()))
    fitted = LogisticRegression(C=1e3, fit_intercept=False, max_iter=1000, solver="newton-cholesky")
    fitted.fit(np.concatenate([some.reshape(-1, 4) for some in terms]).astype(np.float64), own, shares)
    slopes, offsets = fitted.coef_.reshape(2, 2).T
    return np.stack((slopes, ratio * slopes, offsets - scipy.special.logit(PRIOR)), 1).astype(np.float32)


def plain_weight(groups: list[Scored]) -> float:
    def loss(weight: float) -> float:
        return -sum(scipy.special.log_softmax(f.standard + weight * f.plain, 1)[f.own].sum() for f in groups)

    return scipy.optimize.minimize_scalar(loss, bounds=(0, 20)).x


def thresholds(groups: list[Scored], fused: list[Floats]) -> Floats:
    """The least that few enough strangers reach, at 1 s and at 3 s, for each size of store."""
    rng, needed = np.random.default_rng(0), []
    for enrolled in STORES:
        confidences, cases = [], []
        for group, scores in zip(groups, fused, strict=True):
            for _ in range(240 // enrolled if enrolled < scores.shape[1] else 0):
                chosen = rng.choice(scores.shape[1], enrolled, replace=False)
                strangers = ~group.own[:, chosen].any(1)
                confidences.append(open_set_confidence(scores[strangers][:, chosen]))
                cases.append(group.seconds[strangers])
        confidence, case = np.concatenate(confidences), np.concatenate(cases)
        needed += [np.quantile(confidence[case == one], 1 - STRANGERS_NAMED) for one in (1, 3)]
    print("thresholds needed, by speakers and length:", np.round(needed, 2))
    return np.reshape(needed, (-1, 2)).max(1).round(2).astype(np.float32)


def report(groups: list[Scored], fused: list[Floats], plainly: list[Floats]) -> str:
    conditions, seconds = (
        np.concatenate([getattr(f, key) for f in groups]) for key in ("conditions", "seconds")
    )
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
    with tempfile.TemporaryDirectory() as grouper:
        convert(None, file := Path(grouper) / "resemblyzer.onnx")
        listen = speech.Listener(open_encoder(str(file)), parser.parse_args().cache)
    examples = speech.examples(listen)
    groups = score(examples, listen)
    listen.save()
    fitted = {"weights": weights(groups), "plain_weight": np.array(plain_weight(groups), np.float32)}
    fused = [fusion.Calibrated(fitted).fuse(f.standard, f.encoder, f.frames) for f in groups]
    plainly = [fusion.Fusion(fitted).fuse(f.standard, f.plain, f.frames) for f in groups]
    fitted["thresholds"] = thresholds(groups, fused)
    print(report(groups, fused, plainly), fitted, sep="\n")
    projected = back_end(examples, np.ones(len(examples.speakers), bool))
    halved = {name: values.astype(np.float16) for name, values in projected.items()}
    np.savez_compressed(str(fusion.PARAMETERS), allow_pickle=False, **fitted, **halved)


if __name__ == "__main__":
    main()
