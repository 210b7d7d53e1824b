"""The bytes of a file or a pipe."""

import os
import queue
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")
READ_BYTES = 1 << 18


class ByteSource:
    """A file, or `-` for standard input, in which one can look ahead even if it is a pipe."""

    def __init__(self, path: str | Path) -> None:
        source = os.dup(sys.stdin.fileno()) if str(path) == "-" else path
        self.file = open(source, "rb", buffering=0)  # noqa: PTH123, SIM115
        self.piped = not self.file.seekable()
        self._ahead = b""

    def peek(self, count: int) -> bytes:
        """The next `count` bytes, or all that remain, which stay to be read."""
        while len(self._ahead) < count and (more := self.file.read(count - len(self._ahead))):
            self._ahead += more
        return self._ahead[:count]

    def read(self, most: int) -> bytes:
        """What is there, waiting only for the first byte. Nothing at the end."""
        data, self._ahead = self._ahead[:most], self._ahead[most:]
        return data or self.file.read(most)

    def take(self, count: int) -> bytes:
        """The next `count` bytes, or all that remain."""
        return self.read(len(self.peek(count)))

    def put_back(self, data: bytes) -> None:
        self._ahead = data + self._ahead

    def skip(self, count: int) -> None:
        while count and (data := self.read(min(count, READ_BYTES))):
            count -= len(data)

    def pieces(self) -> Iterator[bytes]:
        """All that is left."""
        return iter(lambda: self.read(READ_BYTES), b"")

    def seek(self, offset: int) -> None:
        self.file.seek(offset)
        self._ahead = b""

    def seekable(self) -> bool:
        return not self.piped

    def remaining(self) -> int:
        """The bytes that are left of a file. Not for a pipe."""
        return os.fstat(self.file.fileno()).st_size - self.file.tell() + len(self._ahead)


def in_background(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """Runs a generator on a thread, so that Ctrl-C reaches the caller while that waits for a pipe.

    PyAV swallows a KeyboardInterrupt that is raised inside one of its reads.
    """
    made: queue.Queue[Any] = queue.Queue(1)
    abandoned = threading.Event()

    def produce() -> None:
        end = None
        try:
            with closing(items):
                for item in items:
                    made.put(item)
                    if abandoned.is_set():
                        return
        except Exception as error:
            end = error
        made.put(end)

    threading.Thread(target=produce, name="talkwire-pipe", daemon=True).start()
    try:
        while (item := made.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            made.get_nowait()  # lets a waiting `put` through
