"""Trains the standard profile's frame network to tell the background speakers apart.

Each speaker is played at several speeds, and each speed counts as another person. Only the hidden layers are
kept: they carry more of an unseen voice than the embedding that the training scores.
"""

import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from talkwire.frames import Floats
from talkwire_nodes.framing import SPEECH
from talkwire_nodes.speaker import standard_features as features
from talkwire_nodes.speaker.model import RATE
from talkwire_nodes.speaker.standard_features import BANDS, HOP, WINDOW
from talkwire_nodes.speaker.standard_frames import FILTERS, FIRST, OUTLINE, PATCH, PATCHES, SECOND
from talkwire_nodes.spectrum import mel_filters
from talkwire_nodes.vad.neural import NeuralVad
from train import augment

SPEEDS = (1, 0.9, 1.1, 0.8, 1.2, 0.95, 1.05, 0.85, 1.15)
BATCH, FRAMES, EMBEDDING = 128, 32, 96
LEARNING_RATE, WEIGHT_DECAY, MARGIN, SHARPNESS = 0.01, 0.15, 0.15, 20
_MEL = mel_filters(BANDS, WINDOW, features.LOW_HZ, features.HIGH_HZ, RATE)
CENTRES_HZ = _MEL @ np.fft.rfftfreq(WINDOW, 1 / RATE) / _MEL.sum(1)
_ORDER = np.arange(BANDS)
DCT = np.cos(np.pi * (_ORDER[:, None] + 0.5) * _ORDER / BANDS) * (2 / BANDS) ** 0.5
"""[bands, coefficients]"""
_OUTLINE = (DCT / (1.8 + 45 / (1 + _ORDER) ** 1.1))[:, 1 : 1 + OUTLINE]  # each of about unit spread
Takes = list[Floats]
"""The mel levels of one person's speech, as recorded in several places."""


def takes(rng: Generator, voice: Floats, speed: float) -> Takes:
    def noisy(piece: Floats) -> Floats:
        if rng.random() < 0.5:
            piece = augment.room(rng, piece, rng.uniform(0.15, 0.6), rng.uniform(0, 15))
        return augment.add_noise(rng, piece, rng.uniform(5, 25))

    def room(piece: Floats) -> Floats:
        return augment.room(rng, piece)

    voice = augment.speed(voice, speed) if speed != 1 else voice
    mel = features.mel_levels()
    speech = NeuralVad()(voice)[WINDOW // 2 :: HOP, 1] == SPEECH
    places: Sequence[Callable[[Floats], Floats]] = (np.asarray, room, room, noisy, noisy)
    pieces = np.array_split(voice, max(1, len(voice) // (3 * RATE)))
    heard = (mel(np.concatenate([place(piece) for piece in pieces])) for place in places)
    return [levels[speech[: len(levels)], 1:].astype(np.float16) for levels in heard]


class Batches:
    """Half-second excerpts, with noise, a microphone and perhaps a telephone line laid on their levels."""

    def __init__(self, rng: Generator, people: Sequence[Takes]) -> None:
        self.rng, self.people = rng, people
        mel, self.widths = features.mel_levels(), np.gradient(CENTRES_HZ).astype(np.float32)
        noises = 10 ** (np.stack([mel(augment.noise(rng, 2 * RATE))[:, 1:] for _ in range(1000)]) / 10)
        self.noises = noises / (noises @ self.widths).mean(1)[:, None, None]
        gains = [augment.colouring(rng, CENTRES_HZ, rng.uniform(1, 6)) for _ in range(10_000)]
        self.microphones_db = 20 * np.log10(gains)
        low = (rng.uniform(100, 350, (500, 1)) / CENTRES_HZ) ** rng.integers(4, 13, (500, 1))
        high = (CENTRES_HZ / rng.uniform(3200, 3900, (500, 1))) ** rng.uniform(30, 90, (500, 1))
        self.lines_db = (-10 * np.log10((1 + low) * (1 + high))).astype(np.float32)

    def draw(self) -> tuple[Tensor, Tensor]:
        """Planes [BATCH * FRAMES, 3, BANDS], and who is talking [BATCH]."""
        rng, length, noisy = self.rng, FRAMES + 2, BATCH * 35 // 100
        who = rng.integers(len(self.people), size=BATCH)
        places = rng.choice(5, BATCH, p=(0.44, 0.14, 0.14, 0.14, 0.14))
        rows = np.full((BATCH, length, 1 + BANDS), SPEECH, np.float32)
        levels, steps = rows[..., 1:], np.arange(length)
        for excerpt, person, place in zip(levels, who, places, strict=True):
            take = self.people[person][place]
            excerpt[:] = take[(rng.integers(len(take)) + steps) % len(take)]
        power = np.exp(levels[:noisy] * np.float32(np.log(10) / 10))
        begins = rng.integers(self.noises.shape[1] - length, size=(noisy, 1))
        noise = self.noises[rng.integers(len(self.noises), size=(noisy, 1)), begins + steps]
        noise *= ((power @ self.widths).mean(1) * 10 ** -rng.uniform(0.5, 2.7, noisy))[:, None, None]
        levels[:noisy] = 10 * np.log10(power + noise + 1e-20)
        levels += rng.choice(self.microphones_db, BATCH)[:, None]
        levels += (rng.choice(self.lines_db, BATCH) * (rng.random((BATCH, 1)) < 0.2))[:, None]
        bounds, memory = np.arange(BATCH + 1) * length, np.zeros((BATCH, features.MEMORY), np.float32)
        shapes = features.shape_rows(rows.reshape(-1, 1 + BANDS), np.arange(BATCH), bounds, memory)
        planes = shapes.reshape(BATCH, length, -1)[:, 2:, 1:].reshape(-1, 3, BANDS)
        return torch.from_numpy(planes), torch.from_numpy(who)


def _layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)
    )


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters = _layer(3 * PATCH, FILTERS)
        self.first, self.second = _layer(PATCHES * FILTERS + OUTLINE, FIRST), _layer(FIRST, SECOND)
        self.embedding = nn.Sequential(
            nn.BatchNorm1d(SECOND),
            nn.Linear(SECOND, EMBEDDING, bias=False),
            nn.BatchNorm1d(EMBEDDING, affine=False),
        )
        # The filters see a patch's three frames, each less the mean of the newest.
        centre, same, none = np.eye(PATCH) - 1 / PATCH, np.eye(PATCH), np.zeros((PATCH, PATCH))
        view = np.block([[centre, centre, centre], [none, -same, none], [none, none, -same]]) / 8
        self.view, self.outline = torch.tensor(view).float(), torch.tensor(_OUTLINE).float()

    def forward(self, planes: Tensor) -> Tensor:
        patches = planes.unfold(2, PATCH, PATCH // 2).transpose(1, 2).reshape(-1, 3 * PATCH)
        local = self.filters[1:](patches @ (self.view @ self.filters[0].weight.T)).view(len(planes), -1)
        hidden = self.second(self.first(torch.cat((local, planes[:, 0] @ self.outline), 1)))
        return self.embedding(hidden.view(-1, FRAMES, SECOND).mean(1))

    @torch.no_grad()
    def layers(self) -> dict[str, Floats]:
        """Each as [1 + inputs, outputs], bias first, with its normalisation folded in."""
        layers = {"outline": np.vstack((np.zeros(OUTLINE), _OUTLINE)).astype(np.float32)}
        for name in ("filters", "first", "second"):
            linear, norm, _ = getattr(self, name)
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            weights = self.view @ linear.weight.T if name == "filters" else linear.weight.T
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


def train(rng: Generator, people: Sequence[Takes], steps: int) -> dict[str, Floats]:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    network, batches = Network(), Batches(rng, people)
    centres = nn.Parameter(torch.randn(len(people), EMBEDDING) * 0.05)
    vectors = [centres, *(p for p in network.parameters() if p.ndim == 1)]
    optimisers = Muon(p for p in network.parameters() if p.ndim == 2), torch.optim.AdamW(vectors, fused=True)
    losses = []
    for step in range(steps):
        planes, who = batches.draw()
        cosines = normalize(network(planes)) @ normalize(centres).T
        cosines[torch.arange(BATCH), who] -= MARGIN * min(1, 3 * step / steps)
        loss = cross_entropy(SHARPNESS * cosines, who)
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
