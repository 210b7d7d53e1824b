"""A connection to an MQTT broker, which it keeps up to date through the broker's restarts."""

import logging
import socket
import sys
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion

from talkwire.errors import TalkwireError

_KEEPALIVE_S = 15
_RETRY_S = (1, 4)
_ANSWER_S = 5.0
_FAREWELL_S = 1.0
_MAX_UNANSWERED = 10
_log = logging.getLogger(__name__)


class Broker:
    """The topic `status` holds `online` while this is connected, and `offline` after any kind of end."""

    def __init__(
        self, url: SplitResult, client_id: str, username: str | None, password: str | None, status: str
    ) -> None:
        self.origin, self._status = f"{url.scheme}://{url.netloc}", status
        self._retained: dict[str, str] = {}
        self._lock, self._connected = threading.Lock(), threading.Event()
        self._fault: str | None = None
        self._closing = False
        # Under a fixed id, a new connection ends the old one, whose will could otherwise come later.
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id)
        client.username_pw_set(username, password)
        if secure := url.scheme == "mqtts":
            client.tls_set()
        client.will_set(status, "offline", qos=1, retain=True)
        client.reconnect_delay_set(*_RETRY_S)
        client.max_queued_messages_set(_MAX_UNANSWERED)
        client.on_socket_open, client.on_connect = self._on_socket_open, self._on_connect
        client.on_connect_fail, client.on_disconnect = self._on_connect_fail, self._on_disconnect
        client.connect_async(str(url.hostname), url.port or (8883 if secure else 1883), _KEEPALIVE_S)

    def start(self) -> None:
        self._client.loop_start()

    def retain(self, topic: str, payload: str) -> None:
        """Have the broker hold this, now or as soon as it is back. Never waits."""
        with self._lock:
            self._retained[topic] = payload
            if self._connected.is_set():
                self._client.publish(topic, payload, retain=True)

    def publish(self, topic: str, payload: str, patience_s: float) -> None:
        """Waits up to `patience_s` for a connection, and then for the broker's acknowledgement."""
        if not self._connected.wait(patience_s):
            raise TalkwireError(self._fault or "it gave no answer in time")
        if not _acknowledged(self._client.publish(topic, payload, qos=1), _ANSWER_S):
            raise TalkwireError("it gave no answer in time")

    def close(self) -> None:
        self._closing = True
        if self._connected.is_set():
            _acknowledged(self._client.publish(self._status, "offline", qos=1, retain=True), _FAREWELL_S)
        self._client.disconnect()

    def _on_socket_open(self, client: Client, userdata: None, connection: Any) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_connect(self, client: Client, userdata: None, flags: object, reason: Any, *_: object) -> None:
        if self._closing:
            client.disconnect()
        elif reason.is_failure:
            self._warn(f"it refuses the connection ({reason})")
        else:
            with self._lock:
                for topic, payload in (self._retained | {self._status: "online"}).items():
                    client.publish(topic, payload, retain=True)
                self._connected.set()
            self._fault = None
            _log.info("connected to %s", self.origin)

    def _on_connect_fail(self, *_: object) -> None:
        self._warn(f"it cannot be reached ({sys.exception()})")

    def _on_disconnect(self, *_: object) -> None:
        self._connected.clear()
        if not self._fault:
            self._warn("it closed the connection, as it does if it stops or another graph has this name")

    def _warn(self, fault: str) -> None:
        if fault != self._fault and not self._closing:
            _log.warning("%s: %s; trying again", self.origin, fault)
        self._fault = fault


def _acknowledged(message: MQTTMessageInfo, wait_s: float) -> bool:
    with suppress(RuntimeError, ValueError):  # the connection has gone, or too many are unanswered
        message.wait_for_publish(wait_s)
        return message.is_published()
    return False
