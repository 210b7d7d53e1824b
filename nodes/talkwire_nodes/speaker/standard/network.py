"""The frame network: causal convolutions over time and mel bands, with a little state for each stream."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.dense import dense, tiled
from talkwire_nodes.jit.fixed_point import HIDDEN_BITS, LAST_BITS, Words, pack, quantised
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import aligned

BANDS, STRIDE = 80, 2
"""The network takes a step for every `STRIDE` frames of `BANDS` levels."""


class Convolution(NamedTuple):
    """One rectified layer."""

    filters: int
    width: int
    """The neighbouring bands that a filter sees; 0 for all of them, which leaves one."""
    stride: int
    """Along the bands."""
    delay: int
    """Beside the present step, a filter sees the one this many steps earlier; 0 for none."""


LAYERS = (
    Convolution(32, 7, 2, 1),
    Convolution(32, 3, 1, 1),
    Convolution(64, 3, 2, 1),
    Convolution(64, 3, 2, 1),
    Convolution(64, 3, 1, 1),
    Convolution(256, 0, 1, 0),
    Convolution(256, 0, 1, 1),
    Convolution(256, 0, 1, 2),
    Convolution(256, 0, 1, 4),
    Convolution(768, 0, 1, 0),
)
_STEPS_AT_ONCE = 64  # enough to pay for reading the weights, and few enough to stay in the cache


class Steps(NamedTuple):
    """The network's input. A stream's steps are in order."""

    levels: Floats
    """[steps, BANDS * STRIDE]: for each band, its frames."""
    streams: Ints
    first: NDArray[np.bool_]
    """Whether the step begins an utterance, and so has no past."""


def input_shapes() -> Iterator[tuple[int, int]]:
    """The bands and channels that enter each layer, and then those that leave the last."""
    bands = BANDS
    yield bands, STRIDE
    for layer in LAYERS:
        bands = bands // layer.stride if layer.width else 1
        yield bands, layer.filters


class Network:
    """`matrices` has each layer as [1 + inputs, outputs], bias first, and then the head.

    A step is worked out in one row of `fixed_point` words, each of two channels. The row has a section for
    the input of each layer, which holds the present step, with zeros beyond its outer bands, and then as many
    earlier steps as the layer's delay. A stream's state is those earlier steps.
    """

    def __init__(self, matrices: Sequence[Floats]) -> None:
        shapes, plans, columns = [(bands, channels // 2) for bands, channels in input_shapes()], [], []
        margins = [
            layer.width // 2 * channels for layer, (_, channels) in zip(LAYERS, shapes, strict=False)
        ] + [0]
        sizes = [
            bands * channels + 2 * margin for (bands, channels), margin in zip(shapes, margins, strict=True)
        ]
        sections = np.cumsum(
            [0, *(size * (1 + layer.delay) for size, layer in zip(sizes, LAYERS, strict=False))]
        )
        begins = sections + margins
        for number, layer in enumerate(LAYERS):
            (bands, channels), size, section = shapes[number], sizes[number], sections[number]
            patch = section + np.arange((layer.width or bands) * channels)
            columns.append(np.r_[patch + layer.delay * size, patch] if layer.delay else patch)
            places, stride = shapes[number + 1][0], layer.stride * channels
            plans.append((section, size, layer.delay, places, stride, begins[number + 1], layer.filters // 2))
        columns.append(begins[-1] + np.arange(sizes[-1]))
        tables = [tiled(quantised(matrix, HIDDEN_BITS)) for matrix in matrices[:-1]]
        tables.append(tiled(quantised(matrices[-1], LAST_BITS)))
        self.state_size = sum(size * layer.delay for size, layer in zip(sizes, LAYERS, strict=False))
        self._arguments = (
            np.array(plans),
            np.concatenate(columns),
            np.cumsum([0, *map(len, columns)]),
            aligned(np.concatenate([table.ravel() for table in tables]), np.int32),
            np.cumsum([0, *(table.size for table in tables)]),
            int(begins[0]),
            int(begins[-1] + sizes[-1]),
        )

    def __call__(self, steps: Steps, states: Floats, target: Floats, writes: Ints) -> None:
        """Each step's outputs go to `target.flat[writes]` and on. `states` has a row for each stream."""
        _run(
            steps.levels, steps.streams, steps.first, states.view(np.int32), target, writes, *self._arguments
        )


@kernel()
def _run(
    levels: Floats,
    streams: Ints,
    first: NDArray[np.bool_],
    states: Words,
    target: Floats,
    writes: Ints,
    plans: Ints,
    columns: Ints,
    column_bounds: Ints,
    tables: Words,
    table_bounds: Ints,
    entry: int,
    width: int,
) -> None:
    work = np.zeros((min(len(levels), _STEPS_AT_ONCE), width), np.int32)
    sources, targets = np.empty((2, len(work) * BANDS), np.int64)
    for begin in range(0, len(levels), _STEPS_AT_ONCE):
        count, kept = min(len(levels) - begin, _STEPS_AT_ONCE), 0
        for row in range(count):
            pack(levels[begin + row], work[row, entry:])
        for number in range(len(plans) + 1):
            inputs = columns[column_bounds[number] : column_bounds[number + 1]]
            table = tables[table_bounds[number] : table_bounds[number + 1]]
            if number == len(plans):
                dense(work, np.arange(count) * width, inputs, table, target, writes[begin:], -np.inf)
                break
            section, size, delay, places, stride, output, filters = plans[number]
            for row in range(count):
                state = states[streams[begin + row], kept : kept + delay * size]
                if first[begin + row]:
                    state[:] = 0
                _copy(state, work[row, section + size :])
                _copy(work[row, section : section + delay * size], state)
                for place in range(places):
                    sources[row * places + place] = row * width + place * stride
                    targets[row * places + place] = row * width + output + place * filters
            kept += delay * size
            dense(work, sources[: count * places], inputs, table, work, targets, 0.0)


@kernel(inline="always")
def _copy(source: Words, target: Words) -> None:
    """numba's slice assignment would check for overlap, and is not vectorised."""
    for i in range(len(source)):
        target[i] = source[i]
