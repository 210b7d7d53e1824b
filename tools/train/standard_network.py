"""Trains the standard profile's network to tell the background speakers apart, and to follow a teacher.

Only the hidden layers are kept: they carry more of an unseen voice than the embedding that is trained.
"""

import time
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from talkwire.frames import Floats
from talkwire_nodes.speaker.standard_features import BANDS, PLANES, STRIDE
from talkwire_nodes.speaker.standard_frames import CONVOLUTIONS, OUTLINE, PATCH, REACH, TOP
from train.standard_speech import PHRASE, Channels, Person, feature_rows

BATCH, EXCERPT, EMBEDDING, LESSON = 128, 56, 96, 128
FRAMES = STRIDE * np.flatnonzero(np.arange(EXCERPT // STRIDE) % 3)[-16:]
"""The frames of an excerpt that the network hears."""
LEARNING_RATE, WEIGHT_DECAY, MARGIN, SHARPNESS, TEACHERS_SAY = 0.01, 0.15, 0.15, 20, 30
_ORDER = np.arange(BANDS)
DCT = np.cos(np.pi * (_ORDER[:, None] + 0.5) * _ORDER / BANDS) * (2 / BANDS) ** 0.5
"""[bands, coefficients]"""
_OUTLINE = (DCT / (1.8 + 45 / (1 + _ORDER) ** 1.1))[:, 1 : 1 + OUTLINE]  # each of about unit spread


class Batches:
    """Excerpts by another microphone, perhaps in noise or by telephone, with a few bands hidden."""

    def __init__(self, rng: Generator, people: Sequence[Person]) -> None:
        self.rng, self.channels = rng, Channels(rng)
        self.levels = np.concatenate([person.levels for person in people])
        self.counts = np.array([len(person.levels) for person in people])
        self.firsts = np.cumsum(self.counts) - self.counts
        # Half way to the person's mean, as one phrase tells the teacher little; and partly whitened.
        lessons = np.concatenate([person.embeddings + person.embeddings.mean(0) for person in people])
        variances, axes = np.linalg.eigh(np.cov(lessons.T))
        lessons = (lessons - lessons.mean(0)) @ (axes / (variances + variances.mean()) ** 0.35)[:, -LESSON:]
        self.lessons = torch.tensor(lessons / np.square(lessons).sum(1).mean() ** 0.5).float()

    def draw(self) -> tuple[Tensor, Tensor, Tensor]:
        """Planes [BATCH * FRAMES, PLANES, BANDS], who is talking [BATCH], and what the teacher heard."""
        rng, channels = self.rng, self.channels
        who = rng.integers(len(self.counts), size=BATCH)
        phrases, places = (
            self.firsts[who] + rng.integers(self.counts[who]),
            rng.choice(3, BATCH, p=(0.44, 0.28, 0.28)),
        )
        frames = rng.integers(PHRASE - EXCERPT + 1, size=(BATCH, 1)) + np.arange(EXCERPT)
        levels = torch.from_numpy(self.levels[phrases[:, None], places[:, None], frames]).float().numpy()
        noisy, by_line = rng.random((2, BATCH)) < ((0.45,), (0.25,))
        levels[noisy] = channels.noise(levels[noisy])
        levels = channels.microphone(levels)
        levels[by_line] = channels.line(levels[by_line])
        planes = feature_rows(levels)[:, FRAMES, -PLANES * BANDS :].reshape(BATCH, -1, BANDS)
        lowest = rng.integers(-8, BANDS, (BATCH, 1, 1))
        planes *= (lowest > _ORDER) | (lowest + rng.integers(16, size=lowest.shape) <= _ORDER)
        return torch.from_numpy(planes).view(-1, PLANES, BANDS), torch.from_numpy(who), self.lessons[phrases]


def _layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)
    )


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        places, filters = zip(*CONVOLUTIONS, strict=True)
        self.slides = nn.ModuleList(
            [_layer(PLANES * PATCH, filters[0]), *(_layer(REACH * a, b) for a, b in pairwise(filters))]
        )
        self.top, self.pooled = _layer(places[-1] * filters[-1] + OUTLINE, TOP), nn.BatchNorm1d(TOP)
        self.embedding = nn.Sequential(
            nn.Linear(TOP, EMBEDDING, bias=False), nn.BatchNorm1d(EMBEDDING, affine=False)
        )
        self.answer = nn.Linear(TOP, LESSON)
        # The filters see a patch at each age, less the mean of the newest.
        view = np.kron(-np.eye(PLANES), np.eye(PATCH))
        view[:PATCH] = np.tile(np.eye(PATCH) - 1 / PATCH, PLANES)
        self.view, self.outline = torch.tensor(view / 8).float(), torch.tensor(_OUTLINE).float()

    def forward(self, planes: Tensor) -> Tensor:
        """The top layer for each frame. Until then, places are the first axis."""
        first, *later = self.slides
        patches = planes.unfold(2, PATCH, PATCH // 2).permute(2, 0, 1, 3).reshape(-1, PLANES * PATCH)
        local = first[1:](patches @ (self.view @ first[0].weight.T)).unflatten(0, (-1, len(planes)))
        for layer in later:
            seen = torch.cat([local[i : len(local) - REACH + 1 + i : 2] for i in range(REACH)], 2)
            local = layer(seen.flatten(0, 1)).unflatten(0, (-1, len(planes)))
        return self.top(torch.cat((*local, planes[:, 0] @ self.outline), 1))

    @torch.no_grad()
    def layers(self) -> dict[str, Floats]:
        """Each as [1 + inputs, outputs], bias first, with its normalisation folded in."""
        layers = {"outline": np.vstack((np.zeros(OUTLINE), _OUTLINE)).astype(np.float32)}
        for name, (linear, norm, _) in (
            {f"slide{i}": x for i, x in enumerate(self.slides)} | {"top": self.top}
        ).items():
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            weights = self.view @ linear.weight.T if name == "slide0" else linear.weight.T
            layers[name] = torch.vstack((norm.bias - norm.running_mean * gain, weights * gain)).numpy()
        return layers


class Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal. PyTorch's own works in bfloat16, which is slow on most CPUs."""

    def __init__(self, matrices: Iterable[Tensor]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:
        rate = self.param_groups[0]["lr"]
        for matrix in self.param_groups[0]["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9)
            if len(matrix) > matrix.shape[1]:
                matrix, update = matrix.T, update.T
            update = update / (update.norm() + 1e-9)
            for _ in range(4):
                gram = update @ update.T
                update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
            matrix.mul_(1 - rate * WEIGHT_DECAY).add_(update, alpha=-0.2 * rate * matrix.shape[1] ** 0.5)


def train(rng: Generator, people: Sequence[Person], steps: int) -> dict[str, Floats]:
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    network, batches = Network(), Batches(rng, people)
    centres = nn.Parameter(torch.randn(len(people), EMBEDDING) * 0.05)
    vectors = [centres, *(p for p in network.parameters() if p.ndim == 1)]
    optimisers = Muon(p for p in network.parameters() if p.ndim == 2), torch.optim.AdamW(vectors, fused=True)
    losses = []
    for step in range(steps):
        planes, who, lessons = batches.draw()
        pooled = network.pooled(network(planes).view(BATCH, -1, TOP).mean(1))
        cosines = normalize(network.embedding(pooled)) @ normalize(centres).T
        cosines[torch.arange(BATCH), who] -= MARGIN * min(1, 3 * step / steps)
        astray = (network.answer(pooled) / 10 - lessons).square().sum(1).mean()
        loss = cross_entropy(SHARPNESS * cosines, who) + TEACHERS_SAY * astray
        loss.backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(
                1, (step + 1) / 30, 1.5 * (1 - step / steps)
            )
            optimiser.step()
            optimiser.zero_grad()
        losses.append(loss.item())
        if len(losses) % 500 == 0:
            print(
                f"step {step + 1}, {time.process_time():.0f} s: loss {np.mean(losses[-500:]):.3f}", flush=True
            )
    return network.layers()
