"""The speaker store's SQLite format, which docs/speakers.md specifies. Every release must read version 1."""

import copy
import io
import json
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.profiles import PROFILES, Profile

_log = logging.getLogger(__name__)
APPLICATION_ID = int.from_bytes(b"TWSP")
VERSION = 1
_TABLES = {
    "settings": "profile TEXT NOT NULL, options TEXT NOT NULL, model_version INTEGER NOT NULL",
    "speakers": "id INTEGER PRIMARY KEY, name TEXT NOT NULL",
    "clips": "id INTEGER PRIMARY KEY, speaker INTEGER NOT NULL, speech_s REAL NOT NULL, "
    "exponent INTEGER NOT NULL, crc32 INTEGER NOT NULL, pcm BLOB NOT NULL",
    "arrays": "name TEXT NOT NULL, crc32 INTEGER NOT NULL, npy BLOB NOT NULL",
}
_WAIT_S = 60
_CAUSES = {
    sqlite3.SQLITE_NOTADB: "not a Talkwire speaker store",
    sqlite3.SQLITE_CORRUPT: "damaged or cut off; restore it from a copy, or enrol into a new file",
    sqlite3.SQLITE_BUSY: "busy with another change; try again when that has ended",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk is full or failing",
    sqlite3.SQLITE_READONLY: "it or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check that it is a file, and that you may use it",
}


class Recipe(NamedTuple):
    """How the model is made from the audio."""

    profile: Profile = "standard"
    options: dict[str, str] = {}


class Clip(NamedTuple):
    """Audio at `RATE`: 16-bit little-endian integers times 2 ** exponent, which suits any level."""

    speech_s: float
    exponent: int
    crc32: int
    pcm: bytes

    @classmethod
    def of(cls, samples: Floats, speech_s: float) -> "Clip":
        exponent = int(np.frexp(np.abs(samples).max(initial=0))[1]) - 15
        pcm = np.minimum(np.rint(samples * 2.0**-exponent), 32767).astype("<i2").tobytes()
        return cls(speech_s, exponent, zlib.crc32(pcm), pcm)

    @property
    def samples(self) -> Floats:
        return np.frombuffer(self.pcm, "<i2") * np.float32(2.0**self.exponent)


class Tables(Mapping[str, Sequence[Floats]]):
    """A store during one transaction. As a mapping, it reads each speaker's audio on demand."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._run = path, connection.execute
        self.erased = False
        """Whether a speaker has been removed."""
        self._ids = dict(self._rows(tuple[str, int], "SELECT name, id FROM speakers ORDER BY id"))
        query = "SELECT profile, options, model_version FROM settings"
        [(profile, options, self.model_version)] = self._rows(tuple[Profile, str, int], query)
        # Release 0.1.0 saved any keyword that it was given.
        saved, taken = msgspec.json.decode(options, type=dict[str, Any]), PROFILES[profile].options
        self.recipe = Recipe(profile, {k: v for k, v in saved.items() if k in taken and isinstance(v, str)})

    def _rows(self, row: Any, query: str, *values: object) -> list[Any]:
        return msgspec.convert(self._run(query, values).fetchall(), list[row])

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __contains__(self, name: object) -> bool:
        return name in self._ids

    def __getitem__(self, name: str) -> list[Floats]:
        return [clip.samples for clip in self.clips(name)]

    def clips(self, name: str) -> list[Clip]:
        query = "SELECT speech_s, exponent, crc32, pcm FROM clips WHERE speaker = ? ORDER BY id"
        clips = self._rows(Clip, query, self._ids[name])
        if any(zlib.crc32(c.pcm) != c.crc32 or len(c.pcm) % 2 or not -200 < c.exponent < 16 for c in clips):
            raise TalkwireError(f"{self.path}: the audio of {name} is damaged; remove and enrol them again")
        return clips

    def summary(self, name: str) -> dict[str, Any]:
        query = "SELECT count(*), total(length(pcm)), total(speech_s) FROM clips WHERE speaker = ?"
        clips, size, speech_s = self._run(query, (self._ids[name],)).fetchone()
        return {"name": name, "clips": clips, "audio_s": size / 2 / RATE, "speech_s": round(speech_s, 3)}

    def owners(self, clip: Clip) -> list[str]:
        """The speakers who have this very audio."""
        query = "SELECT name FROM clips JOIN speakers ON speakers.id = speaker WHERE crc32 = ? AND pcm = ?"
        return [name for (name,) in self._run(query, (clip.crc32, clip.pcm))]

    def add(self, name: str, clip: Clip) -> None:
        if name not in self._ids:
            self._ids[name] = self._run("INSERT INTO speakers (name) VALUES (?)", (name,)).lastrowid
        self._run("INSERT INTO clips VALUES (NULL, ?, ?, ?, ?, ?)", (self._ids[name], *clip))

    def remove(self, name: str) -> None:
        """The audio is zeroed where it lies, since deleting one row can leave a copy of the next behind."""
        self._run("UPDATE clips SET pcm = zeroblob(length(pcm)) WHERE speaker = ?", (self._ids[name],))
        self._run("DELETE FROM clips WHERE speaker = ?", (self._ids[name],))
        self._run("DELETE FROM speakers WHERE id = ?", (self._ids.pop(name),))
        self.erased = True

    def rewrite_names(self) -> None:
        """Emptying the table zeroes its pages, with any copy of a removed name in their spare room."""
        self._run("DELETE FROM speakers")
        for name, number in self._ids.items():
            self._run("INSERT INTO speakers VALUES (?, ?)", (number, name))

    def only(self, names: Iterable[str]) -> "Tables":
        """A view, for reading, that has just these speakers."""
        view = copy.copy(self)
        view._ids = {name: self._ids[name] for name in names}
        return view

    def rename(self, old: str, new: str) -> None:
        self._run("UPDATE speakers SET name = ? WHERE id = ?", (new, self._ids[old]))
        self._ids = {new if name == old else name: number for name, number in self._ids.items()}

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The model's arrays; ValueError if they are damaged."""
        rows = self._rows(tuple[str, int, bytes], "SELECT name, crc32, npy FROM arrays")
        if any(zlib.crc32(npy) != crc32 for _, crc32, npy in rows):
            raise ValueError("an array fails its checksum")
        return {name: np.lib.format.read_array(io.BytesIO(npy), allow_pickle=False) for name, _, npy in rows}

    def save_model(self, recipe: Recipe, version: int, arrays: Mapping[str, NDArray[Any]]) -> None:
        values = (recipe.profile, json.dumps(recipe.options), version)
        self._run("UPDATE settings SET profile = ?, options = ?, model_version = ?", values)
        self._run("DELETE FROM arrays")
        for name, array in arrays.items():
            np.save(npy := io.BytesIO(), array, allow_pickle=False)
            self._run(
                "INSERT INTO arrays VALUES (?, ?, ?)", (name, zlib.crc32(npy.getvalue()), npy.getvalue())
            )
        self.recipe, self.model_version = recipe, version

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undo the changes to speakers that were made inside, if that raises a TalkwireError."""
        before = dict(self._ids), self.erased
        self._run("SAVEPOINT part")
        try:
            yield
        except TalkwireError:
            self._run("ROLLBACK TO part")
            self._run("RELEASE part")
            self._ids, self.erased = before
            raise
        self._run("RELEASE part")


@contextmanager
def transaction(path: Path, write: bool = False) -> Iterator[Tables]:
    """Commits if the block ends without an error. To a reader, a missing file is an empty store."""
    if write:
        _create_private(path)
    with _connect(path, write) as connection, ExitStack() as stack:
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        if connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            _check_format(path, connection)
            source = connection
        else:
            source = _lay_out(
                connection if write else stack.enter_context(closing(sqlite3.connect(":memory:")))
            )
        tables = _tables(path, source)
        yield tables
        if tables.erased:
            tables.rewrite_names()
        connection.execute("COMMIT")
    if tables.erased:
        _compact(path)


def _compact(path: Path) -> None:
    """Give back the room of what was erased. That takes room itself, and the change stands without it."""
    try:
        with _connect(path, write=True) as connection:
            connection.execute("PRAGMA cache_spill = ON")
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
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA cache_spill = OFF")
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


def _lay_out(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {VERSION}")
    for name, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE {name} ({columns})")
    for column in ("speaker", "crc32"):
        connection.execute(f"CREATE INDEX clips_by_{column} ON clips ({column})")
    connection.execute("INSERT INTO settings VALUES (?, '{}', 0)", (Recipe().profile,))
    return connection


def _check_format(path: Path, connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise TalkwireError(f"{path}: {_CAUSES[sqlite3.SQLITE_NOTADB]}")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
        raise TalkwireError(f"{path}: a store of version {version}, which needs a later Talkwire; upgrade it")
    # Views and triggers would be code that comes with the file.
    if connection.execute("SELECT 1 FROM sqlite_master WHERE type NOT IN ('table', 'index')").fetchone():
        raise TalkwireError(f"{path}: {_CAUSES[sqlite3.SQLITE_NOTADB]}: it holds views or triggers")


def _tables(path: Path, connection: sqlite3.Connection) -> Tables:
    if connection.execute("SELECT count(*) FROM settings").fetchone()[0] != 1:
        raise TalkwireError(f"{path}: {_CAUSES[sqlite3.SQLITE_CORRUPT]}")
    return Tables(path, connection)
