"""A checked graph: nodes, edges, workers, and the route that each source's streams take."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from talkwire.errors import TalkwireError, node_failure
from talkwire.frames import EVENTS, Format, Stream, convert_position
from talkwire.graph.config import Config, find_config
from talkwire.graph.overrides import with_defaults, with_settings, with_source
from talkwire.graph.placement import checked_workers
from talkwire.graph.wiring import Edge, NodeSpec, Port, edges_into, flow_order, node_spec
from talkwire.node import Context, InCaller
from talkwire.tables import convert, read_toml


class Hop(NamedTuple):
    """How a stream arrives at one node."""

    formats: dict[str, Format]
    """Of each input that carries the stream, in the node's order."""
    rates: tuple[int, ...]
    """The stream's rate after each node, from the source to the first of those inputs."""


class Graph:
    """Nodes, the edges between them and the workers that run them. `Run` runs one.

    `tables` is a config as a dict, as `tomllib` gives it. Raises TalkwireError if it cannot run.
    """

    def __init__(self, tables: Mapping[str, Any]) -> None:
        self.tables = tables
        config = convert(tables, Config, "top level")
        self.description, self.deadline_s = config.description, config.deadline_ms / 1000
        specs = {name: node_spec(name, table) for name, table in config.nodes.items()}
        if not specs:
            raise TalkwireError("there are no nodes; add a [nodes.NAME] table")
        inbound = {name: edges_into(spec, specs) for name, spec in specs.items()}
        self.nodes: dict[str, NodeSpec] = {name: specs[name] for name in flow_order(inbound)}
        self.edges: list[Edge] = [edge for name in self.nodes for edge in inbound[name]]
        self.workers = checked_workers(config.workers, self.nodes)
        self.sources = [name for name in self.nodes if not inbound[name]]
        self.serves_clients = any(issubclass(self.nodes[name].type, InCaller) for name in self.sources)
        self.origins: list[Port] = sorted({e.source for e in self.edges if e.source.node in self.sources})
        """The outputs of sources. Each stream enters by one."""
        self.routes: list[list[Edge]] = [self._route(origin) for origin in self.origins]
        """For each origin, the edges that its streams travel."""
        self._hops = functools.lru_cache(64)(self._follow)
        for name in self.sources:
            if name not in {origin.node for origin in self.origins}:
                raise TalkwireError(f"[nodes.{name}]: no node takes its output; name it in a `from`")
        for index in range(len(self.origins)):
            self._check_inputs_meet(index)
            self.hops(index, self.declared_format(index))

    @classmethod
    def load(
        cls,
        config: str | Path,
        source: Mapping[str, Any] | None = None,
        defaults: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None,
        **settings: Any,
    ) -> "Graph":
        """The graph of `config`, which is the name of a shipped config or the path of a TOML file.

        `source` is a node table to use in place of the config's one source. Each of `settings` that is not
        None goes to every node that has it, or to one if it is named `NODE.KEY`. `defaults` is shown the
        nodes' tables, and returns settings for the nodes that leave them unset.
        """
        tables = read_toml(find_config(config))
        try:
            declared = convert(tables, Config, "top level")
            nodes = with_source(declared, source) if source else declared.nodes
            nodes = with_settings(nodes, settings)
            return cls({**tables, "nodes": with_defaults(nodes, defaults(nodes)) if defaults else nodes})
        except TalkwireError as error:
            raise TalkwireError(f"{config}: {error}") from None

    def check_nodes(self, external: str | None = None) -> None:
        """Have the nodes on main's machine, or those of the worker `external`, check what they name."""
        local = [external] if external else [name for name, w in self.workers.items() if w.kind != "external"]
        upstream: dict[str, set[str]] = {name: set() for name in self.nodes}
        for edge in self.edges:
            upstream[edge.target.node] |= {edge.source.node, *upstream[edge.source.node]}
        nodes = [node for node in self.nodes.values() if node.placement.worker in local]
        for node in nodes:
            feeders = [other.settings for other in nodes if other.name in upstream[node.name]]
            try:
                node.type.check(node.settings, Context(feeders, self.serves_clients))
            except TalkwireError as error:
                raise node_failure(node.name, error) from None

    def worker_of(self, node: str) -> str:
        """The name of the worker that runs `node`."""
        return self.nodes[node].placement.worker

    def declared_format(self, origin: int) -> Format:
        """What is known of the streams of `origins[origin]` before any is opened."""
        node, port = self.nodes[self.origins[origin].node], self.origins[origin].name
        return node.type.formats(node.settings, node.type.outputs[port])[port]

    def hops(self, origin: int, form: Format) -> dict[str, Hop]:
        """How a stream of format `form` reaches each node from `origin`. TalkwireError if one refuses it."""
        return self._hops(origin, msgspec.msgpack.encode(form))

    def arriving(self, origin: int, stream: Stream, node: str) -> Stream:
        """A `stream` that left by `origin`, as `node` sees it."""
        hop, start = self.hops(origin, stream.format)[node], stream.start
        for rate, new_rate in zip(hop.rates, hop.rates[1:], strict=False):
            start = convert_position(start, rate, new_rate)
        return msgspec.structs.replace(stream, format=next(iter(hop.formats.values())), start=start)

    def _route(self, origin: Port) -> list[Edge]:
        route: list[Edge] = []
        for edge in self.edges:
            if edge.source == origin or any(edge.source.node == e.target.node for e in route):
                mergeable = self.nodes[edge.target.node].type.inputs[edge.target.name].kind == EVENTS.kind
                if not mergeable and any(edge.target == e.target for e in route):
                    raise TalkwireError(
                        f"[nodes.{edge.target.node}]: streams of {origin} reach its input "
                        f"'{edge.target.name}' twice; give each path a node of its own"
                    )
                route.append(edge)
        return route

    def _check_inputs_meet(self, origin: int) -> None:
        """A node deals with each stream apart, so all the inputs that it needs must carry that stream."""
        reached = {edge.target for edge in self.routes[origin]}
        for name, node in self.nodes.items():
            missed = [port for port in node.type.inputs if Port(name, port) not in reached]
            if node.type.needs_all_inputs and 0 < len(missed) < len(node.type.inputs):
                raise TalkwireError(
                    f"[nodes.{name}]: streams of {self.origins[origin]} never reach its input '{missed[0]}', "
                    "and a node sees each stream apart; feed all its inputs from the same sources"
                )

    def _follow(self, origin: int, encoded_format: bytes) -> dict[str, Hop]:
        """`hops`, with the format encoded so that the result can be cached."""
        form = msgspec.msgpack.decode(encoded_format, type=Format)
        given: dict[Port, tuple[Format, tuple[int, ...]]] = {self.origins[origin]: (form, (form.rate,))}
        hops: dict[str, Hop] = {}
        for edge in self.routes[origin]:
            node, (form, rates) = self.nodes[edge.target.node], given[edge.source]
            wanted_rate = node.type.inputs[edge.target.name].rate
            if form.rate and wanted_rate and form.rate != wanted_rate:
                raise TalkwireError(
                    f"[nodes.{node.name}]: it takes {wanted_rate} Hz, but {edge.source.node} gives "
                    f"{form.rate} Hz; put a resample node with rate = {wanted_rate} before it"
                )
            if node.name not in hops:
                hops[node.name] = Hop({}, rates)
                try:
                    outputs = node.type.formats(node.settings, form)
                except TalkwireError as error:
                    raise TalkwireError(f"[nodes.{node.name}]: {error}") from None
                given |= {Port(node.name, port): (out, (*rates, out.rate)) for port, out in outputs.items()}
            hops[node.name].formats[edge.target.name] = form
        return hops
