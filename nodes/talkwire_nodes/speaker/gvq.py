"""Codebook training: LBG, then group vector quantisation (He, Liu and Palm, ICASSP 1997)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.speaker.codebooks import TILE, Codebooks, fill_distortions, nearest_code
from talkwire_nodes.speaker.model import Progress

_LLOYD_ROUNDS = 10
_SPLIT = 0.05
"""How far the halves of a split code move apart, in standard deviations of the frames."""
_CHECK_FRAMES = 30
_CHECK_EVERY = 10
"""One run of `_CHECK_FRAMES` in this many is held back, to compare GVQ with LBG."""
_GROUPS_PER_CALL = 8192
_DIVERGED = 1e9


@dataclass(frozen=True)
class Gvq:
    """The paper's parameters, and one more."""

    group: int = 4
    """N, the vectors in a group. 1 is LVQ."""
    consecutive: bool = False
    """Whether a group is a run of frames, and not a random choice."""
    rate: float = 0.05
    """Alpha at the start. It falls in a straight line to 0."""
    epochs: float = 3
    """Groups drawn, per training vector."""
    window: float = 0.2
    """w. A wrong group outside the window moves nothing."""
    epsilon: float = 0.02
    """The share of the rate at which a group that is right pulls its own codes."""
    margin: float = 0.0
    """Not in the paper: the owner's distortion is raised by this share, so a narrow win counts as wrong.

    Large codebooks get nearly every training group right, and without a margin have nothing to learn from.
    """
    seed: int = 0


def lbg(frames: Floats, size: int) -> Floats:
    """[size, dimensions]: codes made by splitting the cells with most distortion, and Lloyd's iteration."""
    if size < 1 or not len(frames):
        raise ValueError("a codebook needs at least one code and one frame")
    frames = np.require(frames, np.float32, ["C", "W"])
    nudge = _SPLIT * frames.std(0)
    codes, errors = frames.mean(0, keepdims=True), np.zeros(1)
    while len(codes) < size:
        worst = np.argsort(-errors, kind="stable")[: size - len(codes)]
        codes = np.concatenate((codes, codes[worst] + nudge))
        codes[worst] -= nudge
        for _ in range(_LLOYD_ROUNDS):
            cells = Codebooks(codes[None]).nearest(frames)
            members = (cells == np.arange(len(codes))[:, None]).astype(np.float32)
            counts = members.sum(1, keepdims=True)
            codes = np.where(counts > 0, members @ frames / np.maximum(counts, 1), codes)
        errors = members @ np.square(frames - codes[cells]).sum(1)
    return codes


def gvq(codes: Floats, speakers: Sequence[Floats], settings: Gvq, progress: Progress | None = None) -> Floats:
    """Retrain codes [speakers, size, dimensions] to tell groups of each speaker's frames from the others'."""
    books = Codebooks(codes)
    counts = np.array([len(frames) for frames in speakers], np.int64)
    if len(counts) != len(codes) or not counts.all() or settings.group < 1:
        raise ValueError("GVQ needs frames for each codebook, and at least one vector in a group")
    frames = books.checked(np.concatenate(speakers))
    starts = np.cumsum(counts) - counts
    random = np.random.default_rng(settings.seed)
    rule = float(settings.window), float(settings.epsilon), float(settings.margin)
    total = int(settings.epochs * len(frames))
    for done in range(0, total, _GROUPS_PER_CALL):
        steps = np.arange(done, min(done + _GROUPS_PER_CALL, total))
        owners = random.integers(len(counts), size=len(steps))
        limits = counts[owners, None]
        if settings.consecutive:
            picks = (random.integers(limits) + np.arange(settings.group)) % limits
        else:
            picks = random.integers(limits, size=(len(steps), settings.group))
        rates = (settings.rate * (1 - steps / total)).astype(np.float32)
        picks += starts[owners, None]
        _learn(books.table, frames, owners, picks, rates, rule)
        if progress:
            progress(done + len(steps), total)
    return books.codes.copy()


def train(speakers: Sequence[Floats], size: int, settings: Gvq, progress: Progress | None = None) -> Floats:
    """LBG and then GVQ, whose codes are kept unless they name fewer held-back runs of frames than LBG's."""
    runs = [np.arange(len(frames)) // _CHECK_FRAMES for frames in speakers]
    held = [(run % _CHECK_EVERY == _CHECK_EVERY // 2) & (run < run[-1]) for run in runs]
    seen = [frames[~mask] for frames, mask in zip(speakers, held, strict=True)]
    unseen = [frames[mask] for frames, mask in zip(speakers, held, strict=True)]
    plain = np.stack([lbg(frames, size) for frames in seen])
    if len(speakers) == 1:
        return plain
    tuned = gvq(plain, seen, settings, progress)
    better = np.abs(tuned).max() < _DIVERGED and _named(tuned, unseen) >= _named(plain, unseen)
    return tuned if better else plain


def _named(codes: Floats, speakers: Sequence[Floats]) -> int:
    books = Codebooks(codes)
    sums = (books.distortions(frames).reshape(-1, _CHECK_FRAMES, len(codes)).sum(1) for frames in speakers)
    return sum(int((runs.argmin(1) == speaker).sum()) for speaker, runs in enumerate(sums))


@kernel()
def _learn(
    table: Floats, frames: Floats, owners: Ints, picks: Ints, rates: Floats, rule: tuple[float, ...]
) -> None:
    """Steps 3 to 5 for each group. As many groups as fill a tile are measured together, then each moves."""
    (groups, size), (window, epsilon, margin) = picks.shape, rule
    together = max(1, TILE // size)
    vectors = np.zeros((together * size, frames.shape[1]), np.float32)
    distortions = np.empty((together * size, len(table)), np.float32)
    totals = np.empty(len(table), np.float32)
    for first in range(0, groups, together):
        count = min(together, groups - first)
        for row in range(count * size):
            pick = picks[first + row // size, row % size]
            for j in range(frames.shape[1]):
                vectors[row, j] = frames[pick, j]
        fill_distortions(vectors, table, distortions)
        for group in range(count):
            totals[:] = 0
            for row in range(group * size, (group + 1) * size):
                for book in range(len(table)):
                    totals[book] += distortions[row, book]
            owner, rate, winner = owners[first + group], rates[first + group], 0
            totals[owner] *= 1 + margin
            for book in range(len(table)):
                if totals[book] < totals[winner]:
                    winner = book
            for row in range(group * size, (group + 1) * size):
                if winner == owner:
                    _move(table[owner], vectors[row], np.float32(epsilon * rate))
                elif totals[owner] - totals[winner] < window * totals[owner]:
                    _move(table[owner], vectors[row], rate)
                    _move(table[winner], vectors[row], -rate)


@kernel()
def _move(book: Floats, frame: Floats, rate: np.float32) -> None:
    """y += rate * (x - y) for the code y nearest to x."""
    k, norm = nearest_code(frame, book), np.float32(0)
    for j in range(len(frame)):
        book[k, j] += rate * (frame[j] - book[k, j])
        norm += book[k, j] * book[k, j]
    book[k, len(frame)] = norm
