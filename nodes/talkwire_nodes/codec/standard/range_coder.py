"""A range coder whose calls are the same for writing and reading, so that a syntax is stated once.

Each call takes the value to write, which a reader ignores, and returns the value written or read. Any bytes
can be read: past their end come zeros.
"""

from talkwire_nodes.codec.coding import MAX_BYTES
from talkwire_nodes.codec.compiled import Record, inlined, inner, record
from talkwire_nodes.codec.standard.model import PROBABILITY_BITS, SYMBOLS

ESCAPE = SYMBOLS - 1
_ESCAPE_BITS = 4
_ROOM = MAX_BYTES + 1

CODER = record(reading="?", low="i8", range="i8", count="i8", bytes=("u1", _ROOM))
"""`count` bytes have been moved. When reading, `low` is the distance of the code from the range's start."""


@inner
def begin(coder: Record, reading: bool) -> None:
    """A reader's `bytes` must hold the packet and then zeros."""
    coder.reading, coder.low, coder.range, coder.count = reading, 0, 1 << 32, 0
    if reading:
        coder.count = 4
        for i in range(4):
            coder.low = coder.low << 8 | coder.bytes[i]


@inlined
def _narrow(coder: Record, start: int, size: int) -> None:
    """Keep `size` values of the range from `start`, and move bytes until it holds more than 2 ** 24."""
    low = coder.low - start if coder.reading else coder.low + start
    if low >> 32:
        low -= 1 << 32
        for i in range(min(coder.count, MAX_BYTES) - 1, -1, -1):
            coder.bytes[i] += 1
            if coder.bytes[i]:
                break
    while size <= 1 << 24:
        at = min(coder.count, MAX_BYTES)
        if coder.reading:
            low = low << 8 | coder.bytes[at]
        else:
            coder.bytes[at] = low >> 24
            low = (low & 0xFFFFFF) << 8
        coder.count += 1
        size <<= 8
    coder.low, coder.range = low, size


@inlined
def code_symbol(coder: Record, model: Record, table: int, symbol: int) -> int:
    unit = coder.range >> PROBABILITY_BITS
    if coder.reading:
        coder.low = min(coder.low, (unit << PROBABILITY_BITS) - 1)
        symbol = 0
        while model.tables[table, symbol + 1] * unit <= coder.low:
            symbol += 1
    start = model.tables[table, symbol]
    _narrow(coder, start * unit, (model.tables[table, symbol + 1] - start) * unit)
    return symbol


@inlined
def code_bits(coder: Record, count: int, value: int) -> int:
    """The low `count` bits of a value, at most 16, with every pattern equally likely."""
    unit = coder.range >> count
    if coder.reading:
        coder.low = min(coder.low, (unit << count) - 1)
        value = int(coder.low >= unit) if count == 1 else coder.low // unit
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
    return size * (1 - 2 * code_bits(coder, 1, int(value < 0))) if size else 0


@inner
def finish(coder: Record) -> int:
    """End with the fewest bytes, at least one, and return their number. Over `MAX_BYTES`, they are lost."""
    grain = 1 << 32 if -coder.low % (1 << 32) < coder.range else 1 << 24
    _narrow(coder, -coder.low % grain, 1 << 24)
    while 1 < coder.count <= MAX_BYTES and coder.bytes[coder.count - 1] == 0:
        coder.count -= 1
    return coder.count
