"""The node that publishes events, and who is talking, over MQTT."""

import json
import socket
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import Batch, Event
from talkwire_tools.publishing.credentials import checked_url, read_secret
from talkwire_tools.publishing.discovery import Topics, device_id, discovery_message
from talkwire_tools.publishing.publisher import Publisher, PublisherSettings

if TYPE_CHECKING:
    from talkwire_tools.publishing.broker import Broker

_NOBODY: Event = {"speaker": None, "confidence": 0.0, "talking": False, "stream": None}


class MqttNode(Publisher):
    """Publishes each chosen event to an MQTT broker, and shows Home Assistant who is talking.

    A slow or absent broker delays no audio. It needs the `mqtt` extra.
    """

    class Settings(PublisherSettings, frozen=True, kw_only=True):
        url: str
        """The broker, as `mqtt://HOST:PORT`, or `mqtts://HOST:PORT` for TLS."""
        name: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
        """Names the topics and the device, so each graph needs its own. Unless set, the host's name."""
        username: str | None = None
        """For the broker."""
        password_file: str | None = None
        """A file with that user's password. Unless set, it is taken from `TALKWIRE_MQTT_PASSWORD`."""
        discovery: Annotated[str, Meta(pattern=r"^[\w/-]*$")] = "homeassistant"
        """Home Assistant's discovery prefix. With `""`, only the events and the status are published."""

        def own_name(self) -> str:
            return self.name or socket.gethostname()

        def broker(self) -> "Broker":
            if not find_spec("paho"):
                raise TalkwireError("this needs the paho-mqtt library: pip install 'talkwire[mqtt]'")
            from talkwire_tools.publishing.broker import Broker

            url, name = checked_url(self.url, ("mqtt", "mqtts"), "url"), self.own_name()
            if self.password_file and not self.username:
                raise TalkwireError("a password_file needs a username")
            password = read_secret(self.password_file, "TALKWIRE_MQTT_PASSWORD") if self.username else None
            return Broker(url, device_id(name), self.username, password, Topics(name).status)

    @classmethod
    def check(cls, settings: Any, context: node.Context) -> None:
        settings.broker()

    def __init__(self, settings: Any, emit: Callable[[str, Batch], None]) -> None:
        name, self._broker = settings.own_name(), settings.broker()
        super().__init__(settings, emit, self._broker.origin)
        self._topics = Topics(name)
        self._talking = set[str]()
        self._states: dict[str | None, Event] = {}
        """Of each listed stream, or else one for all, since a daemon's streams may have endless names."""
        if settings.discovery:
            shown = settings.streams or [None]
            topic = f"{settings.discovery}/device/{device_id(name)}/config"
            self._broker.retain(topic, json.dumps(discovery_message(name, shown)))
            for stream in shown:
                self._show(stream, _NOBODY)
        self._broker.start()

    def see(self, stream: str, event: Event) -> None:
        super().see(stream, event)
        key = stream if self.settings.streams else None
        if key not in self._states:
            return
        if event["type"] == "speech_start":
            self._talking.add(stream)
            self._show(key, _NOBODY | {"talking": True, "stream": stream})
        elif event["type"] == "speaker":
            confidence = round(event["confidence"], 3) if event["speaker"] else 0.0
            verdict = {"speaker": event["speaker"], "confidence": confidence, "stream": stream}
            self._show(key, self._states[key] | verdict)
        elif event["type"] == "speech_end":
            self._talking.discard(stream)
            self._show(key, self._states[key] | {"talking": key is None and bool(self._talking)})

    def deliver(self, event: Event, patience_s: float) -> None:
        self._broker.publish(
            self._topics.event(event["stream"], event["type"]), json.dumps(event), patience_s
        )

    def close(self) -> None:
        """The broker is left with nobody's name."""
        super().close()
        for stream in self._states:
            self._show(stream, _NOBODY)
        self._broker.close()

    def _show(self, stream: str | None, state: Event) -> None:
        if state != self._states.get(stream):
            self._states[stream] = state
            self._broker.retain(self._topics.state(stream), json.dumps(state))
