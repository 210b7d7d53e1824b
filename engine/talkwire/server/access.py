"""The keys that a running daemon admits, kept in step with their file."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from talkwire.errors import TalkwireError
from talkwire.protocol.keys import RIGHTS, read_allowed

log = logging.getLogger(__name__)
_SAVING_S = 2.0
"""An editor may leave the file missing or empty while it saves, so that is believed only after this long."""


class AccessList:
    """A refused key ends its client for good, so a file that cannot be read leaves the last list in force."""

    def __init__(self, path: Path, owner: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._path, self._clock = path, clock
        self._owner: dict[str, list[str]] = {owner: [*RIGHTS]}
        self._rights = self._owner
        self._version: object = None
        self._blank_since: float | None = None
        self._lock = threading.Lock()
        self.rights()

    def rights(self) -> dict[str, list[str]]:
        """By public key. Any thread may ask."""
        with self._lock:
            version = self._file_version()
            if version:
                self._blank_since = None
            elif self._blank_since is None:
                self._blank_since = self._clock()
            being_saved = self._blank_since is not None and self._clock() - self._blank_since < _SAVING_S
            if version != self._version and not being_saved:
                self._version = version
                self._read()
            return self._rights

    def _file_version(self) -> tuple[int, ...]:
        """Empty for a file that is missing or empty."""
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return (status.st_ino, status.st_size, status.st_ctime_ns) if status.st_size else ()

    def _read(self) -> None:
        try:
            listed = read_allowed(self._path).values()
        except (TalkwireError, OSError) as error:
            log.warning("keeping the last good list of keys: %s", error)
        else:
            self._rights = {entry.public: sorted(map(str, entry.rights)) for entry in listed} | self._owner
