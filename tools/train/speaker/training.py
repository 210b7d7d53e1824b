"""Trains the frame network to tell speakers apart, by an additive margin."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from talkwire_nodes.speaker.standard.features import VOICEPRINT
from train import recipe
from train.speaker.excerpts import Excerpts
from train.speaker.network import Network

ROUNDS, STEPS_PER_ROUND, FRAMES_PER_STEP = 90, 200, 7400
HOPS = 50, 50, 70, 70, 70, 100, 100, 140
"""The lengths of excerpts, in turn: 0.8 to 2.2 s."""
LEARNING_RATE, WEIGHT_DECAY, MARGIN, SCALE = 0.004, 0.1, 0.2, 30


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
