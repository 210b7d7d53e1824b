"""The inner loop of the nearest-code search, written as LLVM vectors.

Each lane holds one frame, so the minimum over codes needs no shuffle, and a frame's result is the same in
any lane and beside any other frames. A wide tile keeps 3 vectors x 4 codes of sums in registers, which with
their operands fills the 16 of AVX2. Left to itself, the compiler's vectoriser keeps such sums in memory.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
WIDE = 3 * LANES
_CODES = 4
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _Emitter:
    """Vector operations on float pointers."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def load(self, floats: Any, vector: int) -> Any:
        return self.builder.load(self._address(floats, vector), align=4, typ=_VECTOR)

    def store(self, value: Any, floats: Any, vector: int) -> None:
        self.builder.store(value, self._address(floats, vector), align=4)

    def broadcast(self, floats: Any, index: Any) -> Any:
        scalar = self.builder.load(self.builder.gep(floats, [index]))
        first = self.builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, _INTEGERS(None))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return self.builder.call(function, [a, b, c])

    def minimum(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("<", a, b), a, b)

    def _address(self, floats: Any, vector: int) -> Any:
        address = self.builder.gep(floats, [ir.IntType(64)(vector * LANES)])
        return self.builder.bitcast(address, _VECTOR.as_pointer())


def _tile(vectors: int) -> Any:
    """An intrinsic `(columns, table, book, least)` for the first `vectors * LANES` lanes.

    least[lane] = min over k of table[book, k, d] + sum over j < d of table[book, k, j] * columns[j, lane]
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        columns, table, least = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 1, 3)
        )
        emit, index = _Emitter(builder), ir.IntType(64)
        _, size, stride = cgutils.unpack_tuple(builder, table.shape)
        dimensions, last = builder.sub(stride, index(1)), builder.sub(size, index(1))
        book = builder.gep(table.data, [builder.mul(arguments[2], builder.mul(size, stride))])
        sums = [[cgutils.alloca_once(builder, _VECTOR) for _ in range(vectors)] for _ in range(_CODES)]
        for v in range(vectors):
            emit.store(_VECTOR([float("inf")] * LANES), least.data, v)
        with cgutils.for_range_slice(builder, index(0), size, index(_CODES)) as (first, _):
            codes = []
            for c in range(_CODES):  # past the end of the book, its last code is tried again
                k = builder.add(first, index(c))
                k = builder.select(builder.icmp_signed("<", k, last), k, last)
                codes.append(builder.gep(book, [builder.mul(k, stride)]))
                for total in sums[c]:
                    builder.store(emit.broadcast(codes[c], dimensions), total)
            with cgutils.for_range(builder, dimensions) as loop:
                column = builder.gep(columns.data, [builder.mul(loop.index, index(WIDE))])
                values = [emit.load(column, v) for v in range(vectors)]
                for code, totals in zip(codes, sums, strict=True):
                    weight = emit.broadcast(code, loop.index)
                    for value, total in zip(values, totals, strict=True):
                        builder.store(emit.multiply_add(weight, value, builder.load(total)), total)
            for v in range(vectors):
                a, b, c, d = (builder.load(totals[v]) for totals in sums)
                nearest = emit.minimum(emit.minimum(a, b), emit.minimum(c, d))
                emit.store(emit.minimum(nearest, emit.load(least.data, v)), least.data, v)

    def typed(_: Any, columns: Any, table: Any, book: Any, least: Any) -> Any:
        floats = types.float32
        return types.void(floats[:, ::1], floats[:, :, ::1], types.int64, floats[::1]), generate

    return intrinsic(typed)


wide_tile = _tile(WIDE // LANES)
narrow_tile = _tile(1)
