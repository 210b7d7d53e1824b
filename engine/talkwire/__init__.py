"""Talkwire names who is talking, and carries their voice over a thin link. This is its public API.

Each name is imported on first use, so that a client never loads numba and the command line starts quickly.
This is the only module of the engine that reaches into `talkwire_nodes`. `__init__.pyi` lists the same names.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "talkwire.client.asynchronous": ["AsyncClient"],
    "talkwire.client.blocking": ["Client"],
    "talkwire.errors": ["Refused", "TalkwireError"],
    "talkwire.frames": [
        "AUDIO",
        "EVENTS",
        "FEATURES",
        "MARKED",
        "PACKETS",
        "Batch",
        "Block",
        "Event",
        "Format",
        "Stream",
    ],
    "talkwire.graph": ["Graph"],
    "talkwire.node": ["BatchNode", "Node", "Settings", "Source"],
    "talkwire.runtime.run": ["Run"],
    "talkwire_nodes.audio.files": ["read_audio"],
    "talkwire_nodes.audio.samples": ["recording"],
    "talkwire_nodes.codec": ["Decoder", "Encoder"],
    "talkwire_nodes.speaker.diarize": ["Turn", "diarize", "voice_audio"],
    "talkwire_nodes.speaker.identifier": ["Identifier"],
    "talkwire_nodes.speaker.identify": ["identify", "voiceprint"],
    "talkwire_nodes.speaker.store": ["Store"],
    "talkwire_nodes.speaker.verdict": ["Verdict"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'talkwire' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
