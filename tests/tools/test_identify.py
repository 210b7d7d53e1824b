# ruff: noqa: F811
import io
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from talkwire_nodes.audio.files import AudioWriter, read_audio, to_pcm16
from talkwire_nodes.speaker.store import Store
from voices import ENROLMENT, demo_store, json_lines, line, readers_store  # noqa: F401


def saved(path, samples, rate=16000, subtype=None):
    soundfile.write(path, samples, rate, subtype)
    return path


def test_gain_rate_channels_and_container_leave_the_verdict_alone(talkwire, demo_store, tmp_path):
    expected = {}
    for name, speaker in (("Ada", "Ada"), ("Ben", "Ben"), ("Cleo", None)):
        (folder := tmp_path / f"{name} à l'écoute").mkdir()
        x = line(name)
        files = [
            *(saved(folder / f"gain {gain}.wav", x * gain, subtype="FLOAT") for gain in (1, 0.02, 8)),
            *(saved(folder / f"{rate}.wav", line(name, rate), rate) for rate in (8000, 22050, 44100, 96000)),
            saved(folder / "right only.wav", np.stack([0 * x, x], 1)),
            saved(folder / "six channels.wav", np.stack([x] * 6, 1), subtype="PCM_24"),
        ]
        for suffix in ("WAV", "flac", "aiff", "MP3", "ogg", "opus"):
            with AudioWriter(path := folder / f"Zoë.{suffix}", 16000) as writer:
                writer.write(x)
            files.append(path)
        expected |= dict.fromkeys(map(str, files), speaker)
    verdicts = json_lines(talkwire("identify", *expected, "--speakers", demo_store, "--json"))
    assert {verdict["file"]: verdict["speaker"] for verdict in verdicts} == expected
    assert all(verdict["scores"].keys() == {"Ada", "Ben"} for verdict in verdicts)


def test_the_nine_formats_agree_and_no_file_of_the_corpus_is_a_crash(talkwire, corpus, readers_store):
    files = sorted((corpus / "formats").glob("*/*"))
    done = talkwire("identify", *files, "--speakers", readers_store, "--json", status=2)
    verdicts = json_lines(done)
    answered = {verdict["file"] for verdict in verdicts}
    assert all(str(file) in answered or f"{file}: " in done.stderr for file in files)
    assert [verdict["speaker"] for verdict in verdicts if "/speech/" in verdict["file"]] == ["19"] * 9


def test_standard_input_is_wav_of_unknown_length_or_raw_pcm(talkwire, demo_store):
    def identify(data, *options, status=0):
        arguments = ("identify", "-", "--speakers", demo_store, *options)
        return talkwire(*arguments, input=data, text=False, status=status)

    soundfile.write(file := io.BytesIO(), line("Ben"), 16000, format="WAV")
    wav, raw = bytearray(file.getvalue()), to_pcm16(line("Ben", 48000)).tobytes()
    wav[4:8] = wav[40:44] = b"\xff" * 4
    assert identify(wav).stdout.startswith(b"-: Ben (confidence")
    assert identify(raw + b"\0", "--rate", 48000).stdout.startswith(b"-: Ben")
    assert b"--rate" in identify(raw, status=2).stderr


@pytest.fixture(scope="module")
def mixed_bag(tmp_path_factory):
    """Files that are good, odd and bad, and what is to be said of each."""
    folder, ada = tmp_path_factory.mktemp("bag"), line("Ada")
    (folder / "memo.M4A").write_bytes(b"\0\0\0 ftypM4A " + bytes(999))
    (folder / "cut.wav").write_bytes(saved(folder / "ada.wav", ada).read_bytes()[:-100])
    holes = np.where(np.arange(len(ada)) % 4000, ada, np.nan)
    answers = {
        folder / "ada.wav": "Ada",
        folder / "cut.wav": "Ada",
        saved(folder / "nan.wav", holes, subtype="FLOAT"): "Ada",
        saved(folder / "mid-word.wav", line("Ben")[:37000]): "Ben",
        saved(folder / "cleo.wav", line("Cleo")): "unknown (nearest",
        saved(folder / "silence.wav", 0 * ada): "no speech",
        saved(folder / "click.wav", ada[9000:9100]): "no speech",
        saved(folder / "no samples.wav", ada[:0]): "no speech",
    }
    notes = {
        folder / "memo.M4A": "cut off, damaged or not audio",
        folder / "cut.wav": "cut off",
        folder / "absent.wav": "No such file",
        folder / "nan.wav": f"{np.isnan(holes).sum()} samples are NaN",
    }
    return answers, notes


def check_bag(talkwire, store, bag, *options):
    answers, notes = bag
    files = sorted(answers | notes)
    done = talkwire("identify", *files, "--speakers", store, *options, status=2)
    for text, file in zip(done.stdout.splitlines(), sorted(answers), strict=True):
        assert text.startswith(f"{file}: {answers[file]}")
    for file, cause in notes.items():
        assert f"talkwire: {file}: {cause}" in done.stderr


@pytest.mark.parametrize("jobs", [1, 2])
def test_bad_files_are_explained_and_stop_no_others(talkwire, demo_store, mixed_bag, jobs):
    check_bag(talkwire, demo_store, mixed_bag, "--jobs", jobs)


def test_a_dask_cluster_answers_alike_and_follows_the_store(talkwire, demo_store, mixed_bag, tmp_path):
    distributed = pytest.importorskip("distributed")
    store = Store(shutil.copy(demo_store, tmp_path))
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        address = cluster.scheduler_address
        check_bag(talkwire, store.path, mixed_bag, "--scheduler", address)
        store.rename("Ada", "Adèle")
        saved(tmp_path / "a.wav", line("Ada"))
        done = talkwire(
            "identify", "a.wav", "--speakers", store.path.name, "--scheduler", address, cwd=tmp_path
        )
        assert done.stdout.startswith("a.wav: Adèle")


@pytest.mark.parametrize("command", ["identify", "replay"])
def test_a_folder_stands_for_the_audio_in_it(talkwire, demo_store, tmp_path, command):
    (tmp_path / "calls" / "may").mkdir(parents=True)
    saved(tmp_path / "calls" / "a.wav", line("Ada"))
    saved(tmp_path / "calls" / "may" / "b.flac", line("Ben"))
    (tmp_path / "calls" / "notes.txt").write_text("no audio here")
    done = talkwire(command, "calls", "--speakers", demo_store, "--json", cwd=tmp_path)
    named = {(found["file"], found["speaker"]) for found in json_lines(done) if found.get("speaker")}
    assert named == {("calls/a.wav", "Ada"), ("calls/may/b.flac", "Ben")}


def test_without_speakers_it_says_how_to_begin(talkwire, tmp_path):
    done = talkwire("identify", ENROLMENT["Ada"], "--speakers", tmp_path / "none.db", status=2)
    assert "talkwire enroll" in done.stderr and not done.stdout and not any(tmp_path.iterdir())


PEAK_MEMORY = """
import re, sys
from talkwire_tools.cli import main
try:
    main()
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize("length", [20, pytest.param(600, marks=pytest.mark.soak)])
def test_many_minutes_of_audio_take_the_memory_of_one(demo_store, tmp_path, length):
    minute = np.resize(read_audio(ENROLMENT["Ben"], 8000), 60 * 8000)

    def peak_kb(minutes):
        with AudioWriter(path := tmp_path / "long.wav", 8000, force=True) as writer:
            for _ in range(minutes):
                writer.write(minute)
        command = [sys.executable, "-c", PEAK_MEMORY, "identify", path, "--speakers", demo_store]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        path.unlink()
        assert "Ben" in done.stdout
        return int(done.stderr.split()[-1])

    peak_kb(1)  # may compile
    assert peak_kb(length) < peak_kb(1) + 8000


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_replaying_many_files_takes_the_memory_of_one(demo_store, tmp_path):
    path = saved(tmp_path / "a.wav", line("Ada")[:16000])

    def peak_kb(count):
        command = [sys.executable, "-c", PEAK_MEMORY, "replay", *[path] * count, "--speakers", demo_store]
        return int(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()[-1])

    peak_kb(1)  # may compile
    assert peak_kb(60) < peak_kb(1) + 20_000
