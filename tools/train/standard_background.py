"""Fits what the standard profile knows of voices in general, given the network."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from talkwire.frames import Floats
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.speaker.codebooks import Codebooks
from talkwire_nodes.speaker.gvq import lbg
from talkwire_nodes.speaker.standard import PROBES
from talkwire_nodes.speaker.standard_features import BANDS, MEMORY, shape_rows
from talkwire_nodes.speaker.standard_frames import CELLS, CEPSTRA, DELTAS, HIDDEN, VECTOR, Describer, cells_of
from talkwire_nodes.speaker.standard_rehearsal import LINE_TOP_HZ, line_gain, rehearse
from talkwire_nodes.speaker.standard_voices import group_means
from train import augment
from train.standard_network import CENTRES_HZ, DCT, Takes


def heard(rng: Generator, takes: Takes) -> Iterator[Floats]:
    """Feature rows of each take by some microphone, then of two of them by telephone."""
    for i, levels in enumerate([*takes, takes[0], takes[-1]]):
        levels = levels + 20 * np.log10(augment.colouring(rng, CENTRES_HZ, 4))
        if i >= len(takes):
            power = 10 ** (levels / 10) * line_gain(rng, CENTRES_HZ) ** 2
            steps = rng.gamma(2, 0.5, power.shape) * (CENTRES_HZ < LINE_TOP_HZ) * 10 ** -rng.uniform(3.2, 4.5)
            levels = 10 * np.log10(power + steps * power.mean(1, keepdims=True) + 1e-30)
        rows = np.column_stack((np.full(len(levels), SPEECH), levels)).astype(np.float32)
        stream, bounds = np.zeros(1, np.int64), np.array([0, len(rows)])
        yield shape_rows(rows, stream, bounds, np.zeros((1, MEMORY), np.float32))


def whitener(covariance: Floats) -> Floats:
    """W such that x @ W has unit covariance. It is triangular, and so packs into half the space."""
    return np.linalg.cholesky(np.linalg.inv(covariance)).astype(np.float32)


def codebook(rng: Generator, people: Sequence[Takes]) -> dict[str, Floats]:
    """Standardised cepstra and deltas, the cells of their space, and each cell's centre and shape."""
    rows = np.concatenate([take[rng.integers(8) :: 8] for takes in people for take in heard(rng, takes)])
    bases = DCT[:, 1 : 1 + CEPSTRA], DCT[:, :DELTAS]
    vectors = np.hstack((rows[:, 1 : 1 + BANDS] @ bases[0], rows[:, -BANDS:] @ bases[1])).astype(np.float32)
    mean, spread = vectors.mean(0), vectors.std(0)
    vectors = (vectors - mean) / spread
    layer = np.vstack((-mean, np.hstack(bases))) / spread
    # The broad outline of the spectrum counts for more in choosing a cell, so that a cell is a kind of sound.
    weights = np.sqrt(spread / spread[0])
    codes = lbg(rng.choice(vectors, 60_000) * weights, CELLS)
    cells = Codebooks(codes[None]).nearest(vectors * weights)
    centres = np.stack([vectors[cells == cell].mean(0) for cell in range(CELLS)])
    pooled = np.cov((vectors - centres[cells]).T)
    own = (np.cov(vectors[cells == cell].T) for cell in range(CELLS))
    return {
        "cepstra": layer[:, :CEPSTRA],
        "deltas": layer[:, CEPSTRA:],
        "nearness": np.vstack((-0.5 * np.square(codes).sum(1), (codes * weights).T)),
        "cell_centres": centres,
        "cell_whiteners": np.stack([whitener((shape + pooled) / 2) for shape in own]),
    }


def units(rng: Generator, people: Sequence[Takes], describe: Describer) -> dict[str, Floats]:
    """The centre of the network's units, how they vary within a person, and how people differ most."""
    means, scatter, count = [], np.zeros(()), 0
    for takes in people:
        hidden = np.concatenate([describe(rows)[:, HIDDEN] for rows in heard(rng, takes)])
        groups = group_means(hidden)
        means.append(groups.mean(0))
        groups -= means[-1]
        scatter, count = scatter + groups.T @ groups, count + len(groups)
    variances = np.diag(scatter) / count
    white = whitener(scatter / count + 0.05 * np.diag(variances + 0.2 * variances.mean()))
    axes = np.linalg.eigh(np.cov((means @ white).T))[1]
    return {"centre": np.mean(means, 0), "whitener": white, "probes": white @ axes[:, -PROBES:]}


def centres(voices: Sequence[Floats], matrices: dict[str, Floats]) -> dict[str, Floats]:
    """The centres again, from speech rehearsed as in enrolment.

    Whatever rehearsal gives to every speaker must be in the centres, or it would match every stranger too.
    """
    describe, hidden = Describer(matrices), []
    sums, counts = matrices["cell_centres"].astype(float), np.ones(CELLS)
    for voice in voices:
        descriptions = describe(np.concatenate(rehearse([voice])))
        members = (cells_of(descriptions) == np.arange(CELLS)[:, None]).astype(np.float32)
        sums, counts = sums + members @ descriptions[:, VECTOR], counts + members.sum(1)
        hidden.append(descriptions[:, HIDDEN].mean(0))
    return {"cell_centres": sums / counts[:, None], "centre": np.mean(hidden, 0)}
