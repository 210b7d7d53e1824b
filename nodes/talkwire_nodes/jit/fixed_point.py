"""8-bit arithmetic for the dense layer, which the dot-product instructions of x86 and ARM speed up.

Four neighbouring inputs share a 32-bit word, as do their four weights. Inputs run from 0 to 127, so that they
are the same to signed and unsigned instructions, and two products fit in 16 bits. Sums are exact, so every
CPU gives the same outputs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.jit.kernel import CPU_FEATURES

Words = NDArray[np.int32]
LARGEST, PER_WORD = 127, 4
HEADER = 2
"""The rows of a table before its weights: the biases and the scales."""


class Quantised(NamedTuple):
    """A layer that gives `(biases + inputs @ weights) * scales`, rounded down if its outputs are words."""

    biases: Words
    scales: Floats
    weights: NDArray[np.int8]
    """[inputs, outputs]"""

    def words(self) -> Words:
        """[HEADER + inputs / PER_WORD, outputs]"""
        fours = np.ascontiguousarray(self.weights.T).view(np.int32).T
        return np.vstack((self.biases, self.scales.view(np.int32), fours))


def quantised(matrix: Floats, means: Floats, rounding: float = 0.5) -> Quantised:
    """From [1 + inputs, outputs], bias first. For outputs that stay floats, give a `rounding` of 0.

    The biases make up for the rounding of the weights, at these means of the inputs.
    """
    scales = np.maximum(np.abs(matrix[1:]).max(0) / LARGEST, np.abs(matrix[0] + rounding) / 2**30 + 1e-30)
    weights = np.rint(matrix[1:] / scales)
    biases = np.rint((matrix[0] + rounding + means @ matrix[1:]) / scales - means @ weights)
    return Quantised(biases.astype(np.int32), scales.astype(np.float32), weights.astype(np.int8))


def add_products(builder: Any, inputs: Any, weights: Any, sums: Any) -> Any:
    """LLVM code for vectors of words: each sum, plus the products of its four inputs and their weights."""
    _, size, generate = INSTRUCTIONS_IN_USE
    spans = (range(begin, begin + size) for begin in range(0, sums.type.count, size))
    parts = [
        generate(builder, *(_lanes(builder, x, x, span) for x in (sums, inputs, weights))) for span in spans
    ]
    while len(parts) > 1:
        first, second, *parts = parts
        parts.append(_lanes(builder, first, second, range(2 * first.type.count)))
    return parts[0]


def scaled(builder: Any, sums: Any, scales: Any) -> Any:
    """LLVM code from a layer's sums to its outputs, as floats."""
    floats = ir.VectorType(ir.FloatType(), sums.type.count)
    return builder.fmul(builder.sitofp(sums, floats), builder.bitcast(scales, floats))


def as_bytes(builder: Any, outputs: Any) -> Any:
    """LLVM code from outputs that are not negative to the next layer's inputs."""
    largest, count = outputs.type(float(LARGEST)), outputs.type.count
    outputs = builder.select(builder.fcmp_ordered("<", outputs, largest), outputs, largest)
    return builder.trunc(builder.fptosi(outputs, _vector(32, count)), _vector(8, count))


def _vnni(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    return _call(builder, f"x86.avx512.vpdpbusd.{32 * sums.type.count}", sums.type, sums, inputs, weights)


def _arm_dot_product(builder: Any, sums: Any, *factors: Any) -> Any:
    return _call(builder, "aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *_bytes(builder, factors))


def _x86_pairs(of_bytes: str, of_halves: str) -> Callable[..., Any]:
    def generate(builder: Any, sums: Any, *factors: Any) -> Any:
        halves = _vector(16, 2 * sums.type.count)
        pairs = _call(builder, of_bytes, halves, *_bytes(builder, factors))
        return builder.add(sums, _call(builder, of_halves, sums.type, pairs, halves(1)))

    return generate


def _portable(builder: Any, sums: Any, *factors: Any) -> Any:
    def neighbours(x: Any) -> list[Any]:
        return [_lanes(builder, x, x, range(first, x.type.count, 2)) for first in range(2)]

    products = builder.mul(*(builder.sext(x, _vector(16, x.type.count)) for x in _bytes(builder, factors)))
    pairs = builder.add(*neighbours(products))
    return builder.add(sums, builder.add(*(builder.sext(x, sums.type) for x in neighbours(pairs))))


_INSTRUCTIONS: tuple[tuple[str, int, Callable[..., Any]], ...] = (
    ("+avx512vnni", 16, _vnni),
    ("+avxvnni", 8, _vnni),
    ("+avx2", 8, _x86_pairs("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd")),
    ("+ssse3", 4, _x86_pairs("x86.ssse3.pmadd.ub.sw.128", "x86.sse2.pmadd.wd")),
    ("+dotprod", 4, _arm_dot_product),
    ("", 4, _portable),
)
"""A CPU feature, the words that its instructions take at once, and their code. The first to fit is used."""
INSTRUCTIONS_IN_USE = next(row for row in _INSTRUCTIONS if row[0] in CPU_FEATURES)


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), operands)


def _bytes(builder: Any, vectors: tuple[Any, ...]) -> list[Any]:
    return [builder.bitcast(words, _vector(8, PER_WORD * words.type.count)) for words in vectors]


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _lanes(builder: Any, first: Any, second: Any, order: range) -> Any:
    return builder.shuffle_vector(first, second, _vector(32, len(order))(list(order)))
