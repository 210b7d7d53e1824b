"""The nearest-code kernel beside faiss and NumPy, and beside the most that the core can do."""

import time
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from bench.report import against, cpu_seconds, hardware, publish, table
from bench.speaker.conversations import BLOCK, conversations, enrol
from talkwire.frames import Batch, Floats
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import WIDTH, fma, splat, total
from talkwire_nodes.speaker.codebooks import Codebooks
from talkwire_nodes.speaker.paper import CODES, COEFFICIENTS, PaperModel
from talkwire_nodes.speaker.tracker import Tracker

FRAMES_PER_S = RATE / PaperModel.hop
BLOCKS = (64, 256, 1024)
"""Frames in a call. Each method is timed at all of these, and its best counts."""
Scorer = Callable[[Floats], Floats]


def with_faiss(codes: Floats) -> Scorer:
    indexes = [faiss.IndexFlatL2(COEFFICIENTS) for _ in codes]
    for index, book in zip(indexes, codes, strict=True):
        index.add(book)
    return lambda frames: np.concatenate([index.search(frames, 1)[0] for index in indexes], 1)


def with_plain_numpy(codes: Floats) -> Scorer:
    """The expansion of the square as it is usually written."""
    flat = codes.reshape(-1, COEFFICIENTS)
    doubled, norms = np.ascontiguousarray(-2 * flat.T), np.square(flat).sum(1)

    def score(frames: Floats) -> Floats:
        distances = (frames @ doubled + norms).reshape(len(frames), -1, CODES)
        return distances.min(2) + np.square(frames).sum(1, keepdims=True)

    return score


def with_tuned_numpy(codes: Floats) -> Scorer:
    """The codes' norms inside the product, and a layout in which the minimum runs over whole rows."""
    rows = Codebooks(codes).table.transpose(1, 0, 2).reshape(-1, COEFFICIENTS + 1)

    def score(frames: Floats) -> Floats:
        columns = np.ones((COEFFICIENTS + 1, len(frames)), np.float32)
        np.multiply(frames.T, -2, out=columns[:-1])
        least = (rows @ columns).reshape(CODES, len(codes), -1).min(0)
        return (least + np.einsum("ij,ij->i", frames, frames)).T

    return score


def speed(score: Scorer, frames: Floats) -> float:
    def run(block: int) -> None:
        for first in range(0, len(frames), block):
            score(frames[first : first + block])

    return len(frames) / FRAMES_PER_S / min(cpu_seconds(partial(run, block), 5) for block in BLOCKS)


@kernel()
def _twelve_chains(rounds: int, value: float) -> float:
    """Independent multiply-adds, all in registers."""
    x = splat(value)
    a, b, c, d, e, f = splat(1), splat(2), splat(3), splat(4), splat(5), splat(6)
    g, h, i, j, k, m = splat(7), splat(8), splat(9), splat(10), splat(11), splat(12)
    for _ in range(rounds):
        a, b, c, d, e, f = fma(a, x, x), fma(b, x, x), fma(c, x, x), fma(d, x, x), fma(e, x, x), fma(f, x, x)
        g, h, i, j, k, m = fma(g, x, x), fma(h, x, x), fma(i, x, x), fma(j, x, x), fma(k, x, x), fma(m, x, x)
    return total(a + b + c + d + e + f + g + h + i + j + k + m)


def live_share(streams: int = 1000, ticks: int = 500) -> str:
    """The scorer's part of a core, with each stream at a place of its own in the readers' conversations."""
    talks, random, ids = list(conversations()), np.random.default_rng(0), np.arange(streams)
    names = sorted({turn.speaker for talk in talks for turn in talk.turns if turn.speaker})[:10]
    tracker = Tracker(enrol(names, "standard"))
    rows = np.concatenate([front_end.extract("standard", talk.samples) for talk in talks])
    for stream in range(streams):
        tracker.reset(stream)
    positions, spent, events = random.integers(len(rows) * tracker.model.hop, size=streams), 0.0, 0
    for tick in range(-100, ticks):  # the first 2 s are not timed
        first, positions = positions // tracker.model.hop, positions + BLOCK
        counts = positions // tracker.model.hop - first
        bounds = np.concatenate(([0], np.cumsum(counts)))
        picks = np.repeat(first - bounds[:-1], counts) + np.arange(bounds[-1])
        batch, began = Batch(ids, positions, bounds, rows[picks % len(rows)]), time.process_time()
        told = tracker.step(batch).data
        if tick >= 0:
            spent, events = spent + time.process_time() - began, events + len(told)
    seconds = ticks * BLOCK / RATE
    return (
        f"From features to events, the `standard` scorer serves {streams:,} live conversations in 20 ms "
        f"blocks with {100 * spent / seconds:.0f} % of one core ({len(names)} speakers enrolled, "
        f"{events / seconds:,.0f} events a second)."
    )


def main() -> None:
    rounds = 10_000_000
    peak = 12 * WIDTH * rounds / cpu_seconds(partial(_twelve_chains, rounds, 0.5), 5)
    random, rows = np.random.default_rng(0), []
    for speakers, count in ((10, 30_720), (112, 6144), (1000, 1024)):
        codes = random.normal(size=(speakers, CODES, COEFFICIENTS)).astype(np.float32)
        frames = random.normal(size=(count, COEFFICIENTS)).astype(np.float32)
        scorers: list[Scorer] = [Codebooks(codes).distortions]
        scorers += [make(codes) for make in (with_faiss, with_plain_numpy, with_tuned_numpy)]
        for peer in scorers[1:]:
            np.testing.assert_allclose(peer(frames[:64]), scorers[0](frames[:64]), rtol=3e-3)
        ours, by_faiss, plain, tuned = speeds = [speed(score, frames) for score in scorers]
        rows.append(
            [
                f"{speakers:,}",
                *(f"{value:,.0f}" for value in speeds),
                f"{ours / max(by_faiss, plain):.1f}x",
                against(ours / max(by_faiss, plain, tuned), 3, "x", 2),
                f"{100 * ours * FRAMES_PER_S * codes.size / peak:.0f} %",
            ]
        )
    header = ["speakers", "Talkwire", "faiss", "NumPy, plain", "NumPy, tuned"]
    header += ["over faiss and plain NumPy", "over the fastest", "of FMA peak"]
    kinds = {pool["architecture"] for pool in threadpool_info() if pool["internal_api"] == "openblas"}
    publish(
        "performance.md",
        "scoring_speed",
        f"## Scoring\n\n`python -m bench scoring_speed`. Seconds of speech per CPU second, to "
        f"find each frame's nearest code in every "
        f"speaker's codebook ({CODES} codes x {COEFFICIENTS} dimensions, random values). Each method runs on "
        f"one thread at its best block size. Tuned NumPy folds the norms into one matrix product, laid out "
        f"for the minimum. "
        f"The peers' distortions are checked to agree within 0.3 %. "
        f"The peak, {2 * peak / 1e9:.0f} GFLOP/s, is measured with 8-lane multiply-adds in registers. "
        f"{hardware()}, OpenBLAS kernel {' and '.join(sorted(kinds))}.\n\n{table(header, rows)}"
        f"\n\n{live_share()}",
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
