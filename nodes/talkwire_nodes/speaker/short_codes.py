"""The nearest-code search in 16-bit integers, of which an x86 vector holds twice as many as floats.

Winograd's inner product trades half of the multiplications for additions, which more of a core's units can
do. With x = (a, b) and y = (c, d) cut in halves, x.y = (a + d).(b + c) - a.b - c.d, and so

    |x - y|^2 = |a + b|^2 - 2 ((a + d).(b + c) - |c + d|^2 / 2).

Two neighbouring values share a 32-bit word. Words travel as float32, so that `lanes` can load and store
them, and only the intrinsics here read them as integers.
"""

from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from talkwire.frames import Floats, Ints
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import (
    WIDTH,
    Lanes,
    aligned,
    fma,
    load,
    maximum,
    minimum,
    splat,
    spread,
    store,
    transpose,
)

_TURN = 4
"""Vectors of codes in one turn of the inner loop."""
_RUN = 256
"""Frames rounded at a time."""
_CODE_RADIUS, _FRAME_RADIUS = 8000, 24_000
"""The longest code and the longest frame, in steps from the codes' centre. Their sum fits 16 bits."""
_LONGEST_STEP = 1e12
_WORDS = ir.VectorType(ir.IntType(32), WIDTH)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * WIDTH)


class ShortCodes:
    """Codes [books, size, dimensions], with a book in each lane. The last few books share out their lanes."""

    def __init__(self, codes: Floats, least_step: float = 1e-15) -> None:
        codes = _widened(codes)
        self._codes, (self._books, size, dimensions) = codes, codes.shape
        self._centre = codes.sum((0, 1)) / np.float32(max(self._books * size, 1))
        offsets = codes - self._centre
        self._step = np.float32(
            max(np.linalg.norm(offsets, axis=2).max(initial=0) / _CODE_RADIUS, least_step)
        )
        values = np.rint(offsets / self._step).astype(np.int16)
        c, d = np.split(np.pad(values, ((0, 0), (0, 0), (0, -dimensions % 4))), 2, 2)
        constants = np.square(c + d, dtype=np.int32).sum(2, np.int32, keepdims=True) // -2
        words = np.ascontiguousarray(np.concatenate((constants.view(np.int16), d, c), 2)).view(np.float32)
        self._pairs = (0,) * (words.shape[2] - 1)
        whole, rest = divmod(self._books, WIDTH)
        self._groups = _in_lanes(words, np.arange(whole * WIDTH).reshape(whole, WIDTH), 0, 1)
        parts, members = np.divmod(np.arange(WIDTH)[None][: min(rest, 1)], max(rest, 1))
        self._rest = _in_lanes(words, whole * WIDTH + members, parts, WIDTH // max(rest, 1))

    def distortions(self, frames: Floats) -> Floats:
        """[frames, books]. A frame that is out of reach is measured again in longer steps."""
        table = self._books, self._groups, self._rest, self._centre, self._step, self._pairs
        result, far = _search(_widened(frames), *table)
        if len(far) and self._step < _LONGEST_STEP:
            result[far] = self._coarser.distortions(frames[far])
        return result

    @cached_property
    def _coarser(self) -> "ShortCodes":
        return ShortCodes(self._codes, 8 * float(self._step))


def _widened(vectors: Floats) -> Floats:
    """With zeros after any that would not fill the lanes."""
    missing = WIDTH - vectors.shape[-1]
    return np.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, missing)]) if missing > 0 else vectors


def _in_lanes(words: Floats, books: Ints, parts: Ints | int, shares: int) -> Floats:
    """[groups, vectors, words, lanes], from each lane's book and which of the book's shares it holds.

    A code's words are -|c + d|^2 / 2, the pairs of d, and the pairs of c.
    """
    size = words.shape[1]
    vectors = -(-size // (shares * _TURN)) * _TURN
    codes = (np.arange(vectors)[:, None, None] + parts * vectors) % size  # a code may come twice
    return aligned(words[books, codes].transpose(1, 0, 3, 2))


@kernel()
def _search(
    frames: Floats,
    books: int,
    groups: Floats,
    rest: Floats,
    centre: Floats,
    step: np.float32,
    pairs: tuple[int, ...],
) -> tuple[Floats, Ints]:
    """The distortions, and the frames that are out of reach. Only the length of `pairs` matters."""
    count, area, members = len(frames), splat(step * step), books % WIDTH
    result, shared = np.empty(count * books + WIDTH, np.float32), np.zeros((_RUN + 1) * WIDTH, np.float32)
    values = np.zeros(2 * len(pairs) * WIDTH, np.float32)
    rounded = np.empty(_RUN * (len(pairs) + 2), np.float32)
    far, strays = np.empty(count, np.int64), 0
    for first in range(0, count, _RUN):
        run = min(_RUN, count - first)
        for t in range(0, run, WIDTH):
            for j in range(0, len(centre), WIDTH):
                _turn_over(frames, first + t, min(j, len(centre) - WIDTH), centre, values)
            _round(values, splat(1 / step), len(pairs), rounded, t)
        for t in range(run):
            far[strays] = first + t
            strays += not rounded[(len(pairs) + 1) * _RUN + t] < _FRAME_RADIUS**2
        if members:  # first, because each store runs on into the next row
            for t in range(run):
                store(shared, t * WIDTH, _least(rest, 0, rounded, t, pairs) * area)
            for t in range(run):
                least = load(shared, t * WIDTH)
                for lane in range(members, WIDTH - members + 1, members):
                    least = minimum(least, load(shared, t * WIDTH + lane))
                store(result, (first + t + 1) * books - members, least)
        for group in range(len(groups)):  # each stays in the cache for the whole run
            for t in range(run):
                least = _least(groups, group, rounded, t, pairs) * area
                store(result, (first + t) * books + group * WIDTH, least)
    return result[: count * books].reshape(count, books), far[:strays]


@kernel(forceinline=True)
def _least(groups: Floats, group: int, rounded: Floats, t: int, pairs: tuple[int, ...]) -> Lanes:
    """The least squared distance, in steps, from frame t to the codes in each lane of a group."""
    frame, best = _frame(rounded, t, pairs), _pack(splat(0), splat(-(2**15)))  # the lowest int32
    vectors = groups.shape[1]
    for turn in range(vectors // _TURN):
        best = _raise(best, groups, (group * vectors + turn * _TURN) * (1 + len(pairs)) * WIDTH, frame)
    return fma(splat(-2), _floats(best), spread(rounded, len(pairs) * _RUN + t))


@kernel(forceinline=True)
def _turn_over(frames: Floats, t: int, j: int, centre: Floats, values: Floats) -> None:
    """Eight values from j of eight frames from t, less the centre, to rows of `values`."""
    n, at, last = len(centre), t * len(centre) + j, (len(frames) - 1) * len(centre) + j
    a, b = load(frames, at), load(frames, min(at + n, last))
    c, d = load(frames, min(at + 2 * n, last)), load(frames, min(at + 3 * n, last))
    e, f = load(frames, min(at + 4 * n, last)), load(frames, min(at + 5 * n, last))
    g, h = load(frames, min(at + 6 * n, last)), load(frames, min(at + 7 * n, last))
    rows = transpose((a, b, c, d, e, f, g, h))
    for i in range(WIDTH):
        store(values, (j + i) * WIDTH, rows[i] - spread(centre, j + i))


@kernel(forceinline=True)
def _round(values: Floats, scale: Lanes, pairs: int, rounded: Floats, t: int) -> None:
    """Eight frames, one in each lane, to rows of `rounded`: their pairs, |a + b|^2, and |x|^2."""
    constant = norm = splat(0)
    for j in range(pairs // 2):
        a0, a1 = _whole(values, 2 * j, scale), _whole(values, 2 * j + 1, scale)
        b0, b1 = _whole(values, pairs + 2 * j, scale), _whole(values, pairs + 2 * j + 1, scale)
        store(rounded, j * _RUN + t, _pack(a0, a1))
        store(rounded, (pairs // 2 + j) * _RUN + t, _pack(b0, b1))
        constant += fma(a0 + b0, a0 + b0, (a1 + b1) * (a1 + b1))
        norm += fma(a0, a0, a1 * a1) + fma(b0, b0, b1 * b1)
    store(rounded, pairs * _RUN + t, constant)
    store(rounded, (pairs + 1) * _RUN + t, norm)


@kernel(forceinline=True)
def _whole(values: Floats, row: int, scale: Lanes) -> Lanes:
    """In whole steps, up to the limit. A float32 near 1.5 * 2^23 has no bits for a fraction."""
    steps = minimum(maximum(load(values, row * WIDTH) * scale, splat(-_FRAME_RADIUS)), splat(_FRAME_RADIUS))
    return steps + splat(3 << 22) - splat(3 << 22)


@intrinsic
def _pack(_: Any, low: Any, high: Any) -> Any:
    """Whole numbers, as a pair of int16 in each lane."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        low, high = (builder.fptosi(lanes, _WORDS) for lanes in arguments)
        words = builder.or_(builder.and_(low, _WORDS(0xFFFF)), builder.shl(high, _WORDS(16)))
        return builder.bitcast(words, arguments[0].type)

    return low(low, high), generate


@intrinsic
def _floats(_: Any, words: Any) -> Any:
    """Each lane's int32, as a float."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.sitofp(builder.bitcast(arguments[0], _WORDS), arguments[0].type)

    return words(words), generate


@intrinsic
def _frame(_: Any, rounded: Any, t: Any, pairs: Any) -> Any:
    """Frame t's pairs, as a tuple."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        begin = builder.gep(context.make_array(rounded)(context, builder, arguments[0]).data, [arguments[1]])
        words = [builder.load(builder.gep(begin, [arguments[1].type(j * _RUN)])) for j in range(pairs.count)]
        return context.make_tuple(builder, signature.return_type, words)

    return types.UniTuple(types.float32, pairs.count)(rounded, types.intp, pairs), generate


@intrinsic
def _raise(_: Any, best: Any, words: Any, at: Any, frame: Any) -> Any:
    """The greatest (a + d).(b + c) - |c + d|^2 / 2 so far, after the turn that begins at `words.flat[at]`.

    Written out in full, which LLVM does not do by itself, so that the frame stays in registers.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        begin = builder.gep(context.make_array(words)(context, builder, arguments[1]).data, [arguments[2]])

        def everywhere(pair: Any) -> Any:
            word = builder.bitcast(pair, _WORDS.element)
            one = builder.insert_element(_WORDS(ir.Undefined), word, _WORDS.element(0))
            return builder.bitcast(builder.shuffle_vector(one, one, _WORDS(0)), _SHORTS)

        def vector(number: int, kind: Any) -> Any:
            address = builder.gep(builder.bitcast(begin, kind.as_pointer()), [arguments[2].type(number)])
            return builder.load(address, align=4)

        xs = [everywhere(pair) for pair in cgutils.unpack_tuple(builder, arguments[3])]
        most, half = builder.bitcast(arguments[0], _WORDS), len(xs) // 2
        for first in range(0, _TURN * (1 + len(xs)), 1 + len(xs)):
            sums = [builder.add(x, vector(first + j, _SHORTS)) for j, x in enumerate(xs, 1)]
            total = vector(first, _WORDS)
            for left, right in zip(sums[:half], sums[half:], strict=True):
                total = builder.add(total, _dots(builder, left, right))
            most = builder.select(builder.icmp_signed(">", total, most), total, most)
        return builder.bitcast(most, arguments[0].type)

    return best(best, words, types.intp, frame), generate


def _dots(builder: Any, *pairs: Any) -> Any:
    """In each lane, the dot product of two pairs of int16, in the form that LLVM turns into `pmaddwd`."""
    products = builder.mul(*(builder.sext(x, ir.VectorType(_WORDS.element, 2 * WIDTH)) for x in pairs))
    orders = (_WORDS(list(range(first, 2 * WIDTH, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, order) for order in orders))
