"""New audio waits here for its commit, where it neither fills the memory nor locks readers out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile

from talkwire.errors import TalkwireError

_IN_MEMORY_BYTES = 1 << 21


class Staging:
    """A private file with no name, which lies beside the store, as the system's own folder may be in RAM."""

    def __init__(self, store: Path) -> None:
        self._store, self._end = store, 0
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(store.parent))  # noqa: SIM115

    def append(self, blocks: Iterable[bytes]) -> range:
        """Returns where the bytes lie."""
        begin = self._end
        for block in blocks:
            with self._named_errors():
                self._file.seek(self._end)
                self._end += self._file.write(block)
        return range(begin, self._end)

    def read(self, offset: int, size: int) -> bytes:
        with self._named_errors():
            self._file.seek(offset)
            return self._file.read(size)

    def close(self) -> None:
        with suppress(OSError):  # what it could not write is no longer wanted
            self._file.close()

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TalkwireError(
                f"{self._store}: the disk is full, or its folder cannot be written ({error.strerror})"
            ) from error
