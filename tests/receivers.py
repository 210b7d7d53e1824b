"""Receivers of events on loopback: Debian's mosquitto with a subscriber, and an HTTP server."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from daemons import free_port, until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Mosquitto:
    """It keeps nothing from one start to the next."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self._program:
            pytest.skip("needs mosquitto")
        self.port, self._config = free_port(), folder / "mosquitto.conf"
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{settings}\n")

    def start(self):
        self.process = subprocess.Popen([self._program, "-c", self._config], stderr=subprocess.DEVNULL)
        until(lambda: is_listening(self.port), "mosquitto")

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def subscriber(self):
        """Yields a list that grows by the topic and payload of every message."""
        from paho.mqtt.client import CallbackAPIVersion, Client

        messages, subscribed, client = [], threading.Event(), Client(CallbackAPIVersion.VERSION2)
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

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.answering.wait()
        status = self.server.status
        self.server.posts.append((self.path, self.headers["Authorization"], body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class HttpReceiver(ThreadingHTTPServer):
    """Notes each post's path, authorisation and body, and answers with `status` while `answering` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts, self.status, self.answering = [], 200, threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def bodies(self):
        return [body for _, _, body in self.posts]

    def handle_error(self, *_):
        pass  # a client that has given up

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()
