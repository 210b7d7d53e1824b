"""The pages of a .twc file. Each holds its coding, its place and a checksum, and decodes alone."""

import struct
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import accumulate, pairwise
from typing import NamedTuple

from talkwire.errors import TalkwireError
from talkwire_nodes.codec.coding import MAX_BYTES, MODES, PREDICTORS, RATES, VERSION, Coding

MAGIC = b"\x89TWC"
FILE_VERSION = 1
MAX_PACKETS = 1024
_HEADER = struct.Struct("<4sBBBBQII")
"""Magic, file version, codec version, coding, flags, position, samples, and the bytes of the packets."""
_CHECKSUM_BYTES = 4
MAX_PAGE_BYTES = _HEADER.size + MAX_PACKETS * (1 + MAX_BYTES) + _CHECKSUM_BYTES
_LAST = 1


class Page(NamedTuple):
    coding: Coding
    position: int
    samples: int
    """Only in the last page may they be fewer than the packets hold."""
    packets: list[bytes]
    last: bool

    def __bytes__(self) -> bytes:
        coding, payload = self.coding, b"".join(self.packets)
        kind = RATES.index(coding.rate) | MODES.index(coding.mode) << 1
        if coding.mode == "paper":
            kind |= coding.delta << 3 | coding.bits - 2 << 4 | PREDICTORS.index(coding.predictor) << 6
        fields = (coding.version, kind, _LAST * self.last, self.position, self.samples, len(payload))
        page = _HEADER.pack(MAGIC, FILE_VERSION, *fields) + bytes(map(len, self.packets)) + payload
        return page + zlib.crc32(page).to_bytes(_CHECKSUM_BYTES, "little")


def _coding(version: int, kind: int) -> Coding:
    """From its lowest bit, `kind` has the rate (1 bit), mode (2), delta (1), bits (2) and predictor (2)."""
    if version != VERSION or kind & 4:
        raise TalkwireError("it holds a later version of the codec; upgrade Talkwire")
    if not kind & 2:
        return Coding(RATES[kind & 1])
    return Coding(
        RATES[kind & 1], "paper", version, 2 + (kind >> 4 & 3), PREDICTORS[kind >> 6], bool(kind & 8)
    )


class Scanner:
    """Finds the intact pages from where a file stands, whatever lies between them."""

    def __init__(self, file: BufferedIOBase, offset: int = 0) -> None:
        self._file, self._buffer = file, bytearray()
        self.offset = offset
        """Of the first byte that is neither part of a page found nor skipped."""
        self.skipped = 0
        """Bytes before the last page found, and after the one before it; at the end, those after the last."""

    def head(self) -> bytes:
        """The next five bytes: in a page, the magic and the file version."""
        self._holds(len(MAGIC) + 1)
        return bytes(self._buffer[: len(MAGIC) + 1])

    def pages(self, patience: float = float("inf")) -> Iterator[Page]:
        """Gives up after skipping `patience` bytes in a row."""
        self.skipped = 0
        while self._holds(len(MAGIC) + 1) and self.skipped <= patience:
            if page := self._take_page():
                yield page
                self.skipped = 0
            else:
                found = self._buffer.find(MAGIC, 1)
                self.skipped += self._drop(found if found > 0 else max(len(self._buffer) - len(MAGIC) + 1, 1))
        self.skipped += self._drop(len(self._buffer))

    def _take_page(self) -> Page | None:
        if not self._buffer.startswith(MAGIC + bytes([FILE_VERSION])) or not self._holds(_HEADER.size):
            return None
        _, _, version, kind, flags, position, samples, size = _HEADER.unpack_from(self._buffer)
        count = -(-samples * 100 // RATES[kind & 1])  # of 10 ms packets, rounded up
        end = _HEADER.size + count + size
        if count > MAX_PACKETS or not self._holds(_HEADER.size + count):
            return None
        edges = list(accumulate(self._buffer[_HEADER.size : end - size], initial=end - size))
        if edges[-1] != end or not self._holds(end + _CHECKSUM_BYTES):
            return None
        page = bytes(self._buffer[:end])
        if zlib.crc32(page) != int.from_bytes(self._buffer[end : end + _CHECKSUM_BYTES], "little"):
            return None
        self._drop(end + _CHECKSUM_BYTES)
        packets = [page[first:stop] for first, stop in pairwise(edges)]
        return Page(_coding(version, kind), position, samples, packets, bool(flags & _LAST))

    def _holds(self, count: int) -> bool:
        while len(self._buffer) < count and (more := self._file.read1(1 << 14)):
            self._buffer += more
        return len(self._buffer) >= count

    def _drop(self, count: int) -> int:
        del self._buffer[:count]
        self.offset += count
        return count
