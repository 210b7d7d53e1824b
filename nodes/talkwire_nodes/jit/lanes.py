"""Eight float32 values in one vector register, for kernels that LLVM does not vectorise well by itself.

Inside a kernel, lanes have `+ - * /` and the functions below. Every operation works on each lane alone and
in the order written, so a value does not depend on its lane or its neighbours. LLVM maps them to whatever
the CPU has. Only `fma` and `log` may round differently from one CPU to another.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import ArrayLike, DTypeLike, NDArray

WIDTH = 8
Lanes = Any
"""For annotations: lanes exist only in compiled code."""
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_LANES = _LanesType()


def aligned(values: ArrayLike, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A 32-bit copy that begins on a cache line, so that no load at a multiple of `WIDTH` spans two."""
    source = np.asarray(values, dtype)
    space = np.empty(source.size + 16, dtype)
    copy = space[-space.ctypes.data % 64 // 4 :][: source.size].reshape(source.shape)
    copy[...] = source
    return copy


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _address(context: Any, builder: Any, signature: Any, arguments: Any, count: int = WIDTH) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    if context.enable_boundscheck:
        for index in (arguments[1], builder.add(arguments[1], arguments[1].type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.gep(array.data, [arguments[1]], inbounds=True)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, _INTEGERS(order))


def _broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_FLOATS(ir.Undefined), value, ir.IntType(32)(0))
    return _shuffle(builder, vector, vector, [0] * WIDTH)


def _fma(builder: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{WIDTH}f32")
    return builder.call(function, operands)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array.flat[index : index + WIDTH]`, of a C-contiguous float32 array of any shape."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return (_LANES(array, types.intp), generate) if _is_floats(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array.flat[index : index + WIDTH] = lanes`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return (types.none(array, types.intp, _LANES), generate) if _is_floats(array) else None


@intrinsic
def spread(_: Any, array: Any, index: Any) -> Any:
    """`array.flat[index]` in every lane. Unlike `splat(array[index])`, it takes no negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, builder.load(_address(context, builder, signature, arguments, 1)))

    return (_LANES(array, types.intp), generate) if _is_floats(array) else None


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A number in every lane."""
    return _LANES(types.float32), lambda _, builder, __, arguments: _broadcast(builder, arguments[0])


@intrinsic
def fma(_: Any, factor: Any, other: Any, addend: Any) -> Any:
    """`factor * other + addend`, fused where the CPU can. Not for results that two machines must share."""
    return _LANES(_LANES, _LANES, _LANES), lambda _, builder, __, arguments: _fma(builder, *arguments)


def _choose(comparison: str) -> tuple[Any, Callable[..., Any]]:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *arguments), *arguments)

    return _LANES(_LANES, _LANES), generate


@intrinsic
def maximum(_: Any, lanes: Any, limit: Any) -> Any:
    """The greater in each lane; `limit` where either is NaN."""
    return _choose(">")


@intrinsic
def minimum(_: Any, lanes: Any, limit: Any) -> Any:
    """The lesser in each lane; `limit` where either is NaN."""
    return _choose("<")


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, added by halves. The codec's bitstream depends on this order."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for distance in (4, 2, 1):
            sums = builder.fadd(sums, _shuffle(builder, sums, sums, [i ^ distance for i in range(WIDTH)]))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(_LANES), generate


@intrinsic
def transpose(_: Any, rows: Any) -> Any:
    """The columns of a tuple of `WIDTH` lanes, as another such tuple."""
    square = types.UniTuple(_LANES, WIDTH)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, arguments[0])
        for size in (4, 2, 1):  # swap the off-diagonal blocks of each size
            upper = [i - size + WIDTH if i & size else i for i in range(WIDTH)]
            lower = [i + WIDTH if i & size else i + size for i in range(WIDTH)]
            rows = [
                _shuffle(builder, rows[i & ~size], rows[i | size], lower if i & size else upper)
                for i in range(WIDTH)
            ]
        return context.make_tuple(builder, square, rows)

    return square(square), generate


@intrinsic
def log(_: Any, lanes: Any) -> Any:
    """The natural logarithm of positive normal numbers, to float32 precision. It is always finite."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        # x = m 2^e with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh((m - 1) / (m + 1)) by its series.
        bits = builder.bitcast(arguments[0], _INTEGERS)
        root_half = int(np.float32(0.5**0.5).view(np.int32))
        exponent = builder.ashr(builder.sub(bits, _INTEGERS(root_half)), _INTEGERS(23))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _INTEGERS(23))), _FLOATS)
        ratio = builder.fdiv(builder.fsub(mantissa, _FLOATS(1.0)), builder.fadd(mantissa, _FLOATS(1.0)))
        square, series = builder.fmul(ratio, ratio), _FLOATS(2 / 7)
        for power in (5, 3, 1):
            series = _fma(builder, series, square, _FLOATS(2 / power))
        octaves = builder.sitofp(exponent, _FLOATS)
        return _fma(builder, octaves, _FLOATS(float(np.log(2))), builder.fmul(series, ratio))

    return _LANES(_LANES), generate


def _define(instruction: str, *operators: Any) -> None:
    def typer(left: Any, right: Any) -> Any:
        return _LANES if left == right == _LANES else None

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)

    for operation in operators:
        type_callable(operation)(lambda _: typer)
        lower_builtin(operation, _LanesType, _LanesType)(generate)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv, operator.itruediv)
