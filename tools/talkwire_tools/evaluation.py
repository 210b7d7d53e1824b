"""How well a store's speakers are told apart, and from strangers, on labelled recordings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from talkwire.frames import Floats
from talkwire_nodes.outputs import whole_file

STRANGERS_NAMED = 0.05
"""The share of strangers that a suggested threshold lets through."""
ENOUGH_STRANGERS = round(1 / STRANGERS_NAMED) - 1
"""Fewer people cannot show that a threshold lets so few through, however many trials each gives."""
_THRESHOLDS = np.arange(1001) / 1000


class Trial(NamedTuple):
    truth: str | None
    """None for a stranger."""
    best: str
    confidence: float
    person: str
    """Who talked, enrolled or not."""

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


def by_stranger(trials: Iterable[Trial]) -> list[list[float]]:
    """The confidences of each stranger's trials."""
    found = defaultdict(list)
    for trial in trials:
        if not trial.truth:
            found[trial.person].append(trial.confidence)
    return list(found.values())


def suggest_threshold(strangers: Sequence[ArrayLike], default: float, lower: bool = True) -> float | None:
    """The lowest threshold, in thousandths, that a new stranger passes with a chance of `STRANGERS_NAMED`.

    `strangers` has each person's confidences. One person's trials are much alike, so the evidence is counted
    in people. With too few, or unless `lower`, it can only raise the `default`, and without a default there
    is then no suggestion.
    """
    enough = lower and len(strangers) >= ENOUGH_STRANGERS
    if not strangers or not (enough or default):
        return None
    return _threshold(_passing(strangers).sum(0), len(strangers), default, enough)


def held_out_rate(strangers: Sequence[ArrayLike], default: float) -> float:
    """The share of strangers' trials that pass, each person's at the threshold that the others suggest."""
    passing, others = _passing(strangers), len(strangers) - 1
    total, enough = passing.sum(0), len(strangers) >= ENOUGH_STRANGERS
    thresholds = [_threshold(total - own, others, default, enough) for own in passing]
    passed = [np.atleast_1d(own) >= threshold for own, threshold in zip(strangers, thresholds, strict=True)]
    return float(np.concatenate(passed).mean())


def _passing(strangers: Sequence[ArrayLike]) -> NDArray[np.float64]:
    """[people, thresholds]: the share of each one's trials that pass."""
    return np.array(
        [1 - np.searchsorted(np.sort(own, None), _THRESHOLDS) / np.size(own) for own in strangers]
    )


def _threshold(passing: NDArray[np.float64], people: int, default: float, enough: bool) -> float:
    """From the sum of the people's shares. With `enough`, it allows for one more, who always passes."""
    allowed = max(0, STRANGERS_NAMED * (people + 1) - 1) if enough else STRANGERS_NAMED * people
    lowest = float(_THRESHOLDS[passing <= allowed + 1e-9].min(initial=1))
    return lowest if enough else max(lowest, default)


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
