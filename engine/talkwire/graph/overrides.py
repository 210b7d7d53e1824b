"""What a caller may change in a config's node tables before they become a graph."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from talkwire.errors import TalkwireError
from talkwire.graph.config import MAIN, Config
from talkwire.graph.wiring import node_type
from talkwire.node import Source
from talkwire.tables import keys_of, suggestion


def with_source(config: Config, source: Mapping[str, Any]) -> dict[str, Any]:
    nodes = config.nodes
    names = [name for name, table in nodes.items() if issubclass(node_type(name, table), Source)]
    if len(names) != 1:
        raise TalkwireError(f"a file can stand in for a graph's one source, and this has {len(names)}")
    table = {key: value for key, value in source.items() if value is not None}
    worker = nodes[names[0]].get("worker", MAIN)
    if worker == MAIN:
        # Unlike a microphone, a file need not be kept apart from the work, so the threads it feeds join main.
        threads = [name for name, found in config.workers.items() if found in ({}, {"kind": "thread"})]
        fed = [other.get("worker") for other in nodes.values() if other.get("from") == names[0]]
        joining = [name for name in fed if name in threads]
        nodes = {n: {**t, "worker": MAIN} if t.get("worker") in joining else t for n, t in nodes.items()}
    return {**nodes, names[0]: {**table, "worker": worker}}


def with_settings(nodes: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    known = {name: keys_of(node_type(name, table).Settings) for name, table in nodes.items()}
    changed = {name: dict(table) for name, table in nodes.items()}
    for path, value in settings.items():
        if value is None:
            continue
        name, _, key = path.rpartition(".")
        if name and name not in nodes:
            raise TalkwireError(f"{path}: no node '{name}'; {suggestion(name, nodes)}")
        targets = [name] if name else [node for node in nodes if key in known[node]]
        if not targets:
            raise TalkwireError(f"no node has a setting '{key}'")
        for target in targets:
            changed[target][key] = str(value) if isinstance(value, Path) else value
    return changed


def with_defaults(nodes: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    for name, table in nodes.items():
        for key in defaults.keys() & keys_of(node_type(name, table).Settings):
            table.setdefault(key, defaults[key])
    return nodes
