"""No signal ends a command before its files are in order."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from daemons import Program, bare_daemon, talk, until
from talkwire_tools.demo_audio import CONVERSATION

PLAYING = '[nodes]\nsource = {{ type = "file", path = {}, realtime = true }}\nreport.from = "source"'
WRITING_IN_JOBS = """
import contextlib, pathlib, time
from talkwire_nodes.outputs import whole_file
from talkwire_tools.jobs import each
from talkwire_tools.signals import unwind_on_signals

def write(name):
    with whole_file(pathlib.Path(name)):
        time.sleep(30)

if __name__ == "__main__":
    unwind_on_signals()
    with contextlib.suppress(KeyboardInterrupt):
        list(each(write, "abc", jobs=2))
"""


@pytest.fixture
def playing(tmp_path):
    """A config that runs for as long as the conversation lasts."""
    (path := tmp_path / "playing.toml").write_text(PLAYING.format(json.dumps(str(CONVERSATION))))
    return path


def test_sighup_finalises_what_listen_has_recorded(daemon, tmp_path):
    out, place = tmp_path / "heard.wav", ("--connect", daemon.url, "--json")
    with Program("listen", "hung up", "--wait", "--out", out, *place) as listener, daemon.client() as client:
        listener.says("waiting for")
        client.open("hung up").send(talk()[:64000])
        listener.process.stdout.readline()
        listener.process.send_signal(signal.SIGHUP)
        listener.finish()
    data = out.read_bytes()
    at = data.index(b"data") + 8
    assert int.from_bytes(data[at - 4 : at], "little") == len(data) - at == 2 * soundfile.info(out).frames > 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_temporary_file(tmp_path, number):
    soundfile.write(tmp_path / "long.wav", np.tile(talk(), 30), 16000)
    (out := tmp_path / "out").mkdir()
    with Program("encode", "long.wav", out / "long.twc", "--effort", 3, cwd=tmp_path) as encode:
        until(lambda: any(path.stat().st_size for path in out.iterdir()))
        encode.process.send_signal(number)
        encode.finish(None)
    assert not list(out.iterdir())
    assert encode.process.returncode == 128 + number


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_the_group_or_a_killed_parent_leaves_no_temporary_file_of_a_job(tmp_path, number):
    (tmp_path / "writing.py").write_text(WRITING_IN_JOBS)
    (out := tmp_path / "out").mkdir()
    command = [sys.executable, tmp_path / "writing.py"]
    with subprocess.Popen(command, cwd=out, stderr=subprocess.PIPE, start_new_session=True) as program:
        try:
            until(lambda: len(list(out.iterdir())) == 2)
        finally:
            (os.kill if number == signal.SIGKILL else os.killpg)(program.pid, number)
        assert b"Traceback" not in program.stderr.read()  # which ends when the last worker does
    assert not list(out.iterdir())


def test_a_sighup_while_the_daemon_starts_is_a_reload(tmp_path):
    os.mkfifo(config := tmp_path / "bare.toml")
    text = '[nodes]\nclients = {}\nreport.from = "clients.audio"'
    with Program("run", config, "--bind", "tcp://127.0.0.1:*") as daemon:
        with config.open("w") as pipe:  # opens once the daemon is reading its config
            config.unlink()
            config.write_text(text)
            daemon.process.send_signal(signal.SIGHUP)
            pipe.write(text)
        assert daemon.says("listening on") == daemon.says("listening on")


def test_a_worker_that_is_starting_survives_a_signal_to_its_group(tmp_path):
    (config := tmp_path / "far.toml").write_text(
        'workers.far.kind = "process"\n[nodes]\nclients = {}\n'
        'resample = { from = "clients.audio", worker = "far" }'
    )
    with Program("run", config, "--bind", "tcp://127.0.0.1:*") as daemon:
        (worker,) = until(daemon.children)
        worker.send_signal(signal.SIGHUP)
        daemon.says("listening on")
        assert daemon.children() == [worker]


def test_nohup_keeps_a_graph_running(playing):
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with Program("run", playing, preexec_fn=nohup) as run:
        run.says("running")
        run.process.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            run.process.wait(1)


def test_ctrl_c_ends_a_live_send_while_its_daemon_is_down(tmp_path):
    with bare_daemon(tmp_path) as daemon, daemon.client() as client:
        with Program("send", CONVERSATION, "--realtime", "--connect", daemon.url) as sender:
            until(lambda: any(stream["time"] > 0.2 for stream in client.status()["open_streams"]))
            daemon.process.kill()
            sender.process.send_signal(signal.SIGINT)
            sender.process.wait(20)
            sender.finish(2)
        assert "did not confirm the end" in sender.log[-1]


def test_a_graph_runs_on_a_system_without_sighup(tmp_path):
    soundfile.write(tmp_path / "a.wav", talk()[:8000], 16000)
    (tmp_path / "a.toml").write_text('[nodes]\nfile.path = "a.wav"\nreport.from = "file"')
    as_on_windows = "import signal; del signal.SIGHUP, signal.pthread_sigmask"
    program = f"{as_on_windows}; from talkwire_tools.cli import main; main()"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, "run", "a.toml", "--json"], cwd=tmp_path
    )
    assert json.loads(printed) == {"type": "end", "time": 0.5}
