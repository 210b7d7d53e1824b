"""The tables of a config, and where the shipped configs are."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from talkwire.errors import TalkwireError
from talkwire.tables import suggestion

SHIPPED = Path(__file__).parents[1] / "configs"
MAIN = "main"
"""The worker that runs on the caller's thread."""


class Config(msgspec.Struct, frozen=True):
    nodes: dict[str, Any]
    workers: dict[str, Any] = {}
    description: str = ""
    deadline_ms: Annotated[float, msgspec.Meta(gt=0, le=60_000)] = 20.0


class WorkerConfig(msgspec.Struct, frozen=True):
    kind: Literal["thread", "process", "external"] = "thread"
    address: str | None = None
    public_key: str | None = None


class Placement(msgspec.Struct, frozen=True):
    """The keys of a node's table that belong to the engine. The rest are the node's settings."""

    type: str
    worker: str = MAIN
    inputs: str | list[str] | dict[str, str | list[str]] = msgspec.field(name="from", default_factory=list)


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def find_config(name: str | Path) -> Path:
    if name in shipped_names():
        return SHIPPED / f"{name}.toml"
    if not Path(name).exists():
        raise TalkwireError(f"no config or file named '{name}'; {suggestion(str(name), shipped_names())}")
    return Path(name)
