"""What the commands may write over, and what they leave behind."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from daemons import until
from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.runtime.run import Run
from talkwire_nodes.audio.files import AudioWriter
from talkwire_nodes.outputs import whole_file
from talkwire_nodes.speaker.rttm import write_rttm
from talkwire_tools.terminal import check_outputs
from talkwire_tools.timeline import plot_timeline
from voices import line

COPY = '[nodes]\nfile.path = "in.wav"\nrecord = { from = "file", path = "out.wav" }\n'


@pytest.fixture
def folder(tmp_path, demo_store):
    shutil.copy(demo_store, tmp_path / "x.db")
    shutil.copy(demo_store, tmp_path / "other.db")
    (tmp_path / "link.wav").symlink_to("x.db")
    soundfile.write(tmp_path / "in.wav", line("Ada"), 16000)
    (tmp_path / "copy.toml").write_text(COPY)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("replay in.wav --speakers x.db --rttm x.db --force", "speaker store"),
        ("replay in.wav --speakers other.db --png link.wav --force", "speaker store"),
        ("encode in.wav x.db --force", "speaker store"),
        ("speakers export x.db Ada --speakers other.db --force", "speaker store"),
        ("run copy.toml --set record.path=link.wav --set record.force=true", "speaker store"),
        ("run copy.toml --set record.path=in.wav --set record.force=true", "also an input"),
        ("replay in.wav --config copy.toml --rttm copy.toml --force", "also an input"),
        ("encode - in.wav --force", "also an input"),
        ("replay in.wav --speakers x.db --png -", "name of a file"),
        ("replay in.wav --speakers x.db --rttm - --json", "share standard output"),
    ],
)
def test_no_command_writes_over_a_store_or_an_input(talkwire, folder, command, cause):
    before = contents(folder)
    with (folder / "in.wav").open("rb") as stdin:
        assert cause in talkwire(*command.split(), status=2, cwd=folder, stdin=stdin).stderr
    assert contents(folder) == before


@pytest.mark.parametrize(
    "write",
    [
        lambda path: AudioWriter(path, 16000, force=True),
        lambda path: write_rttm([], "talk", path),
        lambda path: plot_timeline([], path),
    ],
    ids=["audio", "rttm", "png"],
)
def test_no_writer_of_the_library_writes_over_a_store(folder, write):
    before = contents(folder)
    with pytest.raises(TalkwireError, match="speaker store"):
        write(folder / "link.wav")
    assert contents(folder) == before


def test_a_programs_graph_does_not_record_over_its_input(folder):
    before, path = contents(folder), str(folder / "in.wav")
    nodes = {"file": {"path": path}, "record": {"from": "file", "path": path, "force": True}}
    with pytest.raises(TalkwireError, match="also an input"):
        list(Run(Graph({"nodes": nodes})).events())
    assert contents(folder) == before


def test_force_reaches_a_record_node(talkwire, folder):
    (folder / "out.wav").write_bytes(b"old")
    assert "--force" in talkwire("replay", "in.wav", "--config", "copy.toml", cwd=folder, status=2).stderr
    talkwire("replay", "in.wav", "--config", "copy.toml", "--force", cwd=folder)
    assert np.array_equal(soundfile.read(folder / "out.wav")[0], soundfile.read(folder / "in.wav")[0])


def test_checking_outputs_looks_at_each_file_a_few_times(tmp_path, monkeypatch):
    paths = [tmp_path / str(number) for number in range(200)]
    for path in paths:
        path.touch()
    looks, real_stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda *a, **k: looks.append(a) or real_stat(*a, **k))
    check_outputs(paths[:100], True, paths[100:])
    assert len(paths) <= len(looks) < 10 * len(paths)


@pytest.mark.parametrize("interruption", [OSError, KeyboardInterrupt, SystemExit])
def test_an_interrupted_writer_leaves_the_old_file_and_no_other(tmp_path, interruption):
    (path := tmp_path / "a.twc").write_bytes(b"old")
    with pytest.raises((interruption, TalkwireError)), whole_file(path) as file:
        file.write(b"new")
        raise interruption
    assert contents(tmp_path) == {path: b"old"}


def test_a_replaced_file_stays_private(talkwire, folder):
    (folder / "a.twc").touch(0o600)
    talkwire("encode", "in.wav", "a.twc", "--force", cwd=folder)
    assert (folder / "a.twc").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("option", ["--rttm", "--png"])
def test_a_full_disk_names_the_output(talkwire, folder, option):
    (folder / "full").symlink_to("/dev/full")
    done = talkwire("replay", "in.wav", "--speakers", "x.db", option, "full", "--force", cwd=folder, status=2)
    assert "full cannot be written: No space left" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="asks the pipe how much is unread")
@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("identify - --speakers x.db", "WAV"),
        ("identify - --speakers x.db", "OGG"),
        ("encode - out.twc", "WAV"),
        ("enroll Cleo - --speakers x.db", "WAV"),
    ],
)
def test_ctrl_c_ends_a_wait_for_a_stalled_pipe(folder, command, kind):
    import fcntl
    import termios

    soundfile.write(folder / "sent", line("Cleo"), 16000, format=kind)
    arguments = [sys.executable, "-m", "talkwire_tools", *command.split()]
    with subprocess.Popen(arguments, cwd=folder, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdin.write((folder / "sent").read_bytes()[:3000])
            process.stdin.flush()
            until(lambda: not any(fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4))), patience_s=120)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) in (130, -signal.SIGINT)
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
    assert not list(folder.glob(".*"))
