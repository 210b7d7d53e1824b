"""A speaker store's contents during one transaction. Audio is only ever held a block at a time."""

import io
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire.protocol import Timestamp
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.profiles import PROFILES, Profile
from talkwire_nodes.speaker.store.staging import Staging

_BLOCK = 1 << 16  # samples
# The table `clips` changes only in `finish`. Until then `current` shows it as it will be.
_PENDING = (
    "TABLE staged (id INTEGER PRIMARY KEY, speaker, speech_s, exponent, crc32, size, staged_at)",
    "TABLE erased (id INTEGER PRIMARY KEY)",
    "VIEW current AS SELECT * FROM (SELECT id, speaker, speech_s, exponent, crc32, length(pcm) AS size, "
    "NULL AS staged_at FROM clips UNION ALL SELECT * FROM staged) WHERE id NOT IN erased",
)
_CLIP = "id, speech_s, exponent, crc32, size, staged_at, timestamp, source"
_CLIPS = "current LEFT JOIN origins ON clip = id"


class Recipe(NamedTuple):
    """How the model is made from the audio."""

    profile: Profile = "standard"
    options: dict[str, str] = {}


class Clip(NamedTuple):
    """Describes audio at `RATE`: 16-bit little-endian integers times 2 ** exponent, which suits any level."""

    id: int
    speech_s: float
    exponent: Annotated[int, Meta(gt=-200, lt=16)]
    crc32: int
    size: Annotated[int, Meta(multiple_of=2)]
    """In bytes."""
    staged_at: int | None
    """Where its audio lies in the staging file, until it is committed."""
    timestamp: Timestamp | None
    source: str | None

    @property
    def audio_s(self) -> float:
        return self.size / 2 / RATE


class Tables:
    """As a collection, it holds the speakers' names, in the model's order."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection, self._run = path, connection, connection.execute
        self.erased = False
        """Whether a speaker or a clip has been removed."""
        self._ids = dict(self._rows(tuple[str, int], "SELECT name, id FROM speakers ORDER BY id"))
        query = "SELECT profile, options, model_version FROM settings"
        [(profile, options, self.model_version)] = self._rows(tuple[Profile, str, int], query)
        # Release 0.1.0 saved any keyword that it was given.
        saved, taken = msgspec.json.decode(options, type=dict[str, Any]), PROFILES[profile].options
        self.recipe = Recipe(profile, {k: v for k, v in saved.items() if k in taken and isinstance(v, str)})
        for pending in _PENDING:
            self._run(f"CREATE TEMP {pending}")
        for column in ("speaker", "crc32"):
            self._run(f"CREATE INDEX temp.staged_by_{column} ON staged ({column})")
        self._staging = Staging(path)

    def _rows(self, row: Any, query: str, *values: object) -> list[Any]:
        return msgspec.convert(self._run(query, values).fetchall(), list[row])

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __contains__(self, name: object) -> bool:
        return name in self._ids

    def summary(self, name: str) -> dict[str, Any]:
        query = "SELECT size, speech_s FROM current WHERE speaker = ?"
        clips = self._rows(tuple[int, float], query, self._ids[name])
        size, speech_s = (sum(clip[column] for clip in clips) for column in (0, 1))
        return {"name": name, "clips": len(clips), "audio_s": size / 2 / RATE, "speech_s": round(speech_s, 3)}

    def clips(self, name: str) -> list[Clip]:
        return self._rows(
            Clip, f"SELECT {_CLIP} FROM {_CLIPS} WHERE speaker = ? ORDER BY id", self._ids[name]
        )

    def blocks(self, clip: Clip) -> Iterator[Floats]:
        """Its samples, about 4 s at a time. Damage is raised after the last."""
        return (np.frombuffer(pcm, "<i2") * np.float32(2.0**clip.exponent) for pcm in self._checked_pcm(clip))

    def samples(self, clip: Clip) -> Floats:
        samples = np.empty(clip.size // 2, np.float32)
        for number, block in enumerate(self.blocks(clip)):
            samples[number * _BLOCK :][:_BLOCK] = block
        return samples

    def owners(self, clip: Clip) -> list[str]:
        """The speakers who have this very audio."""
        query = "SELECT speaker, id, staged_at FROM current WHERE crc32 = ? AND size = ?"
        owners = {
            speaker
            for speaker, number, staged_at in self._run(query, (clip.crc32, clip.size)).fetchall()
            if all(
                map(bytes.__eq__, self._pcm(clip), self._pcm(clip._replace(id=number, staged_at=staged_at)))
            )
        }
        return [name for name, number in self._ids.items() if number in owners] if owners else []

    def _pcm(self, clip: Clip) -> Iterator[bytes]:
        if clip.staged_at is None:
            with self._connection.blobopen("clips", "pcm", clip.id, readonly=True) as blob:
                yield from iter(lambda: blob.read(2 * _BLOCK), b"")
        else:
            for at in range(0, clip.size, 2 * _BLOCK):
                yield self._staging.read(clip.staged_at + at, min(2 * _BLOCK, clip.size - at))

    def _checked_pcm(self, clip: Clip) -> Iterator[bytes]:
        crc32 = 0
        for pcm in self._pcm(clip):
            crc32 = zlib.crc32(pcm, crc32)
            yield pcm
        if crc32 != clip.crc32:
            query = "SELECT name FROM speakers WHERE id IN (SELECT speaker FROM current WHERE id = ?)"
            whose = "".join(f" of {name}" for (name,) in self._run(query, (clip.id,)))
            raise TalkwireError(f"{self.path}: the audio{whose} is damaged; remove their clip {clip.id}")

    def stage(self, samples: Floats, speech_s: float, timestamp: float, source: str | None) -> Clip:
        """A clip that can be read and compared, but is nobody's until it is given to `add`."""
        exponent = int(np.frexp(max(samples.max(initial=0), -samples.min(initial=0)))[1]) - 15
        scaled = (samples[at : at + _BLOCK] * 2.0**-exponent for at in range(0, len(samples), _BLOCK))
        place = self._staging.append(np.minimum(np.rint(x), 32767).astype("<i2").tobytes() for x in scaled)
        clip, crc32 = Clip(0, speech_s, exponent, 0, len(place), place.start, timestamp, source), 0
        for pcm in self._pcm(clip):
            crc32 = zlib.crc32(pcm, crc32)
        return clip._replace(crc32=crc32)

    def stage_copy(self, source: "Tables", clip: Clip) -> Clip:
        """`stage`, for a clip of another store."""
        return clip._replace(id=0, staged_at=self._staging.append(source._checked_pcm(clip)).start)

    def add(self, name: str, clip: Clip) -> int:
        """Give a staged clip to a new or enrolled speaker. Returns its id, which no clip has had before."""
        if name not in self._ids:
            self._ids[name] = self._run("INSERT INTO speakers (name) VALUES (?)", (name,)).lastrowid
        number = self._run("INSERT INTO origins VALUES (NULL, ?, ?)", (clip.timestamp, clip.source)).lastrowid
        values = number, self._ids[name], clip.speech_s, clip.exponent, clip.crc32, clip.size, clip.staged_at
        self._run("INSERT INTO staged VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        assert number
        return number

    def remove(self, name: str) -> None:
        self._run("INSERT INTO erased SELECT id FROM current WHERE speaker = ?", (self._ids[name],))
        self._run("DELETE FROM speakers WHERE id = ?", (self._ids.pop(name),))
        self.erased = True

    def remove_clip(self, clip: Clip) -> None:
        self._run("INSERT INTO erased VALUES (?)", (clip.id,))
        self.erased = True

    def move(self, clip: Clip, name: str) -> None:
        """Give a committed clip to another enrolled speaker."""
        self._run("UPDATE clips SET speaker = ? WHERE id = ?", (self._ids[name], clip.id))

    def rename(self, old: str, new: str) -> None:
        self._run("UPDATE speakers SET name = ? WHERE id = ?", (new, self._ids[old]))
        self._ids = {new if name == old else name: number for name, number in self._ids.items()}

    @property
    def threshold(self) -> float | None:
        """The one that was saved, if any."""
        rows = self._rows(tuple[Annotated[float, Meta(ge=0, le=1)]], "SELECT value FROM threshold")
        return rows[0][0] if rows else None

    @threshold.setter
    def threshold(self, value: float | None) -> None:
        self._run("DELETE FROM threshold")
        if value is not None:
            self._run("INSERT INTO threshold VALUES (?)", (float(value),))

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The model's arrays; ValueError if they are damaged."""
        arrays = {}
        for row in self._run("SELECT name, crc32, npy FROM arrays"):
            name, crc32, npy = msgspec.convert(row, tuple[str, int, bytes])
            if zlib.crc32(npy) != crc32:
                raise ValueError("an array fails its checksum")
            arrays[name] = np.lib.format.read_array(io.BytesIO(npy), allow_pickle=False)
        return arrays

    def save_model(self, recipe: Recipe, version: int, arrays: Mapping[str, NDArray[Any]]) -> None:
        values = (recipe.profile, json.dumps(recipe.options), version)
        self._run("UPDATE settings SET profile = ?, options = ?, model_version = ?", values)
        self._run("DELETE FROM arrays")
        for name, array in arrays.items():
            np.save(file := io.BytesIO(), array, allow_pickle=False)
            self._run("INSERT INTO arrays VALUES (?, ?, ?)", (name, zlib.crc32(npy := file.getbuffer()), npy))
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

    def finish(self) -> None:
        """Write the changes to the clips, just before the commit."""
        if self.erased:
            self._erase()
        for clip in self._rows(Clip, f"SELECT {_CLIP} FROM {_CLIPS} WHERE staged_at IS NOT NULL ORDER BY id"):
            self._run(
                "INSERT INTO clips SELECT id, speaker, ?, ?, ?, zeroblob(?) FROM staged WHERE id = ?",
                (clip.speech_s, clip.exponent, clip.crc32, clip.size, clip.id),
            )
            self._write_pcm(clip.id, self._pcm(clip))

    def _erase(self) -> None:
        """Deleting one row can leave a copy of the next behind, so no row is merely deleted.

        Audio is zeroed where it lies. The tables of names and sources are emptied, which zeroes their pages,
        and are then filled again.
        """
        query = "SELECT id, length(pcm) FROM clips WHERE id IN erased AND typeof(pcm) = 'blob'"
        for number, size in self._run(query).fetchall():
            self._write_pcm(number, (bytes(min(_BLOCK, size - at)) for at in range(0, size, _BLOCK)))
        self._run("DELETE FROM clips WHERE id IN erased")
        for table, marks, kept in (("speakers", "?, ?", "1"), ("origins", "?, ?, ?", "clip NOT IN erased")):
            rows = self._run(f"SELECT * FROM {table} WHERE {kept}").fetchall()
            self._run(f"DELETE FROM {table}")
            self._connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)

    def _write_pcm(self, number: int, blocks: Iterable[bytes]) -> None:
        with self._connection.blobopen("clips", "pcm", number) as blob:
            for block in blocks:
                blob.write(block)

    def close(self) -> None:
        self._staging.close()
