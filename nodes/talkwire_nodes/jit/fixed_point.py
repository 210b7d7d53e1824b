"""16-bit arithmetic for the dense layer, which halves its weights and doubles its multiply-adds on x86.

Two neighbouring inputs share a 32-bit word, as do their two weights, and sums are exact in 32 bits. So every
CPU gives the same outputs.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.jit.kernel import CPU_FEATURES, kernel

Words = NDArray[np.int32]
VALUE_BITS = 9
"""Bits after the point in a layer's inputs and outputs, which therefore lie within 64."""
HIDDEN_BITS, LAST_BITS = 12, 15
"""The same in the weights of a layer that gives words, and of one that gives floats."""
_LARGEST = 2**15 - 1
_X86 = ("+avx512bw", "llvm.x86.avx512.pmaddw.d.512", 16), ("+avx2", "llvm.x86.avx2.pmadd.wd", 8)
"""A CPU feature, its instruction for the sum of each pair's products, and the words that this takes."""


def quantised(matrix: Floats, bits: int) -> Words:
    """[1 + inputs, outputs], bias first, as [1 + inputs / 2, outputs]."""
    weights = np.rint(matrix[1:] * 2.0**bits)
    if np.abs(weights).max() > _LARGEST:
        raise ValueError(f"a weight is too large for {bits} bits after the point")
    pairs = np.ascontiguousarray(weights.T, np.int16).view(np.int32).T
    rounding = 2 ** (bits - 1) if bits == HIDDEN_BITS else 0
    return np.vstack((np.rint(matrix[0] * 2.0 ** (VALUE_BITS + bits)).astype(np.int32) + rounding, pairs))


@kernel()
def pack(values: Floats, words: Words) -> None:
    halves = words[: len(values) // 2].view(np.int16)
    for i in range(len(values)):
        halves[i] = min(max(np.rint(values[i] * np.float32(2**VALUE_BITS)), -_LARGEST), _LARGEST)


def add_products(builder: Any, inputs: Any, weights: Any, sums: Any) -> Any:
    """LLVM code for vectors of words: each sum, plus the products of its two inputs and their weights."""
    count = sums.type.count
    halves = [builder.bitcast(words, _vector(16, 2 * count)) for words in (inputs, weights)]
    for feature, instruction, size in _X86:
        if feature in CPU_FEATURES:
            signature = ir.FunctionType(_vector(32, size), [_vector(16, 2 * size)] * 2)
            function = cgutils.get_or_insert_function(builder.module, signature, instruction)
            spans = (range(2 * begin, 2 * (begin + size)) for begin in range(0, count, size))
            parts = [builder.call(function, [_lanes(builder, x, x, span) for x in halves]) for span in spans]
            while len(parts) > 1:
                first, second, *parts = parts
                parts.append(_lanes(builder, first, second, range(2 * first.type.count)))
            return builder.add(sums, parts[0])
    for half in range(2):
        factors = (builder.sext(_lanes(builder, x, x, range(half, 2 * count, 2)), sums.type) for x in halves)
        sums = builder.add(sums, builder.mul(*factors))
    return sums


def rectified(builder: Any, sums: Any) -> Any:
    """LLVM code from a hidden layer's sums to its 16-bit outputs."""
    values = builder.ashr(sums, sums.type(HIDDEN_BITS))
    for comparison, limit in (">", sums.type(0)), ("<", sums.type(_LARGEST)):
        values = builder.select(builder.icmp_signed(comparison, values, limit), values, limit)
    return builder.trunc(values, _vector(16, sums.type.count))


def as_floats(builder: Any, sums: Any) -> Any:
    """LLVM code from the last layer's sums to its outputs."""
    floats = ir.VectorType(ir.FloatType(), sums.type.count)
    return builder.fmul(builder.sitofp(sums, floats), floats(2.0 ** -(VALUE_BITS + LAST_BITS)))


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _lanes(builder: Any, first: Any, second: Any, order: range) -> Any:
    return builder.shuffle_vector(first, second, _vector(32, len(order))(list(order)))
