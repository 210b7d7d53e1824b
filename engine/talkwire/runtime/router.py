"""Carries items along a graph's edges: by a queue to the nodes of this worker, and by message to others."""

from collections import deque
from collections.abc import Callable

from talkwire.frames import Batch
from talkwire.graph import Graph
from talkwire.graph.wiring import Port
from talkwire.runtime import messages as m
from talkwire.runtime.node_runner import Item, NodeRunner, Tell


class Router:
    def __init__(self, graph: Graph, worker: str, tell: Tell) -> None:
        self._graph, self._worker, self._tell = graph, worker, tell
        self.runners: dict[str, NodeRunner] = {}
        self._queue: deque[tuple[NodeRunner, int, Item]] = deque()
        self._held_ticks: dict[int, dict[int, m.Tick]] = {}
        """The latest tick on each edge, by origin."""

    def build_nodes(self) -> None:
        for name, spec in self._graph.nodes.items():
            if self._is_here(name) and name not in self._graph.sources:
                senders = {port: self.sender(Port(name, port)) for port in spec.type.outputs}
                self.runners[name] = NodeRunner(self._graph, name, senders, self._tell)

    def sender(self, port: Port) -> Callable[[Item], None]:
        """A function that passes an item along every edge that leaves `port`."""
        targets = {i: edge.target.node for i, edge in enumerate(self._graph.edges) if edge.source == port}
        near = {edge: node for edge, node in targets.items() if self._is_here(node)}
        far = {edge: self._graph.worker_of(node) for edge, node in targets.items() if edge not in near}

        def send(item: Item) -> None:
            for edge, node in near.items():
                self._queue.append((self.runners[node], edge, item))
            for edge, worker in far.items():
                self._tell(worker, m.OnEdge(edge, m.Blocks.pack(item) if isinstance(item, Batch) else item))

        return send

    def receive(self, edge: int, item: m.Blocks | m.Control | m.Tick) -> None:
        """Queue what another worker has sent."""
        target = self._graph.edges[edge].target
        runner = self.runners[target.node]
        if isinstance(item, m.Blocks):
            batch = item.unpack(self._graph.nodes[target.node].type.inputs[target.name].kind)
            if known := _of_streams(batch, runner.origin_of):
                self._queue.append((runner, edge, known))
        elif isinstance(item, m.Tick) and item.origin in self._held_ticks:
            self._held_ticks[item.origin][edge] = item
        else:
            self._queue.append((runner, edge, item))

    def run_nodes(self) -> None:
        while self._queue:
            runner, edge, item = self._queue.popleft()
            runner.deliver(edge, item)

    def hold_ticks(self) -> None:
        """This worker may have missed blocks, and a tick that it passed on would vouch for them."""
        self._held_ticks = {
            origin: {}
            for origin, route in enumerate(self._graph.routes)
            if any(self._is_here(edge.target.node) for edge in route)
        }

    def release_ticks(self, origin: int) -> None:
        """The origin has reported the missed blocks as a gap."""
        for edge, tick in self._held_ticks.pop(origin, {}).items():
            self.receive(edge, tick)

    def _is_here(self, node: str) -> bool:
        return self._graph.worker_of(node) == self._worker


def _of_streams(batch: Batch, streams: dict[int, int]) -> Batch | None:
    """The blocks of those streams. A restarted worker is sent others, which are reported as a gap."""
    ids = batch.streams.tolist()
    if len(streams.keys() & ids) == len(ids):
        return batch
    known = {stream: block for stream, block in batch.blocks() if stream in streams}
    return Batch.join(list(known), list(known.values())) if known else None
