"""Reading and writing .twc files, in constant memory and through pipes. docs/twc-format.md is the format."""

import os
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.codec.coding import PACKETS_PER_SECOND
from talkwire_nodes.codec.decoder import Decoder, is_recovery_point
from talkwire_nodes.codec.encoder import Encoder
from talkwire_nodes.codec.pages import FILE_VERSION, MAGIC, MAX_PACKETS, MAX_PAGE_BYTES, Page, Scanner

_LEAST_PACKETS = 32
_PATIENCE = 16 * MAX_PAGE_BYTES
"""Bytes with no page in them after which a file that does not even begin like one is refused."""


class TwcWriter:
    """Encodes into a binary file, with a new encoder. `close` writes the last page; the file stays open."""

    def __init__(self, file: BufferedIOBase, encoder: Encoder) -> None:
        self._file, self._encoder = file, encoder
        self._packets: list[bytes] = []
        self._position = 0
        self.samples = self.bytes = 0
        """Taken, and written, so far."""
        encoder.recover()

    def write(self, samples: ArrayLike) -> None:
        packets = self._encoder.process(samples)
        self.samples += np.size(samples)
        self._add(packets)

    def close(self) -> None:
        self._add(self._encoder.flush())
        self._write_page(self.samples - self._position, last=True)

    def _add(self, packets: list[bytes]) -> None:
        coding = self._encoder.coding
        for packet in packets:
            if len(self._packets) >= _LEAST_PACKETS and is_recovery_point(coding, packet):
                self._write_page(len(self._packets) * coding.packet_samples, last=False)
            self._packets.append(packet)

    def _write_page(self, samples: int, last: bool) -> None:
        page = bytes(Page(self._encoder.coding, self._position, samples, self._packets, last))
        self._file.write(page)
        self._file.flush()
        self._packets, self._position, self.bytes = [], self._position + samples, self.bytes + len(page)


class Damage(NamedTuple):
    """Samples from `start` to `end` are lost; with no `end`, so is whatever came after."""

    start: int
    end: int | None
    filled: bool = False
    """Silence stands in their place. It does not where much of the file is missing and not just spoilt."""


class TwcReader:
    """Decodes a binary file. All that is intact is exact; `damage` lists the rest of what has been read."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file, self._scanner = file, Scanner(file)
        head = self._scanner.head()
        self._pages = self._scanner.pages()
        first = next(self._pages if head.startswith(MAGIC) else self._scanner.pages(_PATIENCE), None)
        if first is None:
            raise TalkwireError(_why_no_pages(head))
        self._pages = chain([first], self._pages)
        self.coding = first.coding
        self.damage: list[Damage] = []
        self.stray_bytes = 0
        """Bytes that were read and are no part of the recording, such as a second one after it."""

    def length(self) -> int | None:
        """The exact number of samples, unless the file is a pipe or its end is lost."""
        if not self._file.seekable():
            return None
        here = self._file.tell()
        tail = self._scan_from(max(self._file.seek(0, os.SEEK_END) - MAX_PAGE_BYTES, 0))
        ends = [page.position + page.samples for page in tail.pages() if page.last]
        self._file.seek(here)
        return ends[0] if ends else None

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[Floats]:
        """The samples from `start` up to `end`. A pipe can be read once; a file any number of times."""
        self.damage, self.stray_bytes = [], 0
        position, stop = 0, float("inf") if end is None else end
        if self._file.seekable():
            position = self._seek(start)
        for page in self._pages:
            if page.position < position or page.coding != self.coding:
                self.stray_bytes += self._scanner.skipped + len(bytes(page))
                continue
            if page.position == position:
                self.stray_bytes += self._scanner.skipped
            elif (lost := max(position, start)) < (found := int(min(page.position, stop))):
                yield from self._fill(lost, found)
            position = page.position + page.samples
            if max(page.position, start) < min(position, stop):
                samples = Decoder(self.coding).process(page.packets)
                yield samples[max(start - page.position, 0) : int(min(position, stop)) - page.position]
            if position >= stop:
                return
            if page.last:
                self.stray_bytes += len(self._scanner.head())
                return
        self.damage.append(Damage(position, None))

    def _fill(self, start: int, end: int) -> Iterator[Floats]:
        # A packet takes at least a byte, so a small file cannot make a vast silence.
        filled = end - start <= (self._scanner.skipped + MAX_PACKETS) * self.coding.packet_samples
        self.damage.append(Damage(start, end, filled))
        second = self.coding.packet_samples * PACKETS_PER_SECOND
        for at in range(start, end if filled else start, second):
            yield np.zeros(min(second, end - at), np.float32)

    def _seek(self, start: int) -> int:
        """Bisect to a page that begins at or a little before `start`, and return its position."""
        low, high, position = 0, self._file.seek(0, os.SEEK_END) if start else 0, 0
        while high - low > 1 << 14:
            scanner = self._scan_from(middle := (low + high) // 2)
            page = next(scanner.pages(high - middle), None)
            if page and position < page.position <= start:
                low, position = scanner.offset - len(bytes(page)), page.position
            else:
                high = middle
        self._scanner = self._scan_from(low)
        self._pages = self._scanner.pages()
        return position

    def _scan_from(self, offset: int) -> Scanner:
        return Scanner(self._file, self._file.seek(offset))


def _why_no_pages(head: bytes) -> str:
    if not head:
        return "the file is empty"
    if not head.startswith(MAGIC):
        return "not a .twc file; `talkwire encode` makes one"
    if head[len(MAGIC) :] > bytes([FILE_VERSION]):
        return (
            f"a .twc file of version {head[-1]}, and this Talkwire reads version {FILE_VERSION}; upgrade it"
        )
    return "cut off or damaged, and no part of it is intact; copy it again"
