"""The folder, private to the user, that holds a run's `ipc` sockets."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import zmq

from talkwire.errors import TalkwireError

_ROOM_BYTES = len("/talkwire-12345678/999")
"""For the folder's own name, and a socket's."""


def create_folder() -> Path:
    """In the temporary folder, unless that is gone or its path will not do for a socket."""
    if not zmq.has("ipc") or os.name != "posix":
        raise TalkwireError('this system cannot run workers of kind "process"; make them threads')
    places = [os.environ.get("XDG_RUNTIME_DIR", ""), "/tmp", "/var/tmp"]
    with suppress(OSError):
        places.insert(0, tempfile.gettempdir())
    for place in filter(_suits_a_socket, places):
        with suppress(OSError):
            return Path(tempfile.mkdtemp(prefix="talkwire-", dir=place))
    raise TalkwireError("no folder can hold the workers' sockets; set TMPDIR to a short, writable path")


def restore_folder(folder: Path) -> None:
    """Make it again, after the temporary folder has been cleaned."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise TalkwireError(f"{folder} was deleted, and cannot be made again: {error.strerror}") from None
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise TalkwireError(f"{folder} was deleted, and what has taken its place is not private")


def _suits_a_socket(place: str) -> bool:
    """ZeroMQ takes only UTF-8, and the system about a hundred bytes of it."""
    return bool(place) and place.isprintable() and len(place.encode()) + _ROOM_BYTES <= zmq.IPC_PATH_MAX_LEN
