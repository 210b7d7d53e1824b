"""`talkwire web` on a free loopback port, and the programs that talk to it."""

import http.client
import json
import os
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import urlencode

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from bridging import bridge
from daemons import PATIENCE_S

TOKEN, STREAM_TOKEN = "all/rights+(of=the)bridge", "streams-and-no-more"


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


class Web:
    def __init__(self, running):
        self.url, self.address, self.out, self.err = running.url, running.address, running.out, running.err

    def ask(self, method, path, body=None, token=TOKEN, headers=None, **query):
        """The answer's `status`, `headers` and `json`."""
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE_S)
        try:
            connection.request(method, f"{path}?{urlencode(query)}", body, bearer(token) | (headers or {}))
            answer = connection.getresponse()
            data = answer.read()
        finally:
            connection.close()
        is_json = data and answer.headers["Content-Type"] == "application/json"
        return SimpleNamespace(
            status=answer.status, headers=answer.headers, json=is_json and json.loads(data)
        )

    def socket(self, path, token=TOKEN, headers=None, options=None, **query):
        return connect(
            f"{self.url.replace('http', 'ws')}{path}?{urlencode(query)}",
            additional_headers=bearer(token) | (headers or {}),
            proxy=None,
            open_timeout=PATIENCE_S,
            max_queue=None,
            **(options or {}),
        )

    def names(self):
        return sorted(speaker["name"] for speaker in self.ask("GET", "/v1/speakers").json)

    def streams(self):
        return {stream["name"] for stream in self.ask("GET", "/v1/status").json["open_streams"]}


@contextmanager
def web_bridge(*arguments):
    tokens = {"TALKWIRE_TOKEN": TOKEN, "TALKWIRE_STREAM_TOKEN": STREAM_TOKEN}
    with patch.dict(os.environ, tokens), bridge("web", *arguments) as running:
        yield Web(running)


def received(socket, last=lambda message: False):
    """Its messages, until it closes or `last` holds for one."""
    messages = []
    with suppress(ConnectionClosed):
        while not (messages and last(messages[-1])):
            messages.append(json.loads(socket.recv(PATIENCE_S)))
    return messages


def finished(socket):
    socket.send(json.dumps({"type": "end"}))
    return received(socket)


def named(events):
    """The names in the final verdicts."""
    return {event["speaker"] for event in events if event.get("final")} - {None}


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def send_paced(socket, messages, each_s=0.02):
    """At five times the pace of speech, which a live stream takes without a gap."""
    for message in messages:
        socket.send(message)
        time.sleep(each_s / 5)
