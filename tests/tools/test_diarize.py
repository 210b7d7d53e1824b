import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from daemons import talk
from talkwire import Store, Verdict, read_audio
from talkwire_nodes.speaker.diarize import Diarization, Turn, Voice
from talkwire_tools.turn_formats import FORMATS, Report, in_words
from voices import ENROLMENT, json_lines, line

VOICES = [1, 2, 3, 2, 1, 3]
MANUAL = Path(__file__).parents[2] / "docs" / "diarisation.md"


@pytest.fixture
def run(talkwire, tmp_path):
    soundfile.write(tmp_path / "talk.flac", talk(), 16000)
    store = tmp_path / "speakers.db"
    return lambda *arguments, **options: talkwire(*arguments, "--speakers", store, cwd=tmp_path, **options)


def report_of(*names, start=0.0):
    turns = [Turn(start + i, start + i + 1, 1 + i, name) for i, name in enumerate(names)]
    voices = {turn.voice: Voice(None, Verdict(turn.speaker, "Ada", 0.9, {}, 1)) for turn in turns}
    return Report("=talk.wav", "talk", None, Diarization(turns, voices, turns[-1].end))


def test_the_manuals_three_commands_enrol_a_voice_by_its_number(run, tmp_path):
    soundfile.write(tmp_path / "ben.flac", read_audio(ENROLMENT["Ben"], 16000), 16000)
    script = re.search(r"## Put a name to a voice.*?```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    listed, _, found = (run(*shlex.split(command)[1:]).stdout for command in script.splitlines())
    assert [int(row.split()[4]) for row in listed.splitlines()[:6]] == VOICES
    assert re.search(r"^voice 2 +[67]\.\d s +3\d % +unknown$", listed, re.MULTILINE)
    assert found.startswith("ben.flac: Ben ")


def test_every_format_is_written_in_one_run_and_replaces_nothing(run, demo_store, tmp_path):
    shutil.copy(demo_store, tmp_path / "speakers.db")
    options = [word for kind in (*FORMATS, "png") for word in (f"--{kind}", f"{{name}}.{kind}")]
    turns = json_lines(run("diarize", "talk.flac", "--json", *options))
    assert list(turns[0]) == ["file", "start", "end", "voice", "speaker"]
    assert [turn["speaker"] for turn in turns[:3]] == ["Ada", "Ben", None]
    written = {kind: (tmp_path / f"talk.{kind}").read_text().splitlines() for kind in FORMATS}
    assert [row.split()[7] for row in written["rttm"][:3]] == ["Ada", "Ben", "voice_3"]
    assert [int(row["voice"]) for row in csv.DictReader(written["csv"])] == VOICES
    assert written["srt"][2:11:4] == ["Ada", "Ben", "voice 3"]
    assert written["labels"][2].split("\t") == [f"{turns[2][key]:.6f}" for key in ("start", "end")] + [
        "voice 3"
    ]
    assert (tmp_path / "talk.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in run("diarize", "talk.flac", *options, status=2).stderr


def test_a_stereo_call_from_a_pipe_is_split_and_a_party_is_enrolled_by_the_same_number(run, tmp_path):
    ada, ben = (np.tile(line(name), 2)[:112_000] for name in ("Ada", "Ben"))
    call = np.column_stack((np.pad(ada, (96_000, 0)), np.pad(ben, (0, 96_000))))
    soundfile.write(tmp_path / "call.wav", call, 16000)
    rttm = run("diarize", "-", "--rttm", "-", input=(tmp_path / "call.wav").read_bytes(), text=False).stdout
    found = {(fields[1], fields[2], fields[7]) for fields in map(str.split, rttm.decode().splitlines())}
    assert found == {("stdin", "2", "voice_1"), ("stdin", "1", "voice_2")}
    run("enroll", "Ada", "call.wav", "--voice", 2)
    turns = json_lines(run("diarize", "call.wav", "--json"))
    assert {(turn["voice"], turn["speaker"]) for turn in turns} == {(1, None), (2, "Ada")}


def test_one_bad_file_does_not_stop_the_rest_and_a_table_has_one_header(run, tmp_path):
    (tmp_path / "notes.wav").write_text("no audio here")
    done = run("diarize", "notes.wav", "talk.flac", "talk.flac", "--csv", "-", "--voices", 2, status=2)
    assert "notes.wav" in done.stderr and not Store(tmp_path / "speakers.db").path.exists()
    assert {row["voice"] for row in csv.DictReader(done.stdout.splitlines())} == {"1", "2"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--json", "--srt", "-"), "share standard output"),
        (("--csv", "talk.flac", "--force"), "also an input"),
        (("--csv", "out", "--srt", "out"), "one file"),
    ],
)
def test_outputs_that_clash_are_refused(run, options, message):
    assert message in run("diarize", "talk.flac", *options, status=2).stderr


def test_names_stay_text():
    report = report_of("=1+1", '@a";=b,c', "<b>{\\an8}", "voice_5", None)
    rows = list(csv.DictReader(FORMATS["csv"](report)))
    assert [row["speaker"] for row in rows] == ["'=1+1", "'@a\";=b,c", "<b>{\\an8}", "voice_5", ""]
    assert rows[0]["file"] == "'=talk.wav"
    assert not set(list(FORMATS["srt"](report))[10]) & set("<>{}\\")
    assert len({row.split()[7] for row in FORMATS["rttm"](report)}) == 5


def test_subtitles_count_hours_and_talk_time_is_shared_out():
    report = report_of("Ada", None, start=3 * 3600 - 0.9996)
    assert list(FORMATS["srt"](report))[:4] == ["1", "02:59:59,000 --> 03:00:00,000", "Ada", ""]
    assert [row.split()[2:] for row in list(in_words(report))[-2:]] == [
        ["1.0", "s", "50", "%", "Ada", "(0.90)"],
        ["1.0", "s", "50", "%", "unknown"],
    ]
