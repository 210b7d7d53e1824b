"""From the nodes' tables to typed nodes, and the edges between their ports."""

import functools
import graphlib
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import Any, NamedTuple

from talkwire.errors import TalkwireError
from talkwire.graph.config import Placement
from talkwire.node import NodeType
from talkwire.tables import convert, keys_of, suggestion


class NodeSpec(NamedTuple):
    name: str
    type: type[Any]
    settings: Any
    placement: Placement


class Port(NamedTuple):
    node: str
    name: str

    def __str__(self) -> str:
        return f"{self.node}.{self.name}"


class Edge(NamedTuple):
    source: Port
    target: Port


@functools.cache
def installed_types() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group="talkwire.nodes")}


def node_type(name: str, table: object) -> type[Any]:
    """The class that a node's table names. A node without a `type` is named for its type."""
    if not isinstance(table, Mapping):
        raise TalkwireError(f"[nodes.{name}]: expected a table, found {table!r}")
    wanted = str(table.get("type", name))
    if wanted not in installed_types():
        raise TalkwireError(
            f"[nodes.{name}]: unknown type '{wanted}'; {suggestion(wanted, installed_types())}"
        )
    entry = installed_types()[wanted]
    try:
        found = entry.load()
    except Exception as error:
        raise TalkwireError(f"[nodes.{name}]: {entry.value} does not load: {error!r}") from error
    if not (isinstance(found, type) and issubclass(found, NodeType)):
        raise TalkwireError(f"[nodes.{name}]: {entry.value} is not a Node, BatchNode or Source")
    return found


def node_spec(name: str, table: Mapping[str, Any]) -> NodeSpec:
    place, found = f"[nodes.{name}]", node_type(name, table)
    if "." in name:
        raise TalkwireError(f"{place}: a dot parts a node from its port; choose a name without one")
    settings = convert(table, found.Settings, place, also=keys_of(Placement))
    placement = convert({"type": name, **table}, Placement, place, also=keys_of(found.Settings))
    return NodeSpec(name, found, settings, placement)


def edges_into(node: NodeSpec, nodes: Mapping[str, NodeSpec]) -> list[Edge]:
    """In the order of the node's inputs."""
    inputs = list(node.type.inputs)
    edges = [_edge(node, port, source, nodes) for port, source in _sources(node)]
    connected = {edge.target.name for edge in edges}
    for port, form in node.type.inputs.items():
        if port not in connected and (node.type.needs_all_inputs or not connected):
            raise TalkwireError(
                f"[nodes.{node.name}]: nothing feeds its input '{port}'; "
                f"name a node that gives {form.kind} in `from`"
            )
    return sorted(edges, key=lambda edge: inputs.index(edge.target.name))


def _sources(node: NodeSpec) -> Iterator[tuple[str | None, str]]:
    """Each entry of the node's `from`: the input that it names, if any, and what feeds that input."""
    given = node.placement.inputs
    for port, names in given.items() if isinstance(given, dict) else [(None, given)]:
        for name in [names] if isinstance(names, str) else names:
            yield port, name


def _edge(node: NodeSpec, port: str | None, source: str, nodes: Mapping[str, NodeSpec]) -> Edge:
    place = f"[nodes.{node.name}]: from = '{source}'"
    name, _, output = source.partition(".")
    if name not in nodes:
        raise TalkwireError(f"{place}: no such node; {suggestion(name, nodes)}")
    outputs, inputs = nodes[name].type.outputs, node.type.inputs
    if output and output not in outputs:
        raise TalkwireError(f"{place}: {name} has no such output; {suggestion(output, outputs)}")
    if port and port not in inputs:
        raise TalkwireError(f"{place}: {node.name} has no input '{port}'; {suggestion(port, inputs)}")
    given = {key: form.kind for key, form in outputs.items() if output in ("", key)}
    taken = {key: form.kind for key, form in inputs.items() if port in (None, key)}
    fits = [Edge(Port(name, a), Port(node.name, b)) for a in given for b in taken if given[a] == taken[b]]
    if not fits:
        raise TalkwireError(
            f"{place}: {name} gives {' and '.join(given.values()) or 'nothing'}, but {node.name} takes "
            f"{' or '.join(taken.values()) or 'no input'}; connect ports of the same type"
        )
    if len(fits) > 1:
        example = f'from = {{ {fits[0].target.name} = "{fits[0].source}" }}'
        raise TalkwireError(f"{place}: several ports fit; name them, as in {example}")
    return fits[0]


def flow_order(inbound: Mapping[str, list[Edge]]) -> list[str]:
    """The nodes, each after all that feed it."""
    feeders = {name: [edge.source.node for edge in edges] for name, edges in inbound.items()}
    try:
        return list(graphlib.TopologicalSorter(feeders).static_order())
    except graphlib.CycleError as error:
        loop = error.args[1]
        raise TalkwireError(
            f"[nodes.{loop[0]}]: {' -> '.join(loop)} is a cycle; remove one of these from a `from`"
        ) from None
