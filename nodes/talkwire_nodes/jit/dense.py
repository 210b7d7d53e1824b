"""The dense layer of the networks: `max(bias + inputs @ weights, least)`, for many rows at once.

Every output is one chain of multiply-adds in the order of its inputs. So no result depends on the other rows
of a call, nor on the width of the CPU's vectors.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic
from numpy.typing import ArrayLike

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import aligned

TILE = 32
"""Outputs that are computed together. A layer writes a whole number of tiles."""
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_MOST_SUMS = 8 if "+avx512f" in _FEATURES else 3
"""Tiles of sums that fit in the vector registers, beside their operands."""
_SOME_SUMS = min(_MOST_SUMS, 4)
_TILE_TYPE = ir.VectorType(ir.FloatType(), TILE)


def tiled(matrix: ArrayLike) -> Floats:
    """[..., 1 + inputs, outputs], bias first, as [..., tiles, 1 + inputs, TILE]. Zeros fill the last tile."""
    *outer, outputs = np.shape(matrix)
    padded = np.pad(matrix, [(0, 0)] * len(outer) + [(0, -outputs % TILE)])
    return aligned(padded.reshape(*outer, -(-outputs // TILE), TILE).swapaxes(-2, -3))


def _block(rows: int, tiles: int) -> Any:
    """Compiles `dense` for so many rows and tiles, whose sums stay in registers throughout."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, reads, inputs, table, target, writes = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:6], arguments[:6], strict=True)
        )
        least, first_row, first_tile = arguments[6:]
        number = first_row.type

        def item(array: Any, *offsets: Any) -> Any:
            pointer = array.data
            for offset in offsets:
                pointer = builder.gep(pointer, [number(offset) if isinstance(offset, int) else offset])
            return pointer

        def as_tile(pointer: Any) -> Any:
            return builder.bitcast(pointer, _TILE_TYPE.as_pointer())

        def broadcast(value: Any) -> Any:
            vector = builder.insert_element(_TILE_TYPE(ir.Undefined), value, number(0))
            return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), TILE)([0] * TILE))

        def weights(line: Any) -> list[Any]:
            offset = builder.mul(line, number(TILE))
            return [builder.load(as_tile(item(table, start, offset)), align=4) for start in tile_starts]

        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_TILE_TYPE, [_TILE_TYPE] * 3), f"llvm.fmuladd.v{TILE}f32"
        )
        numbers = [builder.add(first_tile, number(tile)) for tile in range(tiles)]
        tile_size = builder.mul(builder.add(inputs.nitems, number(1)), number(TILE))
        tile_starts = [builder.mul(tile, tile_size) for tile in numbers]
        row_starts = [builder.load(item(reads, first_row, row)) for row in range(rows)]
        sums = [
            [cgutils.alloca_once_value(builder, bias) for bias in weights(number(0))] for _ in range(rows)
        ]
        with cgutils.for_range(builder, inputs.nitems) as loop:
            column, line = builder.load(item(inputs, loop.index)), weights(builder.add(loop.index, number(1)))
            for start, row_sums in zip(row_starts, sums, strict=True):
                value = broadcast(builder.load(item(source, column, start)))
                for weight, total in zip(line, row_sums, strict=True):
                    builder.store(builder.call(fma, [value, weight, builder.load(total)]), total)
        floor = broadcast(least)
        for row, row_sums in enumerate(sums):
            start = builder.load(item(writes, first_row, row))
            for tile, total in zip(numbers, map(builder.load, row_sums), strict=True):
                result = builder.select(builder.fcmp_ordered(">", total, floor), total, floor)
                builder.store(result, as_tile(item(target, start, builder.mul(tile, number(TILE)))), align=4)

    @intrinsic
    def block(
        _: Any,
        source: Any,
        reads: Any,
        inputs: Any,
        table: Any,
        target: Any,
        writes: Any,
        least: Any,
        row: Any,
        tile: Any,
    ) -> Any:
        arrays = source, reads, inputs, table, target, writes
        return types.none(*arrays, types.float32, types.intp, types.intp), generate

    return block


_most_rows, _some_rows = _block(_MOST_SUMS, 1), _block(_SOME_SUMS, 1)
_some_tiles, _one_tile = _block(1, _SOME_SUMS), _block(1, 1)


@kernel()
def dense(
    source: Floats, reads: Ints, inputs: Ints, table: Floats, target: Floats, writes: Ints, least: float
) -> None:
    """Row `r` takes `source.flat[reads[r] + inputs]`, and its outputs begin at `target.flat[writes[r]]`.

    `table` is `tiled`, in any shape. All arrays are C-contiguous, and no bounds are checked.
    """
    tiles = table.size // ((1 + len(inputs)) * TILE)
    in_most = len(reads) - len(reads) % _MOST_SUMS
    in_some = len(reads) - (len(reads) - in_most) % _SOME_SUMS
    for tile in range(tiles):
        for row in range(0, in_most, _MOST_SUMS):
            _most_rows(source, reads, inputs, table, target, writes, least, row, tile)
        for row in range(in_most, in_some, _SOME_SUMS):
            _some_rows(source, reads, inputs, table, target, writes, least, row, tile)
    for row in range(in_some, len(reads)):
        for tile in range(0, tiles - _SOME_SUMS + 1, _SOME_SUMS):
            _some_tiles(source, reads, inputs, table, target, writes, least, row, tile)
        for tile in range(tiles - tiles % _SOME_SUMS, tiles):
            _one_tile(source, reads, inputs, table, target, writes, least, row, tile)


@kernel()
def product(rows: Floats, table: Floats, least: float) -> Floats:
    """`dense` on the first columns of each row, as many as the table [tiles, 1 + inputs, TILE] takes."""
    result, numbers = np.empty((len(rows), len(table) * TILE), np.float32), np.arange(len(rows))
    dense(
        rows,
        numbers * rows.shape[1],
        np.arange(table.shape[1] - 1),
        table,
        result,
        numbers * result.shape[1],
        least,
    )
    return result
