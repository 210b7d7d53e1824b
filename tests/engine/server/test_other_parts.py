"""The daemon with the Node.js client, HAProxy and systemd, and over a thin link."""

import json
import os
import shutil
import socket
import subprocess
import zlib
from contextlib import ExitStack
from pathlib import Path

import pytest

from bench.daemon.thin_link import cross
from daemons import Daemon, covers, free_port, spans, talk, until
from talkwire import Block, Client, TalkwireError
from talkwire.protocol import to_pcm16
from talkwire_nodes.audio.files import read_audio
from talkwire_tools import demo_audio

ROOT = Path(__file__).parents[3]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


@needs("npm")
def test_the_node_client_gets_the_events_that_ours_does(daemon, talkwire, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "node", tmp_path / "node")
    subprocess.run(["npm", "install", "--silent", "--no-audit", "--no-fund"], cwd=folder, check=True)
    talkwire("keygen", "javascript", cwd=folder)
    (folder / "talk.pcm").write_bytes(pcm := to_pcm16(talk()))
    command = ["node", "send.mjs", daemon.url, "javascript.key", "talk.pcm", "16000"]
    events = [json.loads(line) for line in subprocess.check_output(command, cwd=folder).splitlines()]
    with daemon.client(folder / "javascript.key") as client:
        sender = client.open()
        sender.send(pcm)
        sender.end()
        assert events == list(sender)
    assert "Ben" in [event.get("speaker") for event in events]


def test_a_coded_stream_crosses_a_link_of_32_kbit_without_gaps(daemon):
    found = cross(daemon.url, read_audio(demo_audio.CONVERSATION, 8000)[: 8 * 8000], 10, kbps=32)
    assert not found.gaps
    assert found.received == found.sent
    assert max(found.kbps.values()) < 32


def two_free_ports():
    while True:
        port = free_port()
        with socket.socket() as neighbour:
            if neighbour.connect_ex(("127.0.0.1", port + 1)):
                return port, port + 1


@needs("haproxy")
def test_behind_haproxy_a_sender_and_its_listener_carry_on_at_another_daemon(demo_store):
    first, last = two_free_ports()
    names = {zlib.crc32(name.encode()) % 2: name for name in "abcdefgh"}.values()
    with ExitStack() as stack:
        daemons = [stack.enter_context(Daemon(demo_store)) for _ in range(2)]
        addresses = {
            f"TALKWIRE_{n}": d.url.removeprefix("tcp://")
            for n, d in zip(("ONE", "TWO"), daemons, strict=True)
        }
        env = os.environ | addresses | {"TALKWIRE_BIND": f"127.0.0.1:{first}-{last}"}
        proxy = stack.enter_context(
            subprocess.Popen(["haproxy", "-q", "-f", ROOT / "deploy/haproxy.cfg"], env=env)
        )
        stack.callback(proxy.terminate)

        def connect():
            try:
                return stack.enter_context(Client(f"tcp://127.0.0.1:{first}-{last}"))
            except TalkwireError:
                return None

        speaker, hearer = until(connect), until(connect)
        senders = [speaker.open(name) for name in names]
        listeners = [hearer.listen(name, receive="pcm16") for name in names]
        for sender in senders:
            sender.send(talk()[:32000])
            until(lambda sender=sender: sender.acknowledged == 32000)
        watchers = {daemon: stack.enter_context(daemon.client()) for daemon in daemons}
        survivor, doomed = sorted(daemons, key=lambda daemon: watchers[daemon].status()["streams"])
        moved = watchers[doomed].status()["streams"]
        doomed.process.kill()
        until(lambda: [watchers[survivor].status()[key] for key in ("streams", "listeners")] == [2, 2])
        gaps = 0
        for sender, listener in zip(senders, listeners, strict=True):
            sender.send(talk()[32000:])
            sender.end()
            events, items = list(sender), list(listener.items())
            gaps += len(spans(events, "reconnect"))
            assert "Ben" in [event.get("speaker") for event in events]
            assert items[-1] == events[-1]
            given = [
                (item.position, item.position + len(item.data)) for item in items if isinstance(item, Block)
            ]
            assert covers(given, 0, len(talk()))
        assert gaps == moved > 0


@needs("systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "deploy" / "talkwire.service").read_text()
    (path := tmp_path / "talkwire.service").write_text(
        unit.replace("/opt/talkwire/bin/talkwire", "/bin/true")
    )
    done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True, check=True)
    assert "talkwire" not in done.stderr
