"""The node by which remote clients' streams enter a graph."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, PACKETS
from talkwire.graph import Graph
from talkwire.protocol import DEFAULT_URL
from talkwire.protocol.keys import KeyPair, allowed_path, is_loopback, load_key, read_allowed, tcp_host


class ClientsNode(node.InCaller):
    """Makes the graph a daemon. Each stream leaves by `audio` or `packets`, as its client sends it.

    A copy of a PCM stream leaves by `to_encode` once somebody asks to receive it coded. What reaches a
    `report` node goes back to the stream's sender and listeners.
    """

    class Settings(node.Settings, frozen=True):
        bind: str = DEFAULT_URL
        """Where clients connect. Beyond loopback it needs at least one allowed key."""
        key: str | None = None
        """The daemon's key file. Unless set, your own."""
        allowed: str | None = None
        """The list of allowed keys that `talkwire keygen` adds to. Unless set, your own."""
        max_streams: Annotated[int, Meta(ge=1, le=100_000)] = 2000
        """The most streams, and the most listeners. Fewer are admitted once deadlines are at risk."""
        listener_patience_s: Annotated[float, Meta(ge=0, le=3600)] = 30.0
        """How long a stream that is not live waits for a listener who takes none of its audio."""
        metrics_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
        """Serve Prometheus metrics on this port of 127.0.0.1."""

        def __post_init__(self) -> None:
            tcp_host(self.bind)

        def credentials(self) -> tuple[KeyPair, Path]:
            """The daemon's key and the path of its list, both checked."""
            path = allowed_path(self.allowed)
            if not read_allowed(path) and not is_loopback(self.bind):
                raise TalkwireError(
                    f"{self.bind} is beyond loopback, and {path} allows no key; "
                    "make one for each client with `talkwire keygen NAME`"
                )
            return load_key(self.key), path

    outputs = {"audio": AUDIO, "packets": PACKETS, "to_encode": AUDIO}


def clients_settings(graph: Graph) -> ClientsNode.Settings:
    if len(graph.sources) != 1 or not graph.serves_clients:
        raise TalkwireError("a daemon's graph has one source, of type clients")
    return graph.nodes[graph.sources[0]].settings
