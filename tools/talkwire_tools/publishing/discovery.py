"""The MQTT topics of a graph, and the message from which Home Assistant makes its entities."""

import hashlib
from collections.abc import Sequence
from importlib import metadata
from typing import Any
from urllib.parse import quote


class Topics:
    """Names are percent-encoded, so that none can add a level or a wildcard."""

    def __init__(self, name: str) -> None:
        self._root = f"talkwire/{_level(name)}"
        self.status = f"{self._root}/status"

    def event(self, stream: str, kind: str) -> str:
        return f"{self._root}/events/{_level(stream)}/{_level(kind)}"

    def state(self, stream: str | None) -> str:
        """None stands for all streams together."""
        return f"{self._root}/state" + ("" if stream is None else f"/{_level(stream)}")


def _level(name: str) -> str:
    return quote(name, safe="")


def device_id(name: str) -> str:
    """In the 23 letters and digits that every broker takes as a client's id."""
    return f"talkwire{_digest(name)}"


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:15]


def discovery_message(name: str, streams: Sequence[str | None]) -> dict[str, Any]:
    """One device, with two entities for each of `streams`. No name becomes part of a template."""
    topics, components = Topics(name), {}
    for stream in streams:
        state = topics.state(stream)
        entities = {
            "speaker": {
                "platform": "sensor",
                "icon": "mdi:account-voice",
                "value_template": "{{ value_json.speaker }}",
                "json_attributes_topic": state,
            },
            "speech": {
                "platform": "binary_sensor",
                "device_class": "sound",
                "value_template": "{{ 'ON' if value_json.talking else 'OFF' }}",
            },
        }
        for kind, entity in entities.items():
            key, label = f"{kind}_{_digest(state)}", f"{stream} {kind}" if stream else kind.capitalize()
            components[key] = entity | {"name": label, "unique_id": f"talkwire_{key}", "state_topic": state}
    return {
        "device": {"identifiers": [device_id(name)], "name": f"Talkwire {name}"},
        "origin": {"name": "Talkwire", "sw_version": metadata.version("talkwire")},
        "availability_topic": topics.status,
        "components": components,
    }
