"""The GVQ paper's Table 1 and figures 1 to 3, on the 112 speakers of crowd/."""

import functools
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from bench.report import CORPUS, PLOTS, against, hardware, publish, table
from talkwire.frames import Floats
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker import gvq
from talkwire_nodes.speaker.codebooks import Codebooks
from talkwire_nodes.speaker.model import quiet
from talkwire_nodes.speaker.paper import CODES, TRAINING, PaperModel, speech_vectors

SIZES = (4, 8, 16, 32)
PAPER = {"LBG": (49.5, 56.0, 64.1, 70.2), "GMM": (68.2, 75.2, 78.4, 79.6), "GVQ": (74.3, 79.8, 85.9, 86.5)}
TRIALS, TRIAL_FRAMES = 5, 60
PLAIN = gvq.Gvq(group=3, epochs=4)
"""The paper's rule, with no margin."""


class Experiment:
    """Every third utterance of a speaker is held out, and the first trials are cut from those joined."""

    def __init__(self) -> None:
        self.voices: dict[str, list[Floats]] = {}
        self.training, trials, owners = [], [], []
        for speaker, folder in enumerate(sorted((CORPUS / "crowd" / "enrol").iterdir())):
            files = [*folder.glob("*.flac"), *(CORPUS / "crowd" / "test" / folder.name).glob("*.flac")]
            clips = [read_audio(file, RATE) for file in sorted(files, key=lambda file: file.name)]
            held_out = np.concatenate([speech_vectors(clip) for clip in clips[2::3]])
            del clips[2::3]
            self.voices[folder.name] = clips
            self.training.append(np.concatenate([speech_vectors(clip) for clip in clips]))
            count = min(TRIALS, len(held_out) // TRIAL_FRAMES)
            trials.append(held_out[: count * TRIAL_FRAMES])
            owners += [speaker] * count
        self.frames, self.owners = np.concatenate(trials), np.array(owners)
        self.lbg = {size: np.stack([gvq.lbg(frames, size) for frames in self.training]) for size in SIZES}
        self.costs = functools.cache(self._costs)

    def _costs(self, size: int, settings: gvq.Gvq | None = None) -> Floats:
        """[frames, speakers], under LBG's codebooks or GVQ's."""
        codes = gvq.gvq(self.lbg[size], self.training, settings) if settings else self.lbg[size]
        return Codebooks(codes).distortions(self.frames)

    def mixture_costs(self, size: int) -> Floats:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixtures = [
                GaussianMixture(size, covariance_type="diag", random_state=0).fit(frames.astype(np.float64))
                for frames in self.training
            ]
        return -np.stack([mixture.score_samples(self.frames) for mixture in mixtures], 1)

    def hits(self, costs: Floats) -> np.ndarray:
        return costs.reshape(len(self.owners), TRIAL_FRAMES, -1).sum(1).argmin(1) == self.owners

    def trial_rate(self, size: int, settings: gvq.Gvq | None = None) -> float:
        return 100 * self.hits(self.costs(size, settings)).mean()

    def frame_rate(self, size: int, settings: gvq.Gvq | None = None) -> float:
        return 100 * np.mean(self.costs(size, settings).argmin(1) == self.owners.repeat(TRIAL_FRAMES))

    def with_interval(self, hits: np.ndarray) -> str:
        right, tried = np.bincount(self.owners, hits), np.bincount(self.owners)
        draws = np.random.default_rng(0).integers(len(tried), size=(2000, len(tried)))
        low, high = np.percentile(100 * right[draws].sum(1) / tried[draws].sum(1), (2.5, 97.5))
        return f"{100 * hits.mean():.1f} ({low:.0f}-{high:.0f})"


def table_one(experiment: Experiment) -> str:
    ours: dict[str, Callable[[int], Floats]] = {
        "LBG": experiment.costs,
        "GMM": experiment.mixture_costs,
        "GVQ": lambda size: experiment.costs(size, PLAIN),
    }
    rows: list[list[object]] = []
    for method, costs in ours.items():
        rows.append([f"{method}, paper", *PAPER[method]])
        rows.append(
            [f"{method}, ours", *(experiment.with_interval(experiment.hits(costs(n))) for n in SIZES)]
        )
    with_margin = (experiment.with_interval(experiment.hits(experiment.costs(n, TRAINING))) for n in SIZES)
    rows.append(["GVQ with a margin, ours", *with_margin])
    for method, settings in (("GVQ", PLAIN), ("GVQ with a margin", TRAINING)):
        gains = [experiment.trial_rate(size, settings) - experiment.trial_rate(size) for size in SIZES]
        rows.append([f"{method}: gain over LBG", *(against(gain, 5) for gain in gains)])
    began = time.process_time()
    PaperModel.train(experiment.voices, quiet)
    training = against(time.process_time() - began, 20, " s", at_most=True)
    return (
        f"{table(['% right, by codes or Gaussians', *SIZES], rows)}\n\n"
        f"{len(experiment.owners)} trials. Training the profile's {len(experiment.voices)} x {CODES} codes "
        f"from audio takes {training} of one core: {hardware()}."
    )


def draw(
    axes: Axes, x: Sequence[int], lines: Mapping[str, Sequence[float]], xlabel: str, ylabel: str
) -> None:
    for label, values in lines.items():
        axes.plot(range(len(x)), values, "k--" if label == "LBG" else "o-", label=label)
    axes.set(xticks=range(len(x)), xticklabels=x, xlabel=xlabel, ylabel=f"{ylabel} right, %")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def plot_figures(experiment: Experiment) -> None:
    figures = [Figure((width, 3.4), layout="constrained") for width in (8, 6, 6)]
    frames, trials = figures[0].subplots(1, 2)
    methods = {"LBG": None, "LVQ": replace(PLAIN, group=1)}
    for axes, rate, unit in (
        (frames, experiment.frame_rate, "frames"),
        (trials, experiment.trial_rate, "trials"),
    ):
        draw(
            axes, SIZES, {name: [rate(n, how) for n in SIZES] for name, how in methods.items()}, "codes", unit
        )

    epochs = (1, 2, 3, 4, 5)
    lines = {"LBG": [experiment.trial_rate(8)] * len(epochs)}
    for alpha in (0.01, 0.05, 0.2):
        runs = (replace(PLAIN, group=4, rate=alpha, epochs=count) for count in epochs)
        lines[f"rate {alpha}"] = [experiment.trial_rate(8, settings) for settings in runs]
    draw(figures[1].subplots(), epochs, lines, "epochs (8 codes, groups of 4)", "trials")

    groups = {"LBG": None} | {f"N = {n}": replace(PLAIN, group=n) for n in (1, 2, 4, 8)}
    groups["N = 4, consecutive"] = replace(PLAIN, group=4, consecutive=True)
    lines = {name: [experiment.trial_rate(n, how) for n in SIZES] for name, how in groups.items()}
    draw(figures[2].subplots(), SIZES, lines, "codes", "trials")

    PLOTS.mkdir(exist_ok=True)
    for number, figure in enumerate(figures, 1):
        figure.savefig(PLOTS / f"gvq-figure-{number}.png", dpi=80)


def main() -> None:
    experiment = Experiment()
    publish("gvq-paper.md", "gvq_paper", table_one(experiment))
    plot_figures(experiment)


if __name__ == "__main__":
    main()
