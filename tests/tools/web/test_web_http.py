import io
import os
import re
import select
import socket
import subprocess
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import soundfile

from daemons import talk, until
from talkwire import Store, diarize
from talkwire.protocol import to_pcm16
from talkwire_tools.demo_audio import CONVERSATION
from voices import ENROLMENT, json_lines, line
from web_peers import TOKEN, received, web_bridge

ODD_NAME = '<b>Zoë/../"+ & ?#%41'


def wav(samples, rate=16000):
    soundfile.write(file := io.BytesIO(), samples, rate, format="WAV")
    return file.getvalue()


def of(kind, name):
    return f"/v1/{kind}/{quote(name, safe='')}"


@pytest.fixture(scope="module")
def connected(daemon):
    with web_bridge("--connect", daemon.url) as running:
        yield running


@pytest.fixture(params=["web", "connected"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def tidy(web):
    yield
    for name in set(web.names()) - {"Ada", "Ben"}:
        web.ask("DELETE", of("speakers", name))


def test_the_manuals_curl_line_identifies_an_m4a_as_the_command_does(web, store, talkwire, ffmpeg, tmp_path):
    ffmpeg("-i", "-", tmp_path / "memo.m4a", data=wav(line("Ben", 44100), 44100))
    manual = (Path(__file__).parents[3] / "docs" / "web.md").read_text()
    command = re.search(r"^curl .*memo.m4a.*", manual, re.MULTILINE)[0].replace(
        "http://127.0.0.1:8710", web.url
    )
    env = os.environ | {"TALKWIRE_TOKEN": TOKEN, "no_proxy": "*"}
    [answer] = json_lines(
        subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, check=True)
    )
    [printed] = json_lines(talkwire("identify", tmp_path / "memo.m4a", "--speakers", store, "--json"))
    assert answer == printed | {"file": "-"} and answer["speaker"] == "Ben"


def test_a_running_daemon_gives_the_verdict_of_a_private_one(web, connected):
    theirs, own = (each.ask("POST", "/v1/identify", wav(line("Ada"))).json for each in (connected, web))
    assert theirs["speaker"] == own["speaker"] == "Ada"
    assert (theirs["confidence"], theirs["speech_s"]) == pytest.approx((own["confidence"], own["speech_s"]))


def test_options_choose_the_channel_the_rate_and_the_threshold(either):
    stereo = wav(np.stack([line("Ada")[:56000], line("Ben")[:56000]], 1))
    verdicts = [either.ask("POST", "/v1/identify", stereo, channel=n).json["speaker"] for n in (1, 2)]
    assert verdicts == ["Ada", "Ben"]
    assert (
        either.ask("POST", "/v1/identify", to_pcm16(line("Ben", 48000)), rate=48000).json["speaker"] == "Ben"
    )
    stranger = [
        either.ask("POST", "/v1/identify", wav(line("Cleo")), **q).json for q in ({}, {"threshold": 0})
    ]
    assert stranger[0]["speaker"] is None and stranger[1]["speaker"] == stranger[1]["best"]


def test_turns_are_the_librarys_for_a_conversation_and_a_stereo_call(either, store, tmp_path):
    ada, ben = line("Ada"), line("Ben")
    call = np.stack([np.pad(ada, (0, len(ben))), np.pad(ben, (len(ada), 0))], 1)
    (tmp_path / "call.wav").write_bytes(wav(call))
    for path in (CONVERSATION, tmp_path / "call.wav"):
        found = either.ask("POST", "/v1/diarize", path.read_bytes()).json
        assert found["turns"] == [turn._asdict() for turn in diarize(path, Store(store))]
    assert [(voice["channel"], voice["speaker"]) for voice in found["voices"]] == [(1, "Ada"), (2, "Ben")]


def test_a_cut_off_file_is_read_with_a_warning(web):
    answer = web.ask("POST", "/v1/identify", wav(line("Ada"))[:-9000]).json
    assert answer["speaker"] == "Ada" and [text[:19] for text in answer["warnings"]] == [
        "the upload: cut off"
    ]


@pytest.mark.parametrize(
    ("body", "more", "status", "words"),
    [
        (b"", {}, 422, "the upload: it is empty"),
        (b"words, and not audio", {}, 422, "the upload: not audio"),
        (b"--a--", {"headers": {"Content-Type": "multipart/form-data; boundary=a"}}, 415, "--data-binary"),
        (b"", {"treshold": 0.5}, 422, "treshold"),
        (b"", {"threshold": "nan"}, 422, "threshold"),
        (bytes(8), {"rate": 0}, 422, "rate"),
    ],
)
def test_a_bad_upload_is_told_why(web, body, more, status, words):
    answer = web.ask("POST", "/v1/identify", body, **more)
    assert answer.status == status and words in answer.json["message"]


def test_a_small_file_of_a_long_recording_is_refused(connected, tmp_path):
    soundfile.write(tmp_path / "long.flac", np.zeros(1201 * 8000, np.int16), 8000)
    answer = connected.ask("POST", "/v1/diarize", (tmp_path / "long.flac").read_bytes())
    assert answer.status == 413 and "20 minutes through --connect" in answer.json["message"]


def test_no_path_or_address_in_an_upload_is_followed(web):
    with socket.create_server(("127.0.0.1", 0)) as server:
        for target in (ENROLMENT["Ada"], f"http://127.0.0.1:{server.getsockname()[1]}/ada.opus"):
            for text in (
                f"{target}",
                f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{target}\n#EXT-X-ENDLIST\n",
                f"ffconcat version 1.0\nfile '{target}'\n",
                f"ID3\3\0\0\0\0\0\0ffconcat version 1.0\nfile '{target}'\n",
            ):
                answer = web.ask("POST", "/v1/identify", text.encode())
                assert (answer.status, answer.json["code"]) == (422, "audio")
        assert not select.select([server], [], [], 0)[0]


def test_a_speaker_is_enrolled_renamed_and_removed_whatever_their_name(web, tidy):
    report = web.ask("POST", of("speakers", "Cleo"), ENROLMENT["Cleo"].read_bytes(), source="memo").json
    assert report["name"] == "Cleo" and report["speech_s"] > 10
    assert web.ask("PATCH", of("speakers", "Cleo"), to="Ada").status == 422
    assert web.ask("PATCH", of("speakers", "Cleo"), to=ODD_NAME).status == 204
    assert web.ask("POST", "/v1/identify", wav(line("Cleo"))).json["speaker"] == ODD_NAME
    assert web.ask("POST", of("speakers", ODD_NAME), wav(line("Cleo"))).json["clips"] == 2
    first, second = web.ask("GET", of("clips", ODD_NAME)).json
    assert (first["source"], second["source"]) == ("memo", "upload")
    assert web.ask("DELETE", of("speakers", ODD_NAME), id=second["id"]).status == 422
    assert web.ask("DELETE", of("clips", ODD_NAME), id=second["id"]).status == 204
    assert [clip["id"] for clip in web.ask("GET", of("clips", ODD_NAME)).json] == [first["id"]]
    assert [web.ask("DELETE", of("speakers", ODD_NAME)).status for _ in range(2)] == [204, 404]
    assert web.names() == ["Ada", "Ben"]
    assert ODD_NAME not in web.ask("POST", "/v1/identify", wav(line("Cleo"))).json["scores"]


def test_a_stream_is_enrolled_from_with_progress_unless_the_peer_leaves(web, tidy):
    speech = to_pcm16(soundfile.read(ENROLMENT["Cleo"], dtype="float32")[0])
    rate = soundfile.info(ENROLMENT["Cleo"]).samplerate

    def listeners():
        return sum(stream["listeners"] for stream in web.ask("GET", "/v1/status").json["open_streams"])

    with web.socket("/v1/stream", rate=rate, name="kitchen") as kitchen:
        with web.socket("/v1/enroll", name="Left", stream="kitchen", seconds=600) as enrolment:
            received(enrolment, bool)
            kitchen.send(speech)
            received(enrolment, lambda message: message["speech_s"] > 5)
        until(lambda: not listeners())
        with web.socket("/v1/enroll", name="Cleo", stream="kitchen", seconds=8) as enrolment:
            assert received(enrolment, bool) == [{"type": "progress", "speech_s": 0, "wanted_s": 8}]
            kitchen.send(speech)
            assert received(enrolment)[-1]["type"] == "enrolled"
    assert web.names() == ["Ada", "Ben", "Cleo"]
    with web.socket("/v1/enroll", name="Dan", stream="nowhere") as enrolment:
        assert received(enrolment)[0]["code"] == "no_stream"


def test_a_voice_that_is_not_there_is_not_enrolled(either):
    answer = either.ask("POST", of("speakers", "Dan"), wav(talk()), voice=4, voices=3)
    assert answer.status == 422 and answer.json["message"] == "there is no voice 4: the recording has 3"


def test_the_description_has_every_operation_and_says_which_need_the_token(web):
    paths = web.ask("GET", "/openapi.json", token=None).json["paths"]
    needs_token = {op["operationId"]: "security" in op for path in paths.values() for op in path.values()}
    guarded = (
        "status",
        "identify",
        "diarize",
        "speakers",
        "enroll",
        "rename",
        "remove",
        "clips",
        "remove_clip",
    )
    assert needs_token == {"health": False} | dict.fromkeys(guarded, True)
    assert "application/octet-stream" in paths["/v1/identify"]["post"]["requestBody"]["content"]
    assert "HTTPValidationError" not in str(paths)
