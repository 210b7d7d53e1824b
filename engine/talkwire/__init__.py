"""Talkwire's engine: frames, nodes, graphs, workers, the daemon and its client."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that the command line starts without NumPy or ZeroMQ.
_HOMES = {
    "AUDIO": "frames",
    "EVENTS": "frames",
    "FEATURES": "frames",
    "MARKED": "frames",
    "PACKETS": "frames",
    "Batch": "frames",
    "Block": "frames",
    "Format": "frames",
    "Stream": "frames",
    "BatchNode": "node",
    "Node": "node",
    "Settings": "node",
    "Source": "node",
    "Graph": "graph",
    "Run": "run",
    "Client": "client.blocking",
    "AsyncClient": "client.asynchronous",
    "Refused": "errors",
    "TalkwireError": "errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'talkwire' has no attribute {name!r}")
    return getattr(import_module(f"talkwire.{_HOMES[name]}"), name)
