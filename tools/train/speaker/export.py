"""From the trained network to the 8-bit layers that the kernels run."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from talkwire_nodes.jit.fixed_point import LARGEST, Quantised, quantised
from talkwire_nodes.speaker.standard.features import STEP_DB
from talkwire_nodes.speaker.standard.network import HEADS
from train.speaker.network import UNIT_DB, Network, inputs

_CLIPPED, _HEADROOM = 5e-5, 1.2  # a channel's range is so many times the output that this share exceeds


def parameters(network: Network, heads: Sequence[Tensor], levels: Tensor) -> dict[str, NDArray[Any]]:
    """`levels` is a sample of excerpts, which sets the range of each channel."""
    return {
        f"{part}{number}": values
        for number, layer in enumerate(_layers(network, heads, levels))
        for part, values in layer._asdict().items()
    }


@torch.no_grad()
def _layers(network: Network, heads: Sequence[Tensor], levels: Tensor) -> Iterator[Quantised]:
    x, steps, all_steps, all_means = inputs(levels), torch.tensor(STEP_DB / UNIT_DB), [], []
    for number, layer in enumerate(network.layers):
        weights, heard = layer.weights() * steps, x
        if number == 0:
            weights, heard = torch.cat((weights, -weights), 3), torch.cat((x, -x), 3).relu()
        means = heard.mean((0, 1, 2) if layer.shape.width else (0, 1)) / steps
        x = layer(x)
        outputs = x.flatten(0, 2)
        ranges = _HEADROOM * outputs.topk(1 + int(_CLIPPED * len(outputs)), 0).values[-1]
        steps = ranges.clamp(min=ranges.mean() / 4) / LARGEST
        all_steps.append(steps.repeat(x.shape[2]))
        all_means.append((x.mean((0, 1)) / steps).flatten())
        matrix = torch.vstack((layer.bias, weights.flatten(1).T)) / steps
        yield quantised(matrix.numpy(), means.expand_as(weights[0]).flatten().numpy())
    for matrix, layers in zip(heads, HEADS, strict=True):
        steps, means = (torch.cat([each[number] for number in layers]) for each in (all_steps, all_means))
        yield quantised(
            torch.vstack((matrix[0], matrix[1:] * steps[:, None])).numpy(), means.numpy(), rounding=0
        )
