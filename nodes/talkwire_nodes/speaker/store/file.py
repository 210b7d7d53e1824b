"""The speaker store's SQLite format, which docs/speakers.md specifies. Every earlier version is read."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec

from talkwire.errors import TalkwireError
from talkwire_nodes.speaker.store.tables import Recipe, Tables

_log = logging.getLogger(__name__)
APPLICATION_ID = int.from_bytes(b"TWSP")
VERSION = 2
_TABLES = {
    "settings": "profile TEXT NOT NULL, options TEXT NOT NULL, model_version INTEGER NOT NULL",
    "speakers": "id INTEGER PRIMARY KEY, name TEXT NOT NULL",
    "clips": "id INTEGER PRIMARY KEY, speaker INTEGER NOT NULL, speech_s REAL NOT NULL, "
    "exponent INTEGER NOT NULL, crc32 INTEGER NOT NULL, pcm BLOB NOT NULL",
    "arrays": "name TEXT NOT NULL, crc32 INTEGER NOT NULL, npy BLOB NOT NULL",
}
_TABLES_OF_VERSION_2 = {
    "origins": "clip INTEGER PRIMARY KEY AUTOINCREMENT, timestamp REAL, source TEXT",
    "threshold": "value REAL NOT NULL",
}
_WAIT_S = 60
_SPILL, _NO_SPILL = "PRAGMA cache_spill = 1", f"PRAGMA cache_spill = {2**31 - 1}"
"""Numbers of pages, since ON and OFF have no effect inside a transaction."""
_CAUSES = {
    sqlite3.SQLITE_NOTADB: "not a Talkwire speaker store",
    sqlite3.SQLITE_CORRUPT: "damaged or cut off; restore it from a copy, or enrol into a new file",
    sqlite3.SQLITE_BUSY: "busy with another change; try again when that has ended",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk is full or failing",
    sqlite3.SQLITE_READONLY: "it or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check that it is a file, and that you may use it",
}


@contextmanager
def transaction(path: Path, write: bool = False) -> Iterator[Tables]:
    """Commits if the block ends without an error. To a reader, a missing file is an empty store."""
    if write:
        _create_private(path)
    with _connect(path, write) as connection, ExitStack() as stack:
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        source = connection
        if connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            version = _checked_version(path, connection)
        else:
            source = connection if write else stack.enter_context(closing(sqlite3.connect(":memory:")))
            version = _lay_out_version_1(source)
        if version == 1:
            _migrate(source, write)
        tables = stack.enter_context(closing(_tables(path, source)))
        yield tables
        if write:
            connection.execute(_SPILL)
            tables.finish()
        connection.execute("COMMIT")
    if tables.erased:
        _compact(path)


def _compact(path: Path) -> None:
    """Give back the room of what was erased. That takes room itself, and the change stands without it."""
    try:
        with _connect(path, write=True) as connection:
            connection.execute(_SPILL)
            connection.execute("VACUUM")
    except TalkwireError as error:
        _log.warning("the audio is erased, but the file could not be made smaller: %s", error)


@contextmanager
def _connect(path: Path, write: bool) -> Iterator[sqlite3.Connection]:
    # Readers too ask for write access, which they need to roll back the journal of a killed writer.
    address = f"{path.absolute().as_uri()}?mode=rw" if write or path.exists() else ":memory:"
    try:
        with closing(sqlite3.connect(address, _WAIT_S, isolation_level=None, uri=True)) as connection:
            # Without spills, a writer locks readers out only while it commits.
            connection.executescript(f"PRAGMA secure_delete = ON; {_NO_SPILL}")
            yield connection
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        raise TalkwireError(f"{path}: {_CAUSES.get(code, error)}") from error
    except msgspec.DecodeError as error:
        raise TalkwireError(f"{path}: damaged, or written by a later Talkwire ({error})") from error


def _create_private(path: Path) -> None:
    # An existing file is not opened here: closing it would drop the locks of this process's connections.
    try:
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        elif path.is_file() and not path.stat().st_size:
            path.chmod(0o600)
    except OSError as error:
        raise TalkwireError(f"{path}: {error.strerror}") from error


def _lay_out_version_1(connection: sqlite3.Connection) -> int:
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    for name, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE {name} ({columns})")
    for column in ("speaker", "crc32"):
        connection.execute(f"CREATE INDEX clips_by_{column} ON clips ({column})")
    connection.execute("INSERT INTO settings VALUES (?, '{}', 0)", (Recipe().profile,))
    return 1


def _migrate(connection: sqlite3.Connection, write: bool) -> None:
    """A writer's migration is part of its transaction. A reader's is only in memory."""
    for name, columns in _TABLES_OF_VERSION_2.items():
        connection.execute(f"CREATE {'' if write else 'TEMP'} TABLE {name} ({columns})")
    if write:
        connection.execute("INSERT INTO origins (clip) SELECT id FROM clips")
        connection.execute(f"PRAGMA user_version = {VERSION}")


def _checked_version(path: Path, connection: sqlite3.Connection) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise TalkwireError(f"{path}: {_CAUSES[sqlite3.SQLITE_NOTADB]}")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) not in (1, VERSION):
        raise TalkwireError(f"{path}: a store of version {version}, which needs a later Talkwire; upgrade it")
    # Views and triggers would be code that comes with the file.
    if connection.execute("SELECT 1 FROM sqlite_master WHERE type NOT IN ('table', 'index')").fetchone():
        raise TalkwireError(f"{path}: {_CAUSES[sqlite3.SQLITE_NOTADB]}: it holds views or triggers")
    return version


def _tables(path: Path, connection: sqlite3.Connection) -> Tables:
    if connection.execute("SELECT count(*) FROM settings").fetchone()[0] != 1:
        raise TalkwireError(f"{path}: {_CAUSES[sqlite3.SQLITE_CORRUPT]}")
    return Tables(path, connection)
