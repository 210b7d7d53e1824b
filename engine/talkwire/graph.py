"""A checked graph: nodes, edges, workers, and the route that each source's streams take."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from talkwire.config import MAIN, Config, WorkerConfig, convert, find_config, keys_of, read_toml, suggestion
from talkwire.errors import TalkwireError
from talkwire.frames import EVENTS, Format, Stream, convert_position
from talkwire.keys import check_public_key, is_loopback
from talkwire.messages import node_failure
from talkwire.node import Context, InCaller, Source
from talkwire.wiring import Edge, NodeSpec, Port, edges_into, flow_order, node_spec, node_type


class Hop(NamedTuple):
    """How a stream arrives at one node."""

    formats: dict[str, Format]
    """Of each input that carries the stream, in the node's order."""
    rates: tuple[int, ...]
    """From the source to the first of those inputs."""


class Graph:
    """Made from a config's tables. Raises TalkwireError if it cannot run."""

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
        self.workers = self._checked_workers(config.workers)
        self.sources = [name for name in self.nodes if not inbound[name]]
        self.serves_clients = any(issubclass(self.nodes[name].type, InCaller) for name in self.sources)
        self.origins: list[Port] = sorted({e.source for e in self.edges if e.source.node in self.sources})
        """The outputs of sources. Each stream enters by one."""
        self.routes: list[list[Edge]] = [self._route(origin) for origin in self.origins]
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
        """A shipped config by name, or a file.

        `source` is a node table to use in place of the config's one source. Each of `settings` that is not
        None goes to every node that has it, or to one if it is named `NODE.KEY`. `defaults` is shown the
        nodes' tables, and returns settings for the nodes that leave them unset.
        """
        tables = read_toml(find_config(config))
        try:
            declared = convert(tables, Config, "top level")
            nodes = _with_source(declared, source) if source else declared.nodes
            nodes = _with_settings(nodes, settings)
            for key, value in defaults(nodes).items() if defaults else ():
                for name, table in nodes.items():
                    if key in keys_of(node_type(name, table).Settings):
                        table.setdefault(key, value)
            return cls({**tables, "nodes": nodes})
        except TalkwireError as error:
            raise TalkwireError(f"{config}: {error}") from None

    def check_nodes(self, external: str | None = None) -> None:
        """Have the nodes on main's machine, or those of one external worker, check what they name."""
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
        return self.nodes[node].placement.worker

    def declared_format(self, origin: int) -> Format:
        """What is known of an origin's streams before any is opened."""
        node, port = self.nodes[self.origins[origin].node], self.origins[origin].name
        return node.type.formats(node.settings, node.type.outputs[port])[port]

    def hops(self, origin: int, form: Format) -> dict[str, Hop]:
        """Each node on the route of a stream of this format. Raises TalkwireError if one cannot take it."""
        return self._hops(origin, msgspec.msgpack.encode(form))

    def arriving(self, origin: int, stream: Stream, node: str) -> Stream:
        """A source's stream as `node` sees it."""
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

    def _checked_workers(self, tables: Mapping[str, Any]) -> dict[str, WorkerConfig]:
        declared = {MAIN: {}, **tables}
        workers = {
            name: convert(table, WorkerConfig, f"[workers.{name}]") for name, table in declared.items()
        }
        if workers[MAIN].kind != "thread":
            raise TalkwireError(f"[workers.{MAIN}]: it is the caller's own thread; remove `kind`")
        for name, node in self.nodes.items():
            worker = node.placement.worker
            if worker not in workers:
                raise TalkwireError(f"[nodes.{name}]: no worker '{worker}'; add a [workers.{worker}] table")
            if worker != MAIN and issubclass(node.type, InCaller):
                raise TalkwireError(f"[nodes.{name}]: this type runs in the caller; remove `worker`")
        used = {MAIN, *map(self.worker_of, self.nodes)}
        workers = {name: worker for name, worker in workers.items() if name in used}
        _check_addresses(workers)
        return workers


def _check_addresses(workers: Mapping[str, WorkerConfig]) -> None:
    external = any(worker.kind == "external" for worker in workers.values())
    exposed = [name for name, w in workers.items() if w.address and not is_loopback(w.address)]
    for name, worker in workers.items():
        if external and not worker.address:
            raise TalkwireError(
                f'[workers.{name}]: external workers must reach it; add address = "tcp://HOST:PORT"'
            )
        if worker.public_key:
            check_public_key(worker.public_key, f"[workers.{name}]: public_key")
        elif exposed:
            raise TalkwireError(
                f"[workers.{name}]: {exposed[0]} listens beyond loopback, so every worker needs a "
                "public_key; `talkwire keygen` prints that of the machine it runs on"
            )


def _with_source(config: Config, source: Mapping[str, Any]) -> dict[str, Any]:
    nodes = config.nodes
    names = [name for name, table in nodes.items() if issubclass(node_type(name, table), Source)]
    if len(names) != 1:
        raise TalkwireError(f"a file can stand in for a graph's one source, and this has {len(names)}")
    table = {key: value for key, value in source.items() if value is not None}
    worker = nodes[names[0]].get("worker", MAIN)
    if worker == MAIN:
        # Unlike a microphone, a file need not be kept apart from the work, so its takers join main.
        threads = [name for name, found in config.workers.items() if found in ({}, {"kind": "thread"})]
        fed = [other.get("worker") for other in nodes.values() if other.get("from") == names[0]]
        joining = [name for name in fed if name in threads]
        nodes = {n: {**t, "worker": MAIN} if t.get("worker") in joining else t for n, t in nodes.items()}
    return {**nodes, names[0]: {**table, "worker": worker}}


def _with_settings(nodes: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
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
