"""A range coder whose calls are the same for writing and reading, so that a syntax is stated once.

Each call takes the value to write, which a reader ignores, and returns the value written or read. Any bytes
can be read: past their end come zeros.
"""

from talkwire_nodes.codec.coding import MAX_BYTES
from talkwire_nodes.codec.compiled import Record, inlined, inner, record, u64
from talkwire_nodes.codec.lane_ops import count_up_to
from talkwire_nodes.codec.standard.model import PROBABILITY_BITS, SYMBOLS

ESCAPE = SYMBOLS - 1
_ESCAPE_BITS = 4
ROOM = MAX_BYTES + 9
_BITS, _LEAST_BITS = 56, 24

CODER = record(reading="?", low="i8", range="i8", count="i8", bytes=("u1", ROOM))
"""`count` bytes have been moved. When reading, `low` is the distance of the code from the range's start."""


@inner
def begin(coder: Record, reading: bool) -> None:
    """A reader's `bytes` must hold the packet and then zeros."""
    coder.reading, coder.low, coder.range, coder.count = reading, 0, 1 << _BITS, 0
    if reading:
        coder.count = _BITS // 8
        for i in range(coder.count):
            coder.low = coder.low << 8 | coder.bytes[i]


@inner
def _move_four_bytes(coder: Record) -> None:
    low, at = coder.low, min(coder.count, MAX_BYTES + 1)
    if coder.reading:
        for i in range(at, at + 4):
            low = low << 8 | coder.bytes[i]
    else:
        for i in range(at - 1 if low >> _BITS else -1, -1, -1):  # the carry
            coder.bytes[i] += 1
            if coder.bytes[i]:
                break
        for i in range(4):
            coder.bytes[at + i] = low >> _BITS - 8 - 8 * i & 0xFF
        low = (low & (1 << _LEAST_BITS) - 1) << 32
    coder.low, coder.range, coder.count = low, coder.range << 32, coder.count + 4


@inlined
def _narrow(coder: Record, start: int, size: int) -> None:
    """Keep `size` values of the range from `start`."""
    coder.low, coder.range = coder.low - start if coder.reading else coder.low + start, size
    if size <= 1 << _LEAST_BITS:
        _move_four_bytes(coder)


@inlined
def code_symbol(coder: Record, model: Record, table: int, symbol: int) -> int:
    unit, starts = coder.range >> PROBABILITY_BITS, model.tables[u64(table)]
    if coder.reading:
        coder.low = min(coder.low, (unit << PROBABILITY_BITS) - 1)
        symbol = count_up_to(starts, u64(coder.low) // u64(unit)) - 1
    start = starts[u64(symbol)]
    _narrow(coder, start * unit, (starts[u64(symbol + 1)] - start) * unit)
    return symbol


@inlined
def code_bits(coder: Record, count: int, value: int) -> int:
    """The low `count` bits of a value, at most 16, with every pattern equally likely."""
    unit = coder.range >> count
    if coder.reading:
        coder.low = min(coder.low, (unit << count) - 1)
        value = int(coder.low >= unit) if count <= 1 else coder.low // unit
    value &= (1 << count) - 1
    _narrow(coder, value * unit, unit)
    return value


@inner
def _code_excess(coder: Record, excess: int) -> int:
    """A number below 65,535: the position of the leading bit of one more than it, then the bits after."""
    length = 0
    while excess + 1 >> length > 1:
        length += 1
    length = code_bits(coder, _ESCAPE_BITS, length)
    return (1 << length) + code_bits(coder, length, excess + 1) - 1


@inlined
def code_signed(coder: Record, model: Record, table: int, low_bits: int, value: int) -> int:
    """The magnitude without its low bits as a symbol or an escape, then those bits, then any sign."""
    size = code_symbol(coder, model, table, min(abs(value) >> low_bits, ESCAPE))
    if size == ESCAPE:
        size += _code_excess(coder, (abs(value) >> low_bits) - ESCAPE)
    if low_bits:
        size = size << low_bits | code_bits(coder, low_bits, abs(value))
    return size * (1 - 2 * code_bits(coder, int(size > 0), int(value < 0)))


@inner
def finish(coder: Record) -> int:
    """End with the fewest bytes, at least one, and return their number. Over `MAX_BYTES`, they are lost."""
    grain = 1 << _BITS
    while -coder.low & grain - 1 >= coder.range:
        grain >>= 8
    _narrow(coder, -coder.low & grain - 1, 1)
    while 1 < coder.count <= MAX_BYTES + 5 and coder.bytes[coder.count - 1] == 0:
        coder.count -= 1
    return coder.count
