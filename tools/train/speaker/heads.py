"""The network's two linear heads, as matrices [1 + inputs, outputs] on the layers that `HEADS` lists."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.standard.features import SESSION, mel_levels
from talkwire_nodes.speaker.standard.network import HEADS
from train.corpus import Archive
from train.speaker import speakers
from train.speaker.network import Network, inputs

WHITENING = 0.15
"""Each direction is divided by this power of its variance. 0.5 would whiten, and raise the noise too."""
_SESSION_S, _LEAST_S, _APART_S, _MOST_SESSIONS = 14, 4, 60, 4
_FRAMES, _BATCH = 60, 96
_SHRINKAGE, _LEAST_SPREAD = 0.5, 0.2


@torch.no_grad()
def pooled(
    network: Network, levels: Tensor, layers: Sequence[int], dtype: torch.dtype = torch.float32
) -> Tensor:
    """[excerpts, inputs of a head]: the mean outputs of these layers."""
    x, means = inputs(levels).to(dtype), []
    for layer in network.layers[: 1 + max(layers)]:
        x = layer(x)
        means.append(x.mean(1, dtype=torch.float32).flatten(1))
    return torch.hstack([means[number] for number in layers])


@torch.no_grad()
def voiceprint(network: Network, levels: Tensor) -> Tensor:
    """The trained head, turned to give vectors of about unit length with their broadest directions first."""
    last = torch.cat([pooled(network, batch, HEADS[0]) for batch in levels.split(_BATCH)])
    variances, axes = torch.linalg.eigh(network.head(last).T.cov())
    scales = variances.clamp(min=1e-2 * variances.mean()) ** -WHITENING
    rotation = (axes * scales / (variances @ scales**2).sqrt()).flip(1)
    outputs = network.head(torch.vstack((torch.zeros(last.shape[1]), torch.eye(last.shape[1])))) @ rotation
    return torch.vstack((outputs[0], outputs[1:] - outputs[0]))


def session(network: Network, speech: Archive) -> Tensor:
    """Linear discriminants between stretches of unaltered speech, given how their seconds differ within them.

    The early layers still hear the room and the microphone, and detail of the voice that these would spoil.
    """
    mel, means, deviations = mel_levels(), [], []
    for seconds in _sessions(speech):
        levels = torch.from_numpy(np.stack([mel(second)[:_FRAMES, 1:] for second in seconds]))
        means.append((own := pooled(network, levels, HEADS[1], torch.bfloat16)).mean(0))
        deviations.append(own - means[-1])
    within, between = torch.cat(deviations), torch.stack(means)
    centre, spreads = between.mean(0), within.std(0)
    spreads += _LEAST_SPREAD * spreads.mean()
    root = torch.linalg.cholesky((within / spreads).T.cov() + _SHRINKAGE * torch.eye(len(spreads)))
    whitener = root.inverse().T / spreads[:, None]
    variances, axes = (x[..., -SESSION:].flip(-1) for x in torch.linalg.eigh((between @ whitener).T.cov()))
    scales = variances**-WHITENING
    weights = whitener @ axes * scales / (variances @ scales**2).sqrt()
    return torch.vstack((-centre @ weights, weights))


def _sessions(speech: Archive) -> Iterator[Floats]:
    """Each is [seconds, RATE], of one speaker."""
    for clip in speech.clips[np.concatenate(speakers.labelled(speech))]:
        samples = speech.samples(clip)
        seconds = samples[: len(samples) // RATE * RATE].reshape(-1, RATE)
        for begin in range(0, len(seconds) - _LEAST_S + 1, _APART_S)[:_MOST_SESSIONS]:
            yield seconds[begin : begin + _SESSION_S]
