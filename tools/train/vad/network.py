"""The detector's network in PyTorch, and its training."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from talkwire.frames import Batch, Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import Framer
from talkwire_nodes.vad import neural
from talkwire_nodes.vad.neural import CELLS, HOP, INPUTS, LAG, NARROW, WIDE, WINDOW
from train import augment, recipe
from train.corpus import Archive
from train.vad.material import Material
from train.vad.scenes import Scenes

ROUNDS, SCENE_HOPS, SCENES_PER_ROUND, BATCH = 70, 400, 2048, 32
LEARNING_RATE = 8e-3
BAND_CENTRES_HZ = neural.FILTERS.argmax(axis=1) * RATE / WINDOW
State = tuple[torch.Tensor, torch.Tensor]
Examples = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""Inputs [scenes, frames, INPUTS], and the labels and weights of the hops that those frames judge."""


class Network(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wide, self.narrow = torch.nn.Linear(INPUTS, WIDE), torch.nn.Linear(WIDE, NARROW)
        self.lstm, self.odds = torch.nn.LSTM(NARROW, CELLS), torch.nn.Linear(CELLS, 1)

    def forward(self, inputs: torch.Tensor, state: State | None = None) -> tuple[torch.Tensor, State]:
        """Log odds of speech [frames, scenes], from inputs [frames, scenes, INPUTS]."""
        hidden, after = self.lstm(self.narrow(self.wide(inputs).relu_()).relu_(), state)
        return self.odds(hidden)[..., 0], after

    def save(self, path: Path) -> None:
        lstm = self.lstm
        layers: dict[str, tuple[torch.Tensor, ...]] = {
            name: (part.bias, part.weight) for name, part in self.named_children() if part is not lstm
        }
        layers["gates"] = lstm.bias_ih_l0 + lstm.bias_hh_l0, lstm.weight_ih_l0, lstm.weight_hh_l0
        np.savez(
            path, **{name: torch.column_stack(x).T.detach().half().numpy() for name, x in layers.items()}
        )


def network_inputs(audio: Floats, colouring_db: Floats | float = 0) -> Floats:
    """What the detector would feed its network, by the detector's own kernels."""
    batch = Batch.one(0, 0, audio)
    frames = Framer(WINDOW, HOP).cut(batch)
    rows = neural.filterbank()(frames)
    rows[:, 1 : 1 + neural.BANDS] += colouring_db
    return neural.relative_levels(
        rows, batch.streams, frames.bounds, np.zeros((1, neural.MEMORY), np.float32)
    )


def examples(rng: Generator, audio: Archive, material: Material, count: int) -> Examples:
    scenes, frames = Scenes(rng, audio, material), SCENE_HOPS - WINDOW // HOP + 1
    inputs = np.empty((count, frames, INPUTS), np.float32)
    labels, weights = np.empty((2, count, frames - LAG), np.float32)
    for i in range(count):
        samples, speaking, weight = scenes.scene(SCENE_HOPS)
        colouring_db = 20 * np.log10(augment.colouring(rng, BAND_CENTRES_HZ, 4))
        inputs[i] = network_inputs(samples, colouring_db)
        labels[i], weights[i] = speaking[: frames - LAG], weight[: frames - LAG]
    return torch.from_numpy(inputs), torch.from_numpy(labels), torch.from_numpy(weights)


def train_round(network: Network, optimisers: Sequence[torch.optim.Optimizer], lesson: Examples) -> float:
    """The mean loss. Some scenes begin in the state that another left, as a stream that never ends must."""
    (inputs, labels, weights), state, losses = lesson, None, torch.zeros(len(lesson[0]))
    for chosen in _batches(losses):
        log_odds, (hidden, cell) = network(inputs[chosen].transpose(0, 1).contiguous(), state)
        carried = torch.rand(BATCH, 1) < 0.3
        state = hidden.detach() * carried, cell.detach() * carried
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            log_odds[LAG:], labels[chosen].T, weights[chosen].T, reduction="none"
        )
        losses[chosen] = loss.detach().mean(0)
        network.zero_grad()
        loss.mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        for optimiser in optimisers:
            optimiser.step()
    return losses.mean().item()


def _batches(losses: torch.Tensor) -> Iterator[torch.Tensor]:
    """Every scene once, during which `losses` fills up. Then as many again, mostly the hard ones."""
    yield from torch.randperm(len(losses)).split(BATCH)
    yield from torch.multinomial(losses + 0.03, len(losses), replacement=True).split(BATCH)


@torch.no_grad()
def errors(network: Network, test: Examples) -> str:
    inputs, labels, weights = test
    called = network(inputs.transpose(0, 1))[0][LAG:].T > 0
    shares = ~called[labels * weights > 0], called[labels == 0], called[~labels.any(1)]
    return "missed {:.1%}, false {:.1%}, where nobody talks {:.2%}".format(
        *(x.float().mean() for x in shares)
    )


def train(audio: Archive, material: Material, checkpoint: Path) -> Network:
    held_back = Material._make(pool[::10] for pool in material)
    material = Material._make([item for i, item in enumerate(pool) if i % 10] for pool in material)
    network, test = Network(), examples(np.random.default_rng(0), audio, held_back, 400)
    lstm = network.lstm
    matrices = [network.wide.weight, network.narrow.weight, lstm.weight_ih_l0, lstm.weight_hh_l0]
    rest = [p for p in network.parameters() if not any(p is matrix for matrix in matrices)]
    optimisers = (
        torch.optim.Muon(matrices, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0),
    )
    for done in recipe.resumable(range(ROUNDS), checkpoint, network, *optimisers):
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 1.5 * (1 - done / ROUNDS))
        lesson = examples(np.random.default_rng(1 + done), audio, material, SCENES_PER_ROUND)
        loss = train_round(network, optimisers, lesson)
        print(
            f"round {done + 1}, {time.process_time():.0f} s: loss {loss:.4f}, {errors(network, test)}",
            flush=True,
        )
    return network
