"""Fits what the standard profile knows of voices in general, given the network."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg

from talkwire.frames import Floats
from talkwire_nodes.speaker.codebooks import Codebooks
from talkwire_nodes.speaker.gvq import lbg
from talkwire_nodes.speaker.standard import PROBES
from talkwire_nodes.speaker.standard_features import BANDS, COLUMNS, PLANES
from talkwire_nodes.speaker.standard_frames import (
    CELLS,
    CEPSTRA,
    CHOOSING,
    DELTAS,
    HIDDEN,
    UNITS,
    VECTOR,
    Describer,
    cells_of,
    chosen,
)
from talkwire_nodes.speaker.standard_rehearsal import rehearse
from talkwire_nodes.speaker.standard_voices import group_means
from train.standard_network import DCT
from train.standard_speech import CLEAN, NOISY, ROOM, Channels, Person, feature_rows

_PLACES = CLEAN, CLEAN, ROOM, NOISY, NOISY, CLEAN, NOISY
_BY_LINE = slice(-2, None)
_PLACES_SAY = 0.3
"""The weight of how a voice varies between places, beside how it varies from one half second to the next."""


def heard(channels: Channels, person: Person) -> Iterator[Floats]:
    """Feature rows of the person in each place, by some microphone."""
    takes = person.levels[:, _PLACES].swapaxes(0, 1).reshape(len(_PLACES), -1, BANDS)
    levels = channels.microphone(takes.astype(np.float32))
    levels[_BY_LINE] = channels.line(levels[_BY_LINE])
    return (rows[chosen(rows)] for rows in feature_rows(levels))


def whitener(covariance: Floats) -> Floats:
    """W such that x @ W has unit covariance. It is triangular, and so packs into half the space."""
    return np.linalg.cholesky(np.linalg.inv(covariance)).astype(np.float32)


def codebook(channels: Channels, people: Sequence[Person]) -> dict[str, Floats]:
    """Standardised cepstra and deltas, the cells of their space, and each cell's centre and shape."""
    rows = np.concatenate([rows[::2] for person in people for rows in heard(channels, person)])
    planes = rows[:, COLUMNS - PLANES * BANDS :]
    bases = DCT[:, 1 : 1 + CEPSTRA], scipy.linalg.block_diag(DCT[:, :DELTAS], DCT[:, :DELTAS])
    vectors = np.hstack((planes[:, :BANDS] @ bases[0], planes[:, 2 * BANDS :] @ bases[1])).astype(np.float32)
    mean, spread = vectors.mean(0), vectors.std(0)
    vectors = (vectors - mean) / spread
    weights = np.sqrt(spread[CHOOSING] / spread[0])
    outlines = np.ascontiguousarray(vectors[:, CHOOSING] * weights)
    codes = lbg(channels.rng.choice(outlines, 60_000), CELLS)
    cells = Codebooks(codes[None]).nearest(outlines)
    centres = np.stack([vectors[cells == cell].mean(0) for cell in range(CELLS)])
    pooled = np.cov((vectors - centres[cells]).T)
    own = (np.cov(vectors[cells == cell].T) for cell in range(CELLS))
    return {
        "cepstra": np.vstack((-mean[:CEPSTRA], bases[0])) / spread[:CEPSTRA],
        "deltas": np.vstack((-mean[CEPSTRA:], bases[1])) / spread[CEPSTRA:],
        "nearness": np.vstack((-0.5 * np.square(codes).sum(1), (codes * weights).T)),
        "cell_centres": centres,
        "cell_whiteners": np.stack([whitener((shape + pooled) / 2) for shape in own]),
    }


def units(channels: Channels, people: Sequence[Person], describe: Describer) -> dict[str, Floats]:
    """The centre of the network's units, how they vary within a person, and how people differ most."""
    means, moves, scatter, count = [], [], np.zeros((UNITS, UNITS)), 0
    for person in people:
        groups = np.stack([group_means(describe(rows)[:, HIDDEN]) for rows in heard(channels, person)])
        places = groups.mean(1)
        means.append(places.mean(0))
        moves.append(places - means[-1])
        groups = (groups - places[:, None]).reshape(-1, UNITS)
        scatter, count = scatter + groups.T @ groups, count + len(groups)
    within = scatter / count + _PLACES_SAY * np.cov(np.concatenate(moves).T)
    variances = np.diag(within)
    white = whitener(within + 0.05 * np.diag(variances + 0.2 * variances.mean()))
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
