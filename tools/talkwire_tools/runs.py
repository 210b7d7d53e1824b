"""Graphs as the command line loads them: with the speaker store's profile, and with `--set` applied."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.graph.config import find_config
from talkwire_tools.terminal import check_outputs


def load_graph(
    config: str | Path,
    speakers: str | Path | None = None,
    source: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Graph:
    """As `Graph.load`. Nodes that name no profile get that of the scorer's speaker store."""
    graph = Graph.load(config, source, _store_profile, speakers=speakers, **settings)
    read = [find_config(config), *node_paths(graph, "file").values()]
    check_outputs(filter(Path.exists, node_paths(graph, "record").values()), True, read)
    return graph


def node_paths(graph: Graph, node_type: str) -> dict[str, Path]:
    """The path of each `file` node, or of each `record` node."""
    specs = graph.nodes.items()
    return {name: Path(spec.settings.path) for name, spec in specs if spec.placement.type == node_type}


def scorer_tables(nodes: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [table for name, table in nodes.items() if table.get("type", name) == "scorer"]


def _store_profile(nodes: Mapping[str, Any]) -> dict[str, Any]:
    for table in scorer_tables(nodes):
        if isinstance(table.get("speakers", ""), str):
            from talkwire_nodes.speaker.store import Store

            return {"profile": Store(table.get("speakers")).profile}
    return {}


def parse_settings(assignments: Iterable[str] | None) -> dict[str, Any]:
    """From `NODE.KEY=VALUE`. A value that is not TOML is text."""
    settings = {}
    for assignment in assignments or ():
        path, equals, text = assignment.partition("=")
        if not equals or "." not in path:
            raise TalkwireError(f"--set {assignment}: write it as NODE.KEY=VALUE")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        settings[path.strip()] = value if isinstance(value, int | float | str | list) else text
    return settings


@contextmanager
def without_node(name: str) -> Iterator[None]:
    """For a node that the user did not write down, and whose errors name their own cause."""
    try:
        yield
    except TalkwireError as error:
        if (cause := str(error).removeprefix(f"node '{name}': ")) == str(error):
            raise
        raise TalkwireError(cause) from error
