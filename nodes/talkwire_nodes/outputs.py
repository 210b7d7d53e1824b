"""What every writer of a file shares: it spares inputs and speaker stores, and a failure names the file."""

import os
import secrets
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from talkwire.errors import TalkwireError

_SQLITE_SIGNATURE = b"SQLite format 3\0"


def identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of one file. `-` is whatever standard input comes from."""
    try:
        status = os.fstat(0) if str(path) == "-" else path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def refuse_input(path: Path, inputs: Container[object]) -> None:
    """`path` exists, and `inputs` has the `identity` of each input."""
    if identity(path) in inputs:
        raise TalkwireError(f"{path} is also an input; choose another name for the output")


def refuse_store(path: Path) -> None:
    """A speaker store holds audio that may be nowhere else, so not even `force` writes over one."""
    if path.is_file():
        with suppress(PermissionError), path.open("rb") as file:
            if file.read(len(_SQLITE_SIGNATURE)) == _SQLITE_SIGNATURE:
                raise TalkwireError(
                    f"{path} is a speaker store or another database, and is never written over; "
                    "choose another name"
                )


@contextmanager
def named_write_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has had enough, which the command line takes as no fault
    except OSError as error:
        raise TalkwireError(f"{path} cannot be written: {error.strerror}") from error


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes its name only when it is complete. A pipe or a device is written as it stands."""
    refuse_store(path)
    with named_write_errors(path):
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        part = target.with_name(f".talkwire-{secrets.token_hex(8)}.part")
        try:
            with part.open("xb") as file:
                if target.exists():
                    part.chmod(target.stat().st_mode)
                yield file
            part.replace(target)
        finally:
            part.unlink(missing_ok=True)
