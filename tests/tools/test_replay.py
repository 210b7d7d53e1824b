import os
import shutil

import numpy as np
import pytest
import soundfile

from daemons import replayed, talk
from talkwire import Client
from talkwire_tools.daemon import local_daemon
from talkwire_tools.demo_audio import CONVERSATION
from voices import json_lines


@pytest.fixture
def replay(talkwire, demo_store, tmp_path):
    return lambda *arguments, **options: talkwire(
        "replay", *arguments, "--speakers", demo_store, cwd=tmp_path, **options
    )


def test_it_shows_who_spoke_when_and_writes_rttm_and_a_picture(replay, tmp_path):
    lines = replay(CONVERSATION, "--rttm", "talk.rttm", "--png", "talk.png").stdout.splitlines()
    assert [line.split()[3] for line in lines] == ["Ada", "Ben", "unknown", "Ben", "Ada", "unknown"]
    assert [line.split()[7] for line in (tmp_path / "talk.rttm").read_text().splitlines()][:2] == [
        "Ada",
        "Ben",
    ]
    assert (tmp_path / "talk.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in replay(CONVERSATION, "--rttm", "talk.rttm", status=2).stderr


@pytest.mark.parametrize("jobs", [1, 2])
def test_rttm_has_the_chosen_channel_and_can_go_to_standard_output(replay, tmp_path, jobs):
    for name in ("a.wav", "b.wav"):
        soundfile.write(tmp_path / name, talk()[:64000, None] * (0, 1), 16000)
    printed = replay("a.wav", "b.wav", "--channel", 2, "--rttm", "-", "--jobs", jobs).stdout
    assert {tuple(line.split()[:3]) for line in printed.splitlines()} == {("SPEAKER", n, "2") for n in "ab"}
    replay("a.wav", "b.wav", "--channel", 2, "--rttm", "{name}.rttm")
    assert printed == (tmp_path / "a.rttm").read_text() + (tmp_path / "b.rttm").read_text()
    assert not (tmp_path / "-").exists()


def test_a_process_for_each_node_gives_the_same_events(replay, demo_store):
    assert json_lines(replay(CONVERSATION, "--json", "--config", "distributed"))[:-1] == replayed(demo_store)


def test_it_reads_a_pipe(replay, demo_store, tmp_path):
    soundfile.write(tmp_path / "talk.wav", talk(), 16000, "FLOAT")
    done = replay("-", "--json", input=(tmp_path / "talk.wav").read_bytes(), text=False)
    assert json_lines(done)[:-1] == replayed(demo_store)


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_bad_file_among_many_does_not_stop_the_rest(replay, demo_store, tmp_path, jobs):
    for name in ("a.opus", "b é.OPUS"):
        shutil.copy(CONVERSATION, tmp_path / name)
    (tmp_path / "notes.wav").write_text("no audio here")
    done = replay(
        "a.opus", "notes.wav", "b é.OPUS", "--json", "--jobs", jobs, "--rttm", "{name}.rttm", status=2
    )
    for name in ("a.opus", "b é.OPUS"):
        events = [event for event in json_lines(done) if event["file"] == name][:-1]
        assert events == [{"file": name, **event} for event in replayed(demo_store)]
    assert "notes.wav" in done.stderr
    assert sorted(path.name for path in tmp_path.glob("*.rttm")) == ["a.rttm", "b é.rttm"]


def test_it_runs_on_a_dask_cluster(replay, demo_store):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        done = replay(CONVERSATION, CONVERSATION, "--json", "--scheduler", cluster.scheduler_address)
    events = [event for event in json_lines(done) if event.pop("file") and event["type"] != "end"]
    assert events == 2 * replayed(demo_store)


@pytest.mark.parametrize("samples", [0, 100, 16000], ids=["empty", "under a frame", "silence"])
def test_no_speech_gives_only_the_end(replay, tmp_path, samples):
    soundfile.write(tmp_path / "quiet.wav", np.zeros(samples), 16000)
    assert json_lines(replay("quiet.wav", "--json")) == [{"type": "end", "time": samples / 16000}]


def test_a_file_that_ends_mid_word_still_gets_its_verdict(replay, tmp_path):
    soundfile.write(tmp_path / "cut.wav", talk()[:45000], 16000)
    *_, verdict, speech_end, end = json_lines(replay("cut.wav", "--json"))
    assert (verdict["speaker"], verdict["final"], speech_end["type"]) == ("Ada", True, "speech_end")
    assert verdict["end"] <= speech_end["time"] <= end["time"] == 45000 / 16000


def test_nan_samples_are_reported_in_one_line(replay, tmp_path):
    soundfile.write(tmp_path / "bad.wav", np.float32([0, np.nan, 0]), 16000, "FLOAT")
    (line,) = replay("bad.wav").stderr.splitlines()
    assert "bad.wav" in line
    assert "NaN" in line


def test_no_output_replaces_an_input(replay, tmp_path):
    soundfile.write(tmp_path / "in.wav", talk()[:16000], 16000)
    before = (tmp_path / "in.wav").read_bytes()
    assert "also an input" in replay("in.wav", "--rttm", "in.wav", "--force", status=2).stderr
    (tmp_path / "copy.toml").write_text(
        '[nodes]\nsource.type = "capture"\nscorer.from = "mfcc"\nmfcc.from = "vad"\nvad.from = "source"\n'
        'record = { from = "source", path = "in.wav", force = true }'
    )
    assert "also an input" in replay("in.wav", "--config", "copy.toml", status=2).stderr
    assert (tmp_path / "in.wav").read_bytes() == before


def test_with_nobody_enrolled_it_says_so_and_numbers_the_voices(talkwire, tmp_path):
    done = talkwire("replay", CONVERSATION, "--speakers", "none.db", "--rttm", "talk.rttm", cwd=tmp_path)
    assert "no speaker store" in done.stderr
    voices = [line.split(None, 3)[3] for line in done.stdout.splitlines()]
    assert voices == [f"unknown (voice {number})" for number in (1, 2, 3, 2, 1, 3)]
    assert (tmp_path / "talk.rttm").read_text().split()[7] == "voice_1"


def test_a_daemon_with_nobody_enrolled_shows_who_talks_by_their_number(talkwire, tmp_path):
    (store := tmp_path / "empty.db").touch()
    with local_daemon(store) as url, Client(url) as client, client.open("hall") as stream:
        stream.send(talk()[: 7 * 16000])
        assert next(event for event in stream if event.get("voice") == 2)["speaker"] is None
        assert "(voice 2)" in talkwire("status", "--connect", url).stdout


def test_check_prints_the_graph_and_where_each_node_runs(talkwire):
    rows = {line.split()[0]: line.split() for line in talkwire("check", "server").stdout.splitlines()}
    assert rows["vad"][:5] == ["vad", "vad", "process", "identify", "bandlimit"]
    assert rows["report"][2:4] == ["thread", "main"]
    (line,) = talkwire("check", "identify", "--set", "vad.hangover=1", status=2).stderr.splitlines()
    assert "did you mean 'hangover_s'" in line


def test_text_that_the_locale_cannot_spell_is_escaped(talkwire, tmp_path):
    config = 'description = "Zoë"\n[nodes]\nfile = {}\nreport.from = "file"'
    (tmp_path / "mine.toml").write_text(config, encoding="utf-8")
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert r"Zo\xeb" in talkwire("check", tmp_path / "mine.toml", env=env).stdout
