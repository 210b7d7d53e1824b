"""The frame network in PyTorch."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from talkwire_nodes.speaker.standard.features import LEVEL_FRAMES, RANGE_DB, VOICEPRINT
from talkwire_nodes.speaker.standard.network import LAYERS, STRIDE, Convolution, input_shapes

UNIT_DB = 15


class Layer(nn.Module):
    """Weights are standardised, which trains as well as batch normalisation and costs nothing for a frame.

    A layer that keeps its shape has a skip connection, which is folded into its weights.
    """

    def __init__(self, shape: Convolution, bands: int, channels: int) -> None:
        super().__init__()
        self.shape = shape
        self.size = shape.filters, 1 + bool(shape.delay), shape.width or bands, channels
        inputs = int(np.prod(self.size[1:]))
        self.skip = nn.Buffer(torch.zeros(self.size), persistent=False)
        if skips := channels == shape.filters and shape.stride == 1:
            self.skip[:, -1, shape.width // 2] = 0.85 * torch.eye(channels)
        self.direction = nn.Parameter(torch.randn(shape.filters, inputs) / inputs**0.5)
        self.gain = nn.Parameter(torch.full((shape.filters, 1), 0.7 if skips else 1.6))
        self.bias = nn.Parameter(torch.zeros(shape.filters))

    def weights(self) -> Tensor:
        """[filters, the earlier step and the present one, bands, channels]"""
        centred = self.direction - self.direction.mean(1, keepdim=True)
        return (centred * (self.gain / centred.norm(dim=1, keepdim=True))).view(self.size) + self.skip

    def forward(self, x: Tensor) -> Tensor:
        """[excerpts, steps, bands, channels] to the same."""
        weights, bias = self.weights().to(x.dtype), self.bias.to(x.dtype)
        (_, width, stride, delay), steps = self.shape, x.shape[1]
        if width:
            planes, filters = x.permute(0, 3, 1, 2), weights.permute(0, 3, 1, 2)
            sums = functional.conv2d(planes, filters, bias, (1, stride), (delay, width // 2), (delay, 1))
            return sums.relu_().permute(0, 2, 3, 1)[:, :steps]
        x = x.flatten(2)
        if delay:
            x = torch.cat((functional.pad(x, (0, 0, delay, 0))[:, :steps], x), 2)
        return functional.linear(x, weights.flatten(1), bias).relu_()[:, :, None]


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        (bands, _), *shapes = input_shapes()  # the kernels take each input as two, which are not negative
        self.layers = nn.Sequential(*map(Layer, LAYERS, *zip((bands, STRIDE), *shapes, strict=True)))
        top = LAYERS[-1].filters
        self.head = nn.Sequential(
            nn.BatchNorm1d(top, affine=False),
            nn.Linear(top, VOICEPRINT, bias=False),
            nn.BatchNorm1d(VOICEPRINT, affine=False),
        )

    def forward(self, levels: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        """Embeddings [excerpts, VOICEPRINT], from mel levels [excerpts, steps * STRIDE, BANDS]."""
        return self.head(self.layers(inputs(levels).to(dtype)).mean(1).flatten(1).float())


def inputs(levels: Tensor) -> Tensor:
    """[excerpts, steps, BANDS, STRIDE], against the mean level so far, which forgets after `LEVEL_FRAMES`."""
    levels = torch.maximum(levels, levels.amax(2, keepdim=True) - RANGE_DB)
    frames = torch.arange(levels.shape[1], device=levels.device)
    shares = 1 / (frames + 1).clamp(max=LEVEL_FRAMES)
    kept = torch.where(frames > 0, 1 - shares, 1).log().cumsum(0)
    levels = levels - levels.mean((1, 2), keepdim=True)
    means = (shares * (kept[:, None] - kept).exp()).tril() @ levels.mean(2, keepdim=True)
    return ((levels - means) / UNIT_DB).unflatten(1, (-1, STRIDE)).mT
