"""The frame network: causal convolutions over time and mel bands, with a little state for each stream."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.dense import dense, tiled
from talkwire_nodes.jit.fixed_point import PER_WORD, Quantised, Words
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
HEADS = (9,), (1, 4)
"""The layers whose outputs give the voiceprint's terms, and those that give the session embedding's."""
_STEPS_AT_ONCE = 64  # enough to pay for reading the weights, and few enough to stay in the cache


class Steps(NamedTuple):
    """The network's input. A stream's steps are in order."""

    levels: Words
    """[steps, BANDS]: in each word, how far the band lies above the mean level in each frame, then below."""
    streams: Ints
    first: NDArray[np.bool_]
    """Whether the step begins an utterance, and so has no past."""


def input_shapes() -> Iterator[tuple[int, int]]:
    """The bands and channels that enter each layer, and then those that leave the last."""
    bands = BANDS
    yield bands, 2 * STRIDE
    for layer in LAYERS:
        bands = bands // layer.stride if layer.width else 1
        yield bands, layer.filters


class Network:
    """`layers` has one for each of `LAYERS`, and then one for each of `HEADS`.

    A step is worked out in one row of `fixed_point` words, each of four channels. The row has a section for
    the input of each layer, which holds the present step, with zeros beyond its outer bands, and then as many
    earlier steps as the layer's delay. A stream's state is those earlier steps.
    """

    def __init__(self, layers: Sequence[Quantised]) -> None:
        shapes, plans, columns = [(bands, channels // PER_WORD) for bands, channels in input_shapes()], [], []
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
            (places, filters), stride = shapes[number + 1], layer.stride * channels
            plans.append((section, size, layer.delay, places, stride, begins[number + 1], filters))
        for head in HEADS:
            columns.append(np.concatenate([begins[n + 1] + np.arange(np.prod(shapes[n + 1])) for n in head]))
        tables = [tiled(layer.words()) for layer in layers]
        self.state_size = sum(size * layer.delay for size, layer in zip(sizes, LAYERS, strict=False))
        self._arguments = (
            np.array(plans),
            np.concatenate(columns),
            np.cumsum([0, *map(len, columns)]),
            aligned(np.concatenate([table.ravel() for table in tables]), np.int32),
            np.cumsum([0, *(table.size for table in tables)]),
            np.cumsum([0, *(len(head.biases) for head in layers[len(LAYERS) : -1])]),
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
    levels: Words,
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
    head_offsets: Ints,
    entry: int,
    width: int,
) -> None:
    work = np.zeros((min(len(levels), _STEPS_AT_ONCE), width), np.int32)
    sources, targets = np.empty((2, len(work) * BANDS), np.int64)
    for begin in range(0, len(levels), _STEPS_AT_ONCE):
        count, kept = min(len(levels) - begin, _STEPS_AT_ONCE), 0
        for row in range(count):
            _copy(levels[begin + row], work[row, entry:])
        for number in range(len(plans) + len(head_offsets)):
            inputs = columns[column_bounds[number] : column_bounds[number + 1]]
            table = tables[table_bounds[number] : table_bounds[number + 1]]
            if number >= len(plans):
                for row in range(count):
                    sources[row], targets[row] = (
                        row * width,
                        writes[begin + row] + head_offsets[number - len(plans)],
                    )
                dense(work, sources[:count], inputs, table, target, targets, -np.inf)
                continue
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


@kernel(no_cpython_wrapper=True, forceinline=True)
def _copy(source: Words, target: Words) -> None:
    """numba's slice assignment would check for overlap, and is not vectorised."""
    for i in range(len(source)):
        target[i] = source[i]
