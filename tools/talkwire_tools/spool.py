"""Standard output and error that never make a server wait for whoever reads them."""

import io
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

from talkwire.errors import TalkwireError
from talkwire_tools.terminal import note

MOST_WAITING_BYTES = 16 << 20
_PATIENCE_S = 2.0
"""At the end, a reader that takes no line for this long is given up."""


class Spool(io.TextIOBase):
    """Passes each write on to a file from a thread of its own. What finds no room to wait is dropped."""

    def __init__(self, file: TextIO, name: str, most_bytes: int = MOST_WAITING_BYTES) -> None:
        self._file, self._name, self._most_bytes = file, name, most_bytes
        self.lost_lines = 0
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._dropping = self._ended = False
        self._failure: OSError | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._pass_on, name="talkwire-spool", daemon=True).start()

    def write(self, text: str) -> int:
        """Raises the OSError that an earlier write has met, such as a closed pipe."""
        if self._failure:
            raise self._failure
        if not text or self._file is None:  # the program was started with it closed
            return 0
        data = text.encode(self._file.encoding, "backslashreplace")
        with self._changed:
            was_dropping = self._dropping
            # Once full, it waits until half is free, so that the reader gets one hole and not many.
            room = self._most_bytes // 2 if was_dropping else self._most_bytes
            self._dropping = dropping = self._waiting_bytes + len(data) > room
            if dropping:
                self.lost_lines += 1
            else:
                self._waiting.append(data)
                self._waiting_bytes += len(data)
                self._changed.notify_all()
        if dropping and not was_dropping:
            note(f"{self._name} is not being read; its lines are dropped until it is")
        return len(text)

    def finish(self) -> None:
        """Wait for the reader for as long as it goes on reading."""
        with self._changed:
            self._ended = True
            self._changed.notify_all()
            while self._waiting and not self._failure and self._changed.wait(_PATIENCE_S):
                pass
            self.lost_lines += 0 if self._failure else len(self._waiting)

    def _pass_on(self) -> None:
        while not self._failure:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._ended)
                if not self._waiting:
                    return
                rest = self._waiting[0]
            try:
                while rest:  # not through the file's buffer, whose lock Python needs in order to exit
                    rest = rest[os.write(self._file.fileno(), rest) :]
            except OSError as error:
                self._failure = error
            with self._changed:
                self._waiting_bytes -= len(self._waiting.popleft())
                self._changed.notify_all()


@contextmanager
def spooled_output() -> Iterator[None]:
    """Raises TalkwireError at the end if any results were lost."""
    results, notes = Spool(sys.stdout, "standard output"), Spool(sys.stderr, "standard error")
    try:
        with redirect_stdout(results), redirect_stderr(notes):
            yield
    finally:
        results.finish()
        notes.finish()
    if results.lost_lines:
        raise TalkwireError(f"{results.lost_lines} lines were lost, as standard output was not read")
