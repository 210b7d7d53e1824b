"""The coding paper's two tables beside ours and G.726, and its sweeps of spread and neurons."""

import functools

import numpy as np
from matplotlib.figure import Figure

from bench.codec.measures import evaluation_clips, segment_snrs
from bench.codec.peers import g726
from bench.report import PLOTS, against, publish, table
from talkwire.frames import Floats
from talkwire_nodes.codec import Encoder
from talkwire_nodes.codec.coding import Predictor

BITS = (2, 3, 4, 5)
# Faundez-Zanuy (2003): (predictor, spread, deltas) -> mean and deviation of SEGSNR for each of BITS.
PAPER: dict[tuple[Predictor, float, bool], tuple[tuple[float, float], ...]] = {
    ("rbf1", 0.22, False): ((11.65, 7.63), (18.40, 6.56), (23.69, 6.12), (28.22, 6.34)),
    ("rbf1", 0.22, True): ((10.94, 7.21), (18.99, 6.13), (23.40, 6.05), (28.13, 6.14)),
    ("rbf1", 0.4, False): ((12.05, 8.88), (19.18, 7.94), (24.33, 7.20), (29.16, 7.28)),
    ("rbf1", 0.4, True): ((12.21, 8.36), (19.17, 7.71), (24.47, 6.99), (29.29, 6.95)),
    ("rbf2", 0.4, False): ((13.75, 5.96), (20.23, 6.41), (25.35, 6.57), (30.22, 6.90)),
    ("rbf2", 0.4, True): ((14.05, 5.78), (20.60, 6.22), (25.69, 6.63), (30.42, 6.86)),
    ("committee", 0.22, False): ((13.46, 6.58), (19.97, 6.13), (25.19, 6.18), (29.91, 6.43)),
    ("committee", 0.22, True): ((13.66, 6.12), (20.05, 5.80), (25.15, 6.00), (29.87, 6.35)),
    ("committee", 0.4, False): ((13.57, 7.27), (20.21, 7.02), (25.52, 6.87), (30.22, 7.03)),
    ("committee", 0.4, True): ((13.88, 6.90), (20.60, 6.56), (25.69, 6.80), (30.42, 6.92)),
}
_NAMES = {"rbf1": "RBF-1, spread {}", "rbf2": "RBF-2", "committee": "RBF-1, spread {}, and RBF-2"}
_HEADER = ("predictor", "inputs", "from", *(f"{bits} bits" for bits in BITS))
_clips = functools.cache(evaluation_clips)


def coded(
    clip: Floats, bits: int, predictor: Predictor, delta: bool, spread: float, neurons: int = 20
) -> Floats:
    encoder = Encoder(8000, mode="paper", bits=bits, predictor=predictor, delta=delta)
    encoder.streams.states.array[["spread", "neurons"]] = spread, neurons
    encoder.process(clip)
    return encoder.reconstruction


def cell(decoded: list[Floats], target: float = 0) -> str:
    snrs = np.concatenate(list(map(segment_snrs, _clips(8000), decoded)))
    mean = float(snrs.mean())
    return f"{against(mean, target, digits=2) if target else f'{mean:.2f}'} ± {snrs.std():.2f}"


def beside_the_paper(*predictors: Predictor) -> list[tuple[str, ...]]:
    rows = []
    for (predictor, spread, delta), published in PAPER.items():
        if predictor in predictors:
            cells = [
                cell(
                    [coded(clip, bits, predictor, delta, spread) for clip in _clips(8000)],
                    mean if predictor == "rbf2" and delta else 0,
                )
                for bits, (mean, _) in zip(BITS, published, strict=True)
            ]
            rows.append((_NAMES[predictor].format(spread), "x and Δ" if delta else "x", "Talkwire", *cells))
            rows.append(
                ("", "", "paper", *(f"{mean:.2f} ± {deviation:.2f}" for mean, deviation in published))
            )
    return rows


def baselines() -> list[tuple[str, ...]]:
    linear = (cell([coded(clip, bits, "lpc", False, 0) for clip in _clips(8000)]) for bits in BITS)
    standard = (cell([g726(clip, 8 * bits)[0] for clip in _clips(8000)]) for bits in BITS)
    return [("LPC-10", "x", "Talkwire", *linear), ("G.726", "", "ffmpeg", *standard)]


def plot_sweeps() -> None:
    clip = _clips(8000)[0][: 3 * 8000]
    spreads, counts = np.geomspace(0.011, 1.2, 14), (5, 10, 15, 20, 30, 40, 50, 75, 100)
    sweeps: dict[str, tuple[str, Predictor, list[tuple[float, int]]]] = {
        "RBF-1, 50 neurons": ("spread", "rbf1", [(spread, 50) for spread in spreads]),
        "RBF-1, 20 neurons": ("spread", "rbf1", [(spread, 20) for spread in spreads]),
        "RBF-1, spread 0.22": ("neurons", "rbf1", [(0.22, count) for count in counts]),
        "RBF-2": ("neurons", "rbf2", [(0, count) for count in counts]),
    }
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    for axes, (title, (swept, predictor, points)) in zip(
        figure.subplots(1, 4, sharey=True), sweeps.items(), strict=True
    ):
        for delta, label in ((False, "samples"), (True, "samples and deltas")):
            snrs = [segment_snrs(clip, coded(clip, 4, predictor, delta, *point)).mean() for point in points]
            axes.plot([point[swept == "neurons"] for point in points], snrs, ".-", label=label)
        axes.set(title=title, xlabel=swept)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("SEGSNR at 4 bits, dB")
    figure.axes[0].legend()
    PLOTS.mkdir(exist_ok=True)
    figure.savefig(PLOTS / "codec-paper-sweeps.png", dpi=90)


if __name__ == "__main__":
    publish("codec-paper.md", "codec_paper_1", table(_HEADER, beside_the_paper("rbf1", "rbf2") + baselines()))
    publish("codec-paper.md", "codec_paper_2", table(_HEADER, beside_the_paper("committee")))
    plot_sweeps()
