"""Takes a remote stream's audio, coded or not, to a loudspeaker or a file."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from talkwire.errors import TalkwireError
from talkwire.frames import Block, Format
from talkwire.graph import Graph
from talkwire.runtime.flow_control import Flow
from talkwire.runtime.run import Run


class AudioSink:
    """A graph that ends in the node table `sink`. It runs on the caller's thread, which adds no delay."""

    def __init__(self, sink: dict[str, Any]) -> None:
        decoder, sink = {"from": "clients.packets"}, {**sink, "from": ["clients.audio", "decoder"]}
        with _own_errors():
            graph = Graph({"nodes": {"clients": {}, "decoder": decoder, "sink": sink}})
            graph.serves_clients = False  # there is one stream, so a failure of it is to be raised
            self._run = Run(graph)
            self._run.start()
        self._format: Format | None = None
        self._flow: Flow | None = None

    def take(self, item: Format | Block, name: str, live: bool) -> None:
        if isinstance(item, Format):
            if self._format:
                raise TalkwireError(f"{name} has changed its format; listen to it again")
            origin = [port.name for port in self._run.graph.origins].index(item.kind)
            self._format, self._flow_control = item, self._run.main.flow_controls[origin]
            return
        assert self._format
        with _own_errors():
            self._flow = self._flow or self._flow_control.open(name, self._format, item.position, live, {})
            self._flow_control.push_block(self._flow, item, "source")
            self._flow_control.tick()
            self._run.main.settle()

    def close(self) -> None:
        with closing(self._run), _own_errors():
            if self._flow:
                self._flow_control.end(self._flow)
                self._run.main.settle()


@contextmanager
def _own_errors() -> Iterator[None]:
    """The user wrote none of these nodes down, so an error does not name them."""
    try:
        yield
    except TalkwireError as error:
        raise error.__cause__ or TalkwireError(re.sub(r"^\S+( '\w+')?: ", "", str(error))) from None
