"""The frame network in PyTorch, and its training: to tell speakers apart by an additive margin."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from talkwire.frames import Floats
from talkwire_nodes.speaker.standard.features import LEVEL_FRAMES, RANGE_DB, UNIT_DB, VOICEPRINT
from talkwire_nodes.speaker.standard.network import BANDS, LAYERS, STRIDE, Convolution, input_shapes
from train import recipe
from train.speaker.excerpts import Excerpts

ROUNDS, STEPS_PER_ROUND, FRAMES_PER_STEP = 90, 200, 7400
HOPS = 50, 50, 70, 70, 70, 100, 100, 140
"""The lengths of excerpts, in turn: 0.8 to 2.2 s."""
LEARNING_RATE, WEIGHT_DECAY, MARGIN, SCALE = 0.004, 0.1, 0.2, 30


class Layer(nn.Module):
    """Weights are standardised, which trains as well as batch normalisation and costs nothing for a frame.

    A layer that keeps its shape has a skip connection, which is folded into its weights.
    """

    def __init__(self, shape: Convolution, bands: int, channels: int) -> None:
        super().__init__()
        self.shape = shape
        self.size = shape.filters, 1 + bool(shape.delay), shape.width or bands, channels
        inputs = int(np.prod(self.size[1:]))
        self.skip = torch.zeros(self.size)
        if skips := channels == shape.filters and shape.stride == 1:
            self.skip[:, -1, shape.width // 2] = 0.85 * torch.eye(channels)
        self.direction = nn.Parameter(torch.randn(shape.filters, inputs) / inputs**0.5)
        self.gain = nn.Parameter(torch.full((shape.filters, 1), 0.7 if skips else 1.6))
        self.bias = nn.Parameter(torch.zeros(shape.filters))

    def weights(self) -> Tensor:
        """[filters, the earlier step and the present one, bands, channels]"""
        centred = self.direction - self.direction.mean(1, keepdim=True)
        return (centred * (self.gain / centred.norm(dim=1, keepdim=True))).view(self.size) + self.skip

    def forward(self, x: Tensor, steps: int) -> Tensor:
        """[excerpts, steps or more, bands, channels] to the same. Any further steps are of no meaning."""
        weights, bias, (_, width, stride, delay) = (
            self.weights().to(x.dtype),
            self.bias.to(x.dtype),
            self.shape,
        )
        if width:
            planes, filters = x.permute(0, 3, 1, 2), weights.permute(0, 3, 1, 2)
            return (
                functional.conv2d(planes, filters, bias, (1, stride), (1, width // 2))
                .relu_()
                .permute(0, 2, 3, 1)
            )
        x = x[:, :steps].flatten(2)
        if delay:
            x = torch.cat((functional.pad(x, (0, 0, delay, 0))[:, :steps], x), 2)
        return functional.linear(x, weights.flatten(1), bias).relu_()[:, :, None]


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Layer(layer, *shape) for layer, shape in zip(LAYERS, input_shapes(), strict=False)
        )
        top = LAYERS[-1].filters
        self.head = nn.Sequential(
            nn.BatchNorm1d(top, affine=False),
            nn.Linear(top, VOICEPRINT, bias=False),
            nn.BatchNorm1d(VOICEPRINT, affine=False),
        )

    def forward(self, levels: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        """Embeddings [excerpts, VOICEPRINT], from mel levels [excerpts, steps * STRIDE, BANDS]."""
        levels, steps = (
            torch.maximum(levels, levels.amax(2, keepdim=True) - RANGE_DB),
            levels.shape[1] // STRIDE,
        )
        relative = (levels - _running_mean(levels.shape[1]) @ levels.mean(2, keepdim=True)) / UNIT_DB
        x = relative.to(dtype).view(len(levels), steps, STRIDE, BANDS).transpose(2, 3).contiguous()
        for layer in self.layers:
            x = layer(x, steps)
        return self.head(x.mean(1).flatten(1).float())

    @torch.no_grad()
    def matrices(self) -> dict[str, Floats]:
        """Each layer and the head, which is linear, as [1 + inputs, outputs] with the bias first."""
        found = {
            f"layer{number}": torch.vstack((layer.bias, layer.weights().flatten(1).T))
            for number, layer in enumerate(self.layers)
        }
        top = LAYERS[-1].filters
        head = self.head.eval()(torch.vstack((torch.zeros(top), torch.eye(top))))
        found["head"] = torch.vstack((head[0], head[1:] - head[0]))
        return {name: matrix.numpy() for name, matrix in found.items()}


class Classifier(nn.Module):
    """The network, and the centre of each class of speaker and speed."""

    def __init__(self, network: Network, centres: Tensor) -> None:
        super().__init__()
        self.network, self.centres = network, nn.Parameter(centres)

    @torch.no_grad()
    def add_classes(self, excerpts: Excerpts) -> None:
        """New classes begin at their mean embeddings, as random centres would undo some of the training."""
        centres = 1e-3 * torch.randn(excerpts.classes, VOICEPRINT)
        for _ in range(STEPS_PER_ROUND):
            levels, classes = map(torch.from_numpy, excerpts.draw(FRAMES_PER_STEP // HOPS[0], HOPS[0]))
            centres.index_add_(0, classes, self.network.eval()(levels))
        new = functional.normalize(centres[len(self.centres) :]) * self.centres.norm(dim=1).mean()
        self.centres = nn.Parameter(torch.cat((self.centres, new)))

    def loss(self, levels: Tensor, classes: Tensor, margin: float) -> Tensor:
        embeddings, centres = (
            functional.normalize(x).bfloat16() for x in (self.network(levels), self.centres)
        )
        cosines = (embeddings @ centres.T).float()
        cosines[torch.arange(len(classes)), classes] -= margin
        return functional.cross_entropy(SCALE * cosines, classes)


def load(path: Path) -> Classifier:
    state = torch.load(path)
    classifier = Classifier(Network(), state["centres"])
    classifier.load_state_dict(state)
    return classifier


def train(classifier: Classifier, excerpts: Excerpts, rounds: range, checkpoint: Path) -> None:
    """Some of the `ROUNDS`. The margin rises in the first quarter; the rate falls after the first third."""
    network = classifier.train().network
    matrices = [*(layer.direction for layer in network.layers), network.head[1].weight]
    vectors = [vector for layer in network.layers for vector in (layer.gain, layer.bias)]
    optimisers: Sequence[torch.optim.Optimizer] = (
        torch.optim.Muon(
            matrices, weight_decay=WEIGHT_DECAY, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW(vectors, weight_decay=0, betas=(0.9, 0.99), fused=True),
        torch.optim.AdamW([classifier.centres], weight_decay=WEIGHT_DECAY, fused=True),
    )
    for number in recipe.resumable(rounds, checkpoint, classifier, *optimisers):
        excerpts.rng, losses = np.random.default_rng(number), []
        for step in range(number * STEPS_PER_ROUND, (number + 1) * STEPS_PER_ROUND):
            done, hops = step / (ROUNDS * STEPS_PER_ROUND), HOPS[step % len(HOPS)]
            levels, classes = map(torch.from_numpy, excerpts.draw(FRAMES_PER_STEP // hops, hops))
            loss = classifier.loss(levels, classes, MARGIN * min(1, 4 * done))
            loss.backward()
            losses.append(loss.item())
            warmth = (1 + step - rounds.start * STEPS_PER_ROUND) / 40
            for optimiser, pace in zip(optimisers, (1, 0.5, 1.5), strict=True):
                optimiser.param_groups[0]["lr"] = pace * LEARNING_RATE * min(1, warmth, 1.5 * (1 - done))
                optimiser.step()
                optimiser.zero_grad()
        print(
            f"round {number + 1}, {time.process_time():.0f} s: loss {np.mean(losses):.3f}",
            flush=True,
        )


@functools.cache
def _running_mean(frames: int) -> Tensor:
    """[frames, frames]: the weights of the mean level so far, which forgets after `LEVEL_FRAMES`."""
    weights = torch.zeros(frames + 1, frames)
    for frame in range(frames):
        share = 1 / min(frame + 1, LEVEL_FRAMES)
        weights[frame + 1] = weights[frame] * (1 - share)
        weights[frame + 1, frame] = share
    return weights[1:]
