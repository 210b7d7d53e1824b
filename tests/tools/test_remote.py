import json
import shutil
import subprocess
import threading

import numpy as np
import pytest
import soundfile

from daemons import TALKWIRE, Program, bare_daemon, free_port, talk, until
from talkwire.protocol import to_pcm16
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.codec import Decoder, Encoder
from talkwire_tools.demo_audio import CONVERSATION
from voices import json_lines


def test_send_says_what_replay_says(daemon, talkwire, demo_store, tmp_path):
    samples = read_audio(CONVERSATION, 44100)
    soundfile.write(path := tmp_path / "studio.flac", np.stack([samples, samples / 2], 1), 44100, "PCM_24")
    expected = talkwire("replay", path, "--speakers", demo_store, "--json").stdout
    assert '"Ben"' in expected
    assert talkwire("send", path, "--connect", daemon.url, "--json").stdout == expected


@pytest.mark.parametrize("coded", [False, True])
def test_listen_records_what_was_sent_and_shows_its_events(daemon, talkwire, tmp_path, coded):
    out, place = tmp_path / "heard.wav", ("--connect", daemon.url, "--json")
    with Program("listen", "desk", "--wait", "--out", out, *place) as listener:
        listener.says("waiting for")
        options = ["--bitrate", 32, "--packets-per-message", 10] if coded else []
        sent = talkwire("send", CONVERSATION, "--name", "desk", *options, *place)
        assert listener.finish() == sent.stdout
    assert "Ada" in [event.get("speaker") for event in json_lines(sent)]
    encoder = Encoder(16000, 32)
    expected = Decoder(16000).process(encoder.process(talk()) + encoder.flush()) if coded else talk()
    assert soundfile.read(out, dtype="int16")[0].tobytes() == to_pcm16(expected)


def test_listen_fails_if_its_recording_of_a_file_is_not_whole(tmp_path):
    with bare_daemon(tmp_path) as daemon:
        with Program(
            "listen", "cut", "--wait", "--out", tmp_path / "a.wav", "--connect", daemon.url
        ) as listen:
            listen.says("waiting for")
            with daemon.client() as client:
                client.open("cut", 8000).send(bytes(16000))
            listen.finish(2)
        assert "not whole: its sender has gone" in listen.log[-1]
    assert soundfile.info(tmp_path / "a.wav").duration == 1


def test_each_mistake_is_one_line_that_names_the_cause(daemon, talkwire, tmp_path):
    (tmp_path / "taken.wav").touch()
    for arguments, cause in [
        (["listen", "cellar", "--connect", daemon.url], "no stream is called 'cellar'"),
        (["listen", "cellar", "--out", tmp_path / "taken.wav"], "--force"),
        (["send", tmp_path / "absent.wav", "--connect", daemon.url], "absent.wav"),
        (["send", "--connect", daemon.url], "send --mic"),
        (["status", "--connect", f"tcp://127.0.0.1:{free_port()}"], "no daemon answers"),
        (["status", "--connect", "127.0.0.1"], "tcp://HOST:PORT"),
        (["monitor", "--connect", daemon.url], "needs a terminal"),
        (["keygen", "../up"], "cannot name a key"),
    ]:
        (line,) = talkwire(*arguments, status=2, cwd=tmp_path).stderr.splitlines()
        assert cause in line


def test_keygen_replaces_no_key(talkwire, tmp_path):
    own = ("--allowed", tmp_path / "allowed.toml")
    talkwire("keygen", "Zoë", *own, cwd=tmp_path)
    before = (tmp_path / "Zoë.key").read_text()
    assert talkwire("keygen").stdout.strip() in before
    assert "already has a key" in talkwire("keygen", "Zoë", *own, cwd=tmp_path, status=2).stderr
    assert "exists" in talkwire("keygen", "Zed", "--out", "Zoë.key", *own, cwd=tmp_path, status=2).stderr
    assert (tmp_path / "Zoë.key").read_text() == before


def test_status_shows_a_stream_name_as_text(daemon, talkwire):
    name = "\x1b[2J[red]x"
    with daemon.client() as client, client.open(name):
        assert r"\x1b[2J[red]x" in talkwire("status", "--connect", daemon.url).stdout
        listed = json.loads(talkwire("status", "--connect", daemon.url, "--json").stdout)["open_streams"]
    assert name in [stream["name"] for stream in listed]


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_monitor_fits_80_by_24_and_shows_who_is_talking(daemon, tmp_path):
    def tmux(*arguments):
        return subprocess.run(
            ["tmux", "-S", tmp_path / "s", *arguments], capture_output=True, text=True, check=False
        )

    def speak(sender):
        for start in range(0, len(talk()), 1600):
            if not done.wait(0.1):
                sender.send(talk()[start : start + 1600])

    done = threading.Event()
    with daemon.client() as client:
        senders = [client.open(f"a quiet room with a long name {number}") for number in range(30)]
        tmux("new-session", "-d", "-x", "80", "-y", "24", *TALKWIRE, "monitor", "--connect", daemon.url)
        try:
            until(lambda: "Latency" in tmux("capture-pane", "-p").stdout)
            (thread := threading.Thread(target=speak, args=(client.open("kitchen", live=True),))).start()
            screen = until(lambda: " Ada " in (text := tmux("capture-pane", "-p").stdout) and text)
            done.set()
            thread.join()
            tmux("send-keys", "C-c")
            until(lambda: tmux("has-session").returncode)
        finally:
            done.set()
            tmux("kill-server")
    print(screen)
    (row,) = [line for line in screen.splitlines() if line.startswith("kitchen")]
    assert 0.5 < float(row.split()[-1]) <= 1
    assert all(word in screen for word in ("Missed deadlines", "load", "streams are not shown"))
    assert len(senders) > len(screen.splitlines()) <= 24
