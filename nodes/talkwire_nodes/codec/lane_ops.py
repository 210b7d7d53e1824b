"""The operations on lanes that only the codec needs. Each gives the same bits on every CPU."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from talkwire_nodes.jit.lanes import _FLOATS, _INTEGERS, _LANES, WIDTH, _shuffle

_INDEX = ir.IntType(32)


def _unary(name: str) -> tuple[Any, Callable[..., Any]]:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        signature = ir.FunctionType(_FLOATS, [_FLOATS])
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f32")
        return builder.call(function, arguments)

    return _LANES(_LANES), generate


@intrinsic
def absolute(_: Any, lanes: Any) -> Any:
    return _unary("fabs")


@intrinsic
def floor(_: Any, lanes: Any) -> Any:
    return _unary("floor")


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then if left < right else otherwise`, in each lane."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _LANES(_LANES, _LANES, _LANES, _LANES), generate


@intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    """The value in one lane."""
    return types.float32(_LANES, types.intp), lambda _, builder, __, parts: builder.extract_element(*parts)


@intrinsic
def interleave(_: Any, even: Any, odd: Any) -> Any:
    """`even[0], odd[0], even[1], odd[1]` and so on, as a pair of lanes."""
    pair = types.UniTuple(_LANES, 2)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        order = [i // 2 + i % 2 * WIDTH for i in range(2 * WIDTH)]
        halves = [_shuffle(builder, arguments[0], arguments[1], order[i : i + WIDTH]) for i in (0, WIDTH)]
        return context.make_tuple(builder, pair, halves)

    return pair(_LANES, _LANES), generate


@intrinsic
def permute(_: Any, lanes: Any, sources: Any) -> Any:
    """Lane i is `lanes[sources[i]]`, for whole numbers from 0 to 7."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        lanes, sources = arguments[0], builder.fptosi(arguments[1], _INTEGERS)
        if "+avx2" in context.codegen().magic_tuple()[2].split(","):  # LLVM misses this instruction by itself
            signature = ir.FunctionType(_FLOATS, [_FLOATS, _INTEGERS])
            function = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx2.permps")
            return builder.call(function, (lanes, sources))
        result = _FLOATS(ir.Undefined)
        for lane in map(_INDEX, range(WIDTH)):
            value = builder.extract_element(lanes, builder.extract_element(sources, lane))
            result = builder.insert_element(result, value, lane)
        return result

    return _LANES(_LANES, _LANES), generate


@intrinsic
def extend_paths(_: Any, paths: Any) -> Any:
    """Treats each lane as a register of 32 bits, and shifts in the lowest bit of the lane's number."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        shifted = builder.shl(builder.bitcast(arguments[0], _INTEGERS), _INTEGERS(1))
        return builder.bitcast(builder.or_(shifted, _INTEGERS([i % 2 for i in range(WIDTH)])), _FLOATS)

    return _LANES(_LANES), generate


@intrinsic
def ancestors(_: Any, paths: Any, steps: Any) -> Any:
    """The three bits of each register that were its lowest `steps` shifts ago, as a number."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        count = builder.insert_element(_INTEGERS(ir.Undefined), arguments[1], _INDEX(0))
        bits = builder.lshr(
            builder.bitcast(arguments[0], _INTEGERS), _shuffle(builder, count, count, [0] * WIDTH)
        )
        return builder.sitofp(builder.and_(bits, _INTEGERS(WIDTH - 1)), _FLOATS)

    return _LANES(_LANES, types.int32), generate


@intrinsic
def octaves(_: Any, lanes: Any) -> Any:
    """log2 of positive numbers, exact at powers of two and linear between them."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        bits = builder.sub(builder.bitcast(arguments[0], _INTEGERS), _INTEGERS(127 << 23))
        return builder.fmul(builder.sitofp(bits, _FLOATS), _FLOATS(2.0**-23))

    return _LANES(_LANES), generate


@intrinsic
def count_up_to(_: Any, values: Any, limit: Any) -> Any:
    """How many of the first 16 of some contiguous int32 values are at most `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sixteen = ir.VectorType(_INDEX, 16)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        loaded = builder.load(builder.bitcast(data, sixteen.as_pointer()), align=4)
        first = builder.insert_element(sixteen(ir.Undefined), arguments[1], _INDEX(0))
        within = builder.icmp_signed("<=", loaded, builder.shuffle_vector(first, first, sixteen([0] * 16)))
        return builder.ctpop(builder.zext(builder.bitcast(within, ir.IntType(16)), ir.IntType(64)))

    return types.int64(values, types.int32), generate
