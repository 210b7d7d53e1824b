"""Fits what the standard profile knows of voices in general, given the network."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy.linalg
import torch

from talkwire.frames import Batch, Floats
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.codebooks import Codebooks
from talkwire_nodes.speaker.gvq import lbg
from talkwire_nodes.speaker.standard import features
from talkwire_nodes.speaker.standard.augmentation import augment
from talkwire_nodes.speaker.standard.codebooks import cell_sums
from talkwire_nodes.speaker.standard.features import CELLS, CEPSTRA, DELTAS
from talkwire_nodes.speaker.standard.network import BANDS
from train.speaker.excerpts import Excerpts
from train.speaker.network import Network

_HOPS, _BATCH = 70, 96
_ORDER = np.arange(BANDS)
_DCT = np.cos(np.pi * (_ORDER[:, None] + 0.5) * _ORDER / BANDS) * (2 / BANDS) ** 0.5
_CHOOSING = np.r_[:12, CEPSTRA : CEPSTRA + 8]
"""The dimensions that choose a cell: the broad outline, so that a cell is a kind of sound."""
_WHITENING = 0.15
"""Each direction is divided by this power of its variance. 0.5 would whiten, and raise the noise too."""


@torch.no_grad()
def rotation(network: Network, excerpts: Excerpts) -> Floats:
    """From embeddings to voiceprints, of about unit length and with their broadest directions first."""
    batches = (torch.from_numpy(excerpts.draw(_BATCH, _HOPS)[0]) for _ in range(150))
    variances, axes = np.linalg.eigh(np.cov(torch.cat(list(map(network.eval(), batches))).numpy().T))
    scales = variances**-_WHITENING
    return (axes * scales / np.sqrt(variances @ scales**2))[:, ::-1].astype(np.float32)


def codebook(excerpts: Excerpts) -> dict[str, Floats]:
    """Standardised cepstra and deltas, the cells of their space, and each cell's centre and shape."""
    planes = np.concatenate([_planes(excerpts.draw(_BATCH, _HOPS)[0])[::2] for _ in range(150)])
    deltas = _DCT[:, : DELTAS // 2]
    basis = scipy.linalg.block_diag(_DCT[:, 1 : 1 + CEPSTRA], deltas, deltas).astype(np.float32)
    vectors = planes @ basis
    mean, spread = vectors.mean(0), vectors.std(0)
    vectors, to_vectors = (vectors - mean) / spread, np.vstack((-mean, basis)) / spread
    weights = np.sqrt(spread[_CHOOSING] / spread[0])
    outlines = np.ascontiguousarray(vectors[:, _CHOOSING] * weights)
    codes = lbg(excerpts.rng.choice(outlines, 60_000), CELLS)
    cells = Codebooks(codes[None]).nearest(outlines)
    to_nearness = to_vectors[:, _CHOOSING] @ (codes * weights).T
    to_nearness[0] -= 0.5 * np.square(codes).sum(1)
    centres = np.stack([vectors[cells == cell].mean(0) for cell in range(CELLS)])
    pooled = np.cov((vectors - centres[cells]).T)
    shapes = (np.cov(vectors[cells == cell].T) for cell in range(CELLS))
    # Triangular whiteners pack into half the space.
    whiteners = np.stack([np.linalg.cholesky(np.linalg.inv((shape + pooled) / 2)) for shape in shapes])
    return {"vectors": to_vectors, "cells": to_nearness, "cell_centres": centres, "cell_whiteners": whiteners}


def cell_centres(voices: Sequence[Floats], parameters: Mapping[str, Floats]) -> Floats:
    """The centres again, from speech augmented as in enrolment.

    Whatever augmentation gives to every speaker must be in the centres, or it would match every stranger too.
    """
    stage = features.Features(features.Weights(parameters))
    sums, counts = parameters["cell_centres"], np.ones((CELLS, 1))
    for voice in voices:
        more_sums, more_counts = cell_sums(
            np.concatenate([run for runs in augment([voice], stage) for run in runs])
        )
        sums, counts = sums + more_sums, counts + more_counts
    return (sums / counts).astype(np.float32)


def _planes(levels: Floats) -> Floats:
    """Of each excerpt's steps, by the profile's own kernel."""
    count, frames, _ = levels.shape
    rows, stage = np.full((count * frames, 1 + BANDS), SPEECH, np.float32), features.SpectrumStage()
    rows[:, 1:], streams = levels.reshape(-1, BANDS), np.arange(count)
    stage.reset(count - 1)
    return stage.spectra(Batch(streams, streams, np.arange(count + 1) * frames, rows), rows.copy()).planes
