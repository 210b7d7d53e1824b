"""CURVE keys, the list of those that a daemon admits, and their rights."""

import ipaddress
import json
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, get_args

import msgspec
import platformdirs
import zmq

from talkwire.errors import TalkwireError
from talkwire.tables import convert, read_toml

Right = Literal["listen", "speakers"]
RIGHTS: tuple[Right, ...] = get_args(Right)
_Z85_KEY = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


class KeyPair(msgspec.Struct, frozen=True):
    public: str
    secret: str
    daemon: str | None = None
    """The public key of the daemon to which this key was issued. Absent in a machine's own key."""

    @classmethod
    def generate(cls, daemon: str | None = None) -> "KeyPair":
        public, secret = zmq.curve_keypair()
        return cls(public.decode(), secret.decode(), daemon)

    def save(self, path: Path) -> None:
        """Write a new file that only its owner can read. Raises FileExistsError rather than replace one."""
        fields = msgspec.structs.asdict(self)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.writelines(f'{name} = "{value}"\n' for name, value in fields.items() if value)
            draft.flush()
            os.link(draft.name, path)


class Allowed(msgspec.Struct, frozen=True):
    public: str
    rights: list[Right] = []


def config_folder() -> Path:
    folder = platformdirs.user_config_path("talkwire")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def load_key(path: str | Path | None = None) -> KeyPair:
    """The key in `path`, or else this user's own, which is made on first use."""
    if path is None:
        path = config_folder() / "owner.key"
        try:
            if not path.exists():
                KeyPair.generate().save(path)
        except FileExistsError:
            pass  # another process made it first
    path = Path(path).expanduser()
    key = convert(read_toml(path), KeyPair, str(path))
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise TalkwireError(f"{path} can be read by other users; run chmod 600 on it")
    for name, value in msgspec.structs.asdict(key).items():
        if value is not None:
            check_public_key(value, f"{path}: {name}")
    return key


def check_public_key(key: str, place: str) -> None:
    if not _Z85_KEY.fullmatch(key):
        raise TalkwireError(f"{place} is not a key; copy all 40 characters that `talkwire keygen` gave")


def allowed_path(path: str | Path | None) -> Path:
    return Path(path).expanduser() if path else config_folder() / "allowed.toml"


def read_allowed(path: Path) -> dict[str, Allowed]:
    """The admitted keys by their holders' names. Without the file there are none."""
    tables = read_toml(path) if path.exists() else {}
    allowed = {name: convert(table, Allowed, f"{path}: [{name}]") for name, table in tables.items()}
    for name, entry in allowed.items():
        check_public_key(entry.public, f"{path}: [{name}]: public")
    return allowed


def allow(path: Path, name: str, public: str, rights: Iterable[str]) -> None:
    entry = (
        f'\n[{json.dumps(name, ensure_ascii=False)}]\npublic = "{public}"\nrights = {json.dumps([*rights])}\n'
    )
    with open(path, "a", encoding="utf-8", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
        file.write(entry)


def tcp_host(url: str) -> str:
    found = re.fullmatch(r"tcp://\[?([^\[\]/\s]+)\]?:(\d{1,5}|\*)", url)
    if not found or (found[2] != "*" and int(found[2]) > 65535):
        raise TalkwireError(f"'{url}' is not an address; write it as tcp://HOST:PORT")
    return found[1]


def is_loopback(url: str) -> bool:
    host = tcp_host(url)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
