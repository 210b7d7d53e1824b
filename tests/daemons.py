"""Real daemons in processes of their own, and a peer that speaks the protocol by hand."""

import functools
import os
import queue
import secrets
import socket
import subprocess
import sys
import threading
import time

import msgpack
import psutil
import pytest
import zmq

from talkwire import Client, Run
from talkwire.protocol.keys import load_key
from talkwire.protocol.sockets import connect_secure, new_context
from talkwire_nodes.audio.files import read_audio
from talkwire_tools import demo_audio
from talkwire_tools.runs import load_graph

PATIENCE_S = 90
TALKWIRE = [sys.executable, "-m", "talkwire_tools"]


def until(condition, what="the condition", patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@functools.cache
def talk():
    """The demo's conversation at 16 kHz."""
    return read_audio(demo_audio.CONVERSATION, 16000)


@functools.cache
def replayed(store):
    """The events of that conversation, with no daemon."""
    source = {"type": "file", "path": str(demo_audio.CONVERSATION)}
    events = list(Run(load_graph("identify", store, source)).events())
    assert {"Ada", "Ben"} <= {event.get("speaker") for event in events}
    return events[:-1]


def heard(client, samples=None, name=None, **options):
    """The events of a whole stream, without `end`."""
    sender = client.open(name, encoding="float32", **options)
    sender.send(talk() if samples is None else samples)
    sender.end()
    return list(sender)[:-1]


class Program:
    """A talkwire command that keeps running."""

    def __init__(self, *arguments, env=None, **options):
        command = [*TALKWIRE, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, env=os.environ | (env or {}), **pipes, **options)
        self.log, self._lines = [], queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stderr:
            self.log.append(line)
            self._lines.put(line)
        self._lines.put(None)

    def says(self, text):
        """Waits for a line on stderr, later than those waited for before."""
        while (line := self._lines.get(timeout=PATIENCE_S)) is not None:
            if text in line:
                return line.strip()
        raise AssertionError(f"it ended without saying {text!r}: {self.log}")

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def workers(self, name):
        return [child for child in self.children() if not is_gone(child) and name in child.cmdline()]

    def worker(self, name):
        return self.workers(name)[0]

    def finish(self, status=0):
        """Waits for its end, and returns what it printed."""
        printed = self.process.stdout.read()
        self.process.wait(PATIENCE_S)
        self._reader.join(PATIENCE_S)
        assert status is None or self.process.returncode == status, self.log
        return printed

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if not self.process.stdout.closed:
            self.process.terminate()
            self.finish(None)
            self.process.stdout.close()
        assert "Traceback" not in "".join(self.log), "".join(self.log)


class Daemon(Program):
    def __init__(self, store, *arguments, config="server", bind="tcp://127.0.0.1:*", **options):
        speakers = ["--speakers", store] if store else []
        super().__init__("run", config, "--bind", bind, *speakers, *arguments, **options)
        self.url = self.says("listening on").split()[-1]

    def client(self, key=None, **options):
        return Client(self.url, key, **options)


def bare_daemon(folder, *arguments, top="", **options):
    """It only relays audio, and so starts at once. `top` goes at the top of its config."""
    (config := folder / "bare.toml").write_text(
        f'{top}\n[nodes]\nclients = {{}}\nreport.from = "clients.audio"'
    )
    return Daemon(None, *arguments, config=config, **options)


@pytest.fixture(scope="session")
def daemon(demo_store):
    """Shared: tests must leave it and its speakers as they found them."""
    with Daemon(demo_store) as running:
        yield running


class Peer:
    """Sends whatever it is told to, and reads only when told to."""

    def __init__(self, url, key=None, hello=True, context=None, **options):
        self._own_context = None if context else new_context()
        self.socket = (context or self._own_context).socket(zmq.DEALER)
        self.socket.routing_id = secrets.token_hex(8).encode()
        self.socket.rcvtimeo = self.socket.sndtimeo = 1000 * PATIENCE_S
        for name, value in options.items():
            setattr(self.socket, name, value)
        pair = load_key(key)
        connect_secure(self.socket, url, pair, pair.daemon or pair.public)
        if hello:
            self.welcome = self.ask("hello", version=1)

    def send(self, kind, **fields):
        self.socket.send(msgpack.packb({"type": kind, **fields}))

    def receive(self):
        while (message := msgpack.unpackb(self.socket.recv()))["type"] == "ping":
            self.send("ping")
        return message

    def ask(self, kind, **fields):
        self.send(kind, **fields)
        return self.answer()

    def answer(self):
        while (message := self.receive())["type"] in ("update", "recover", "audio"):
            pass
        return message

    def updates(self):
        """The blocks and the events that come until a stream ends."""
        blocks, events = [], []
        while not events or events[-1]["type"] != "end":
            message = self.receive()
            blocks += message.get("blocks", [])
            events += [event for _, event in message.get("events", [])]
        return blocks, events

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        if self._own_context:
            self._own_context.term()


def spans(events, cause=None):
    """The first sample and the end of each gap."""
    gaps = [event for event in events if event["type"] == "gap" and cause in (None, event["cause"])]
    return [(gap["position"], gap["position"] + gap["samples"]) for gap in gaps]


def covers(ranges, start, end):
    """Whether the ranges leave out no sample from `start` to `end`."""
    for first, last in sorted(ranges):
        if first > start:
            return False
        start = max(start, last)
    return start >= end


def read_until(stream, wanted):
    """A stream's events, up to the first for which `wanted` holds."""
    events = [stream.get(PATIENCE_S)]
    while not wanted(events[-1]):
        events.append(stream.get(PATIENCE_S))
    return events
