"""How well a store's speakers are told apart, and from strangers, on labelled recordings."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.outputs import whole_file

STRANGERS_NAMED = 0.05
"""The share of strangers that a suggested threshold lets through."""


class Trial(NamedTuple):
    truth: str | None
    """None for a stranger."""
    best: str
    confidence: float

    def answer(self, threshold: float) -> str | None:
        return self.best if self.confidence >= threshold else None


def windows(blocks: Iterable[Floats], size: int) -> Iterator[Floats]:
    """Consecutive pieces of `size` samples. The remainder counts if it is half as long, or all there is."""
    held, count = np.empty(0, np.float32), 0
    for block in blocks:
        held = np.concatenate((held, block))
        while len(held) >= size:
            yield held[:size]
            held, count = held[size:], count + 1
    if not count or 2 * len(held) >= size:
        yield held


def suggest_threshold(strangers: Sequence[float], default: float) -> float | None:
    """The lowest threshold, in thousandths, that a new stranger passes with a chance of `STRANGERS_NAMED`.

    That is an order statistic of the strangers' confidences. Where there are too few to give it, the
    suggestion is to refuse them all, and never to go below the default.
    """
    if not strangers:
        return None
    rank = math.ceil((len(strangers) + 1) * (1 - STRANGERS_NAMED))
    above = min(1.0, math.floor(sorted(strangers)[min(rank, len(strangers)) - 1] * 1000 + 1) / 1000)
    return above if rank <= len(strangers) else max(above, default)


def rates(trials: Sequence[Trial], threshold: float) -> dict[str, Any]:
    """Shares of the enrolled speakers' trials, and of the strangers'. A share of no trials is None."""
    own = [(trial.truth, trial.answer(threshold)) for trial in trials if trial.truth]
    return {
        "threshold": threshold,
        "right": share(answer == truth for truth, answer in own),
        "wrong": share(answer not in (truth, None) for truth, answer in own),
        "unknown": share(answer is None for _, answer in own),
        "strangers_named": share(trial.confidence >= threshold for trial in trials if not trial.truth),
    }


def share(outcomes: Iterable[bool]) -> float | None:
    counts = Counter(outcomes)
    return counts[True] / counts.total() if counts else None


def plot_confusion(trials: Sequence[Trial], threshold: float, path: Path) -> None:
    from matplotlib.figure import Figure

    counts = Counter((trial.truth, trial.answer(threshold)) for trial in trials)
    names = sorted({name for pair in counts for name in pair if name})
    place = {name: index for index, name in enumerate([*names, None])}
    matrix = np.zeros((len(place), len(place)))
    for (truth, answer), count in counts.items():
        matrix[place[truth], place[answer]] = count
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    inches = min(4 + 0.2 * len(place), 20)
    figure = Figure((inches + 1, inches), layout="constrained")
    axes = figure.add_subplot(title=f"At a threshold of {threshold:g}", xlabel="answer", ylabel="who talked")
    figure.colorbar(axes.imshow(shares, vmin=0, vmax=1, cmap="Blues"), label="share of the row", shrink=0.7)
    labels = [name if len(name) <= 24 else f"{name[:23]}…" for name in names]
    axes.set_xticks(range(len(place)), [*labels, "unknown"], rotation=90, parse_math=False)
    axes.set_yticks(range(len(place)), [*labels, "strangers"], parse_math=False)
    for row, column in zip(*matrix.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{matrix[row, column]:.0f}", ha="center", va="center", color=colour, size=7)
    with whole_file(path) as file:
        figure.savefig(file, format="png")
