"""The dense layer of the networks: `max(bias + inputs @ weights, least)`, for many rows at once.

Every output is one chain of multiply-adds in the order of its inputs. So no result depends on the other rows
of a call, nor on the width of the CPU's vectors. A layer whose table holds words works in `fixed_point`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit import fixed_point
from talkwire_nodes.jit.kernel import CPU_FEATURES, kernel
from talkwire_nodes.jit.lanes import aligned

TILE = 32
"""Outputs that are computed together. A layer writes a whole number of tiles."""
_MOST_SUMS = 8 if "+avx512f" in CPU_FEATURES else 2
"""Tiles of sums that fit in the vector registers, beside their operands."""
_SOME_SUMS = min(_MOST_SUMS, 4)
Numbers = NDArray[Any]
"""Floats, or the words of `fixed_point`."""


def tiled(matrix: Numbers) -> Numbers:
    """[..., 1 + inputs, outputs], bias first, as [..., tiles, 1 + inputs, TILE]. Zeros fill the last tile."""
    *outer, outputs = np.shape(matrix)
    padded = np.pad(matrix, [(0, 0)] * len(outer) + [(0, -outputs % TILE)])
    tiles = padded.reshape(*outer, -(-outputs // TILE), TILE).swapaxes(-2, -3)
    return aligned(tiles, np.int32 if matrix.dtype == np.int32 else np.float32)


def _broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, TILE)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), TILE)([0] * TILE))


def _add_products(builder: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(operands[0].type, [operands[0].type] * 3)
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{TILE}f32"), operands
    )


def _at_least(builder: Any, values: Any, least: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", values, least), values, least)


def _block(rows: int, tiles: int) -> Any:
    """Compiles `dense` for so many rows and tiles, whose sums stay in registers throughout."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, reads, inputs, table, target, writes = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:6], arguments[:6], strict=True)
        )
        least, first_row, first_tile = arguments[6:]
        number, words_in, words_out = (
            first_row.type,
            *(signature.args[i].dtype == types.int32 for i in (3, 4)),
        )

        def item(array: Any, *offsets: Any) -> Any:
            pointer = array.data
            for offset in offsets:
                pointer = builder.gep(pointer, [number(offset) if isinstance(offset, int) else offset])
            return pointer

        def weights(line: Any) -> list[Any]:
            offset = builder.mul(line, number(TILE))
            return [
                builder.load(builder.bitcast(item(table, start, offset), tile_pointer), align=4)
                for start in tile_starts
            ]

        add_products = fixed_point.add_products if words_in else _add_products
        tile_pointer = ir.VectorType(ir.IntType(32) if words_in else ir.FloatType(), TILE).as_pointer()
        numbers = [builder.add(first_tile, number(tile)) for tile in range(tiles)]
        header = number(fixed_point.HEADER if words_in else 1)
        tile_size = builder.mul(builder.add(inputs.nitems, header), number(TILE))
        tile_starts = [builder.mul(tile, tile_size) for tile in numbers]
        row_starts = [builder.load(item(reads, first_row, row)) for row in range(rows)]
        sums = [
            [cgutils.alloca_once_value(builder, bias) for bias in weights(number(0))] for _ in range(rows)
        ]
        with cgutils.for_range(builder, inputs.nitems) as loop:
            column, line = builder.load(item(inputs, loop.index)), weights(builder.add(loop.index, header))
            for start, row_sums in zip(row_starts, sums, strict=True):
                value = _broadcast(builder, builder.load(item(source, column, start)))
                for weight, total in zip(line, row_sums, strict=True):
                    builder.store(add_products(builder, value, weight, builder.load(total)), total)
        scales = weights(number(1)) if words_in else [None] * tiles
        for row, row_sums in enumerate(sums):
            start = builder.load(item(writes, first_row, row))
            for tile, total, scale in zip(numbers, map(builder.load, row_sums), scales, strict=True):
                floats = fixed_point.scaled(builder, total, scale) if words_in else total
                result, size = _at_least(builder, floats, _broadcast(builder, least)), TILE
                if words_out:
                    result, size = fixed_point.as_bytes(builder, result), TILE // fixed_point.PER_WORD
                place = item(target, start, builder.mul(tile, number(size)))
                builder.store(result, builder.bitcast(place, result.type.as_pointer()), align=4)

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


@intrinsic
def _header(_: Any, table: Any) -> Any:
    """The rows of a table before its weights."""
    rows = fixed_point.HEADER if table.dtype == types.int32 else 1
    return types.intp(table), lambda context, *_: context.get_constant(types.intp, rows)


_most_rows, _some_rows = _block(_MOST_SUMS, 1), _block(_SOME_SUMS, 1)
_some_tiles, _one_tile = _block(1, _SOME_SUMS), _block(1, 1)


@kernel()
def dense(
    source: Numbers, reads: Ints, inputs: Ints, table: Numbers, target: Numbers, writes: Ints, least: float
) -> None:
    """Row `r` takes `source.flat[reads[r] + inputs]`, and its outputs begin at `target.flat[writes[r]]`.

    `table` is `tiled`, in any shape. Outputs that are words need a `least` of 0.
    All arrays are C-contiguous, and no bounds are checked.
    """
    tiles = table.size // ((_header(table) + len(inputs)) * TILE)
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
        np.arange(table.shape[1] - _header(table)),
        table,
        result,
        numbers * result.shape[1],
        least,
    )
    return result
