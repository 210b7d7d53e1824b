"""Receivers of events on loopback, for tests and benchmarks: mosquitto, and an HTTP server."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Mosquitto:
    """It keeps nothing from one start to the next."""

    def __init__(self, folder: Path, settings: str = "allow_anonymous true") -> None:
        with socket.create_server(("127.0.0.1", 0)) as holder:
            self.port: int = holder.getsockname()[1]
        self.url, self._config = f"mqtt://127.0.0.1:{self.port}", folder / "mosquitto.conf"
        self._config.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{settings}\n")

    def start(self) -> None:
        self.process = subprocess.Popen(
            [MOSQUITTO or "mosquitto", "-c", self._config], stderr=subprocess.DEVNULL
        )
        while not is_listening(self.port):
            assert self.process.poll() is None, "mosquitto did not start"
            time.sleep(0.02)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    @contextmanager
    def subscriber(self) -> Iterator[list[tuple[str, str]]]:
        """Yields a list that grows by the topic and payload of every message."""
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion

        messages: list[tuple[str, str]] = []
        subscribed, client = threading.Event(), Client(CallbackAPIVersion.VERSION2)
        client.on_message = lambda _, __, message: messages.append((message.topic, message.payload.decode()))
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.loop_start()
        try:
            assert subscribed.wait(30)
            yield messages
        finally:
            client.disconnect()
            client.loop_stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "HttpReceiver"

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.answering.wait()
        status = self.server.status
        self.server.posts.append((self.path, self.headers["Authorization"], body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *values: Any) -> None:
        pass


class HttpReceiver(ThreadingHTTPServer):
    """Notes each post's path, authorisation and body, and answers with `status` while `answering` is set."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts: list[tuple[str, str | None, Any]] = []
        self.status, self.answering = 200, threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def bodies(self) -> list[Any]:
        return [body for _, _, body in self.posts]

    def handle_error(self, *_: object) -> None:
        pass  # a client that has given up

    def __exit__(self, *_: object) -> None:
        self.answering.set()
        self.shutdown()
        self.server_close()
