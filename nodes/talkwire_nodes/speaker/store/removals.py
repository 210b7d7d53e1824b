"""Tells running scorers who is being removed from a store, which cannot say so until it has trained again.

A notice is an empty file in a folder beside the store. Its name is a hash of the speaker's.
"""

import hashlib
import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RENEW_S = 1.0
_EXPIRY_S = 10.0
"""A notice that has not been renewed for this long was left by a process that was killed."""


@contextmanager
def announced(store: Path, names: Iterable[str]) -> Iterator[None]:
    """Keeps the notices up while the block lasts. A removal goes ahead even if they cannot be written."""
    folder, done = _folder(store), threading.Event()
    notices = [folder / _hashed(name) for name in names]

    def post() -> None:
        with suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
            for notice in notices:
                notice.touch(0o600)

    def renew() -> None:
        while not done.wait(_RENEW_S):
            post()

    renewer = threading.Thread(target=renew, name="removal", daemon=True)
    renewer.start()
    try:
        post()
        yield
    finally:
        done.set()
        renewer.join()
        for notice in notices:
            with suppress(OSError):
                notice.unlink()
        if not _current(folder):
            shutil.rmtree(folder, ignore_errors=True)


def being_removed(store: Path, names: Iterable[str]) -> frozenset[str]:
    """Those of `names` whose removal is under way."""
    notices = _current(_folder(store))
    return frozenset(name for name in names if _hashed(name) in notices) if notices else frozenset()


def _current(folder: Path) -> set[str]:
    try:
        return {path.name for path in folder.iterdir() if time.time() - path.stat().st_mtime < _EXPIRY_S}
    except OSError:
        return set()


def _folder(store: Path) -> Path:
    return Path(f"{os.path.realpath(store)}-removing")


def _hashed(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()
