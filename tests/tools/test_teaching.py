"""Spans, voices and streams are enrolled, and mistakes are mended, in a file and through a daemon."""

import asyncio
import shutil

import numpy as np
import pytest

from daemons import Daemon, Peer, Program, heard, talk, until
from stores import names, sql
from talkwire import AsyncClient, Encoder, Refused, Store, TalkwireError, identify, read_audio
from talkwire.client import stream_speech
from talkwire_tools import demo_audio
from voices import ENROLMENT, json_lines, line

CLEO = ENROLMENT["Cleo"]


@pytest.fixture(scope="module")
def served(demo_store, tmp_path_factory):
    store = Store(shutil.copy(demo_store, tmp_path_factory.mktemp("teaching")))
    with Daemon(store.path) as daemon:
        yield store, daemon


@pytest.fixture
def store(served, demo_store):
    """The daemon's, with Ada and Ben."""
    shutil.copy(demo_store, fresh := served[0].path.with_suffix(".new"))
    fresh.replace(served[0].path)
    return served[0]


@pytest.fixture
def client(served, store):
    with served[1].client() as client:
        yield client


@pytest.fixture(params=["file", "daemon"])
def where(request, served, store):
    return ("--speakers", store.path) if request.param == "file" else ("--connect", served[1].url)


def test_a_turn_is_added_by_its_times_and_then_taken_back(talkwire, store, where):
    turn = next(turn for turn in demo_audio.turns() if turn["speaker"] == "Ben")
    span = ("--start", turn["start"], "--seconds", 3)
    assert "(added clip 3)" in talkwire("enroll", "Ben", demo_audio.CONVERSATION, *span, *where).stdout
    [(_, [_, kept])] = store.voices(["Ben"])
    assert np.abs(kept - talk()[round(turn["start"] * 16000) :][:48000]).max() < 1e-4
    last = talkwire("speakers", "clips", "Ben", *where).stdout.splitlines()[-1]
    assert last.split()[0] == "3" and f"conversation.opus, {turn['start']:g} to " in last
    talkwire("speakers", "remove", "Ben", "--clip", 3, *where)
    assert [clip["id"] for clip in store.clips("Ben")] == [2]


def test_two_names_are_merged_only_if_they_are_one_voice_or_by_force(talkwire, store, where):
    assert "does not sound like" in talkwire("speakers", "merge", "Ada", "Ben", *where, status=2).stderr
    talkwire("speakers", "merge", "Ada", "Ben", "--force", *where)
    assert [(entry["name"], entry["clips"]) for entry in store.speakers()] == [("Ben", 2)]


def test_a_running_daemon_follows_the_saved_threshold_and_shows_it(talkwire, served, client, where):
    def named():
        return any(event.get("speaker") for event in heard(client, line("Cleo")))

    default = client.threshold()["default"]
    until(lambda: client.status()["threshold"] == default)
    assert not named()
    [found] = json_lines(talkwire("speakers", "threshold", 0, "--json", *where))
    assert found == {"threshold": 0, "default": default, "saved": 0}
    until(lambda: client.status()["threshold"] == 0)
    assert named() and "Threshold: 0\n" in talkwire("status", "--connect", served[1].url).stdout
    assert (
        talkwire("speakers", "threshold", "default", *where).stdout == f"threshold {default:g}, the default\n"
    )


def test_a_voice_of_a_diarised_recording_is_enrolled_by_its_number_and_found_elsewhere(talkwire, tmp_path):
    mine = ("--speakers", tmp_path / "new.db")
    turns = json_lines(talkwire("diarize", demo_audio.CONVERSATION, "--json", *mine))
    middle = next((turn["start"] + turn["end"]) / 2 for turn in turns if turn["voice"] == 2)
    [who] = [turn["speaker"] for turn in demo_audio.turns() if turn["start"] < middle < turn["end"]]
    talkwire("enroll", "Guest", demo_audio.CONVERSATION, "--voice", 2, *mine)
    verdicts = json_lines(talkwire("identify", *ENROLMENT.values(), "--json", *mine))
    assert [found["speaker"] for found in verdicts] == [
        "Guest" if name == who else None for name in ENROLMENT
    ]
    assert Store(mine[1]).clips("Guest")[0]["source"].endswith("conversation.opus, voice 2")


def test_a_voice_is_enrolled_in_a_store_whose_model_is_out_of_date(talkwire, demo_store, tmp_path):
    store = Store(shutil.copy(demo_store, tmp_path))
    sql(store, "UPDATE settings SET model_version = 1")
    arguments = ("enroll", "Guest", CLEO, "--voice", 1, "--speakers", store.path)
    assert talkwire(*arguments).stderr.count("again from their audio") == 1 and "Guest" in names(store)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((CLEO, "--start", 9999), "ends before 9999 s"),
        ((CLEO, "--seconds", "nan"), "--seconds takes"),
        ((CLEO, CLEO, "--start", 1), "one file"),
        ((CLEO, "--voice", 1, "--seconds", 3), "not both"),
        ((CLEO, "--voice", 7), "no voice 7"),
    ],
)
def test_a_part_that_is_not_there_enrols_nothing(talkwire, demo_store, tmp_path, arguments, cause):
    store = Store(shutil.copy(demo_store, tmp_path))
    assert cause in talkwire("enroll", "Cleo", *arguments, "--speakers", store.path, status=2).stderr
    assert names(store) == ["Ada", "Ben"]


def test_only_the_speech_that_follows_the_command_is_taken_from_a_stream(served, store, client):
    sender = client.open("kitchen", 48_000)
    sender.send(np.pad(line("Ada", 48_000), (0, 48_000)))
    until(lambda: sender.acknowledged > len(line("Ada", 48_000)) + 40_000)
    with Program("enroll", "Cleo", "--stream", "kitchen", "--seconds", 8, "--connect", served[1].url) as run:
        run.says("listening to kitchen")
        sender.send(np.pad(read_audio(CLEO, 48_000), (20 * 48_000, 0)))
        assert run.finish().startswith("Cleo: enrolled")
    [clip] = store.clips("Cleo")
    assert clip["source"] == "stream kitchen" and 6 < clip["speech_s"] < clip["audio_s"] < 12
    assert identify(store, line("Cleo")).speaker == "Cleo" and client.status()["listeners"] == 0


def test_a_live_stream_is_enrolled_with_asyncio_until_it_ends(served, store):
    async def main():
        async with AsyncClient(served[1].url) as client:
            told = []
            task = asyncio.create_task(
                client.enroll_stream("Cleo", "hall", 60, progress=lambda *both: told.append(both), wait=True)
            )
            await asyncio.to_thread(until, lambda: told)
            sender = await client.open("hall", live=True)
            for number, block in enumerate(np.split(read_audio(CLEO, 16000)[:128_000], 32), 1):
                await sender.send(block)
                await asyncio.to_thread(until, lambda number=number: sender.acknowledged >= 4000 * number)
            await sender.end()
            return told, await task, await client.clips("Cleo")

    told, report, clips = asyncio.run(main())
    assert told == sorted(told) and told[0] == (0, 60) and 5 < told[-1][0] < 8
    assert report["wanted_s"] > 5 and clips == store.clips("Cleo")


def test_a_coded_stream_is_enrolled_from_the_middle_of_an_utterance(store, client):
    encoder = Encoder(8000)
    packets = encoder.process(read_audio(CLEO, 8000))
    sender = client.open("phone", 8000, coding=encoder.coding.format.detail)
    sender.send(packets[:150])
    until(lambda: sender.acknowledged == 150 * 80)
    client.enroll_stream("Cleo", "phone", 6, progress=lambda s, _: s or sender.send(packets[150:]))
    assert identify(store, line("Cleo", 8000), rate=8000).speaker == "Cleo"


def test_a_quiet_or_missing_stream_enrols_nobody(store, client, monkeypatch):
    with pytest.raises(Refused, match="no stream is called"):
        client.enroll_stream("Cleo", "cellar")
    monkeypatch.setattr(stream_speech, "PATIENCE_S", 1)
    sender = client.open("cellar")
    with pytest.raises(TalkwireError, match="heard no speech"):
        client.enroll_stream("Cleo", "cellar", progress=lambda *_: sender.send(bytes(2 * 16000 * 10)))
    assert names(store) == ["Ada", "Ben"]


@pytest.mark.parametrize("right", ["listen", "speakers"])
def test_a_stream_takes_both_rights_and_corrections_take_that_to_the_speakers(
    talkwire, served, store, client, tmp_path, right
):
    talkwire("keygen", f"teaching-{right}", f"--{right}", "--out", key := tmp_path / "one.key")
    before = store.path.read_bytes()
    with client.open("porch"), served[1].client(key) as limited:
        calls = [
            lambda: limited.enroll_stream("Cleo", "porch"),
            lambda: limited.clips("Ada"),
            lambda: limited.remove_clip("Ada", 1),
            lambda: limited.merge("Ada", "Ben", True),
            limited.threshold,
            lambda: limited.set_threshold(0),
        ]
        for call in calls[: 1 if right == "speakers" else None]:
            with pytest.raises(Refused, match="lacks a right"):
                call()
    assert store.path.read_bytes() == before


def test_a_clip_as_the_first_release_sends_it_is_enrolled_and_bad_fields_are_refused(served, store):
    with Peer(served[1].url) as peer:
        peer.send("clip", id=1, index=0, samples=read_audio(CLEO, 16000)[:128_000].tobytes())
        assert peer.ask("enroll", id=1, name="Cleo")["result"]["clips"] == 1
        assert peer.ask("clips", id=2, name="Cleo")["result"][0]["source"] is None
        for kind, fields in [
            ("set_threshold", {"threshold": float("nan")}),
            ("set_threshold", {}),
            ("remove_clip", {"name": "Cleo"}),
            ("clip", {"index": 0, "samples": b"", "timestamp": 1e30}),
        ]:
            assert peer.ask(kind, id=3, **fields)["code"] == "malformed"


def test_an_import_into_a_daemon_keeps_dates_sources_and_the_threshold(talkwire, served, store, tmp_path):
    other = Store(tmp_path / "other.db")
    other.enroll({"Cleo": CLEO})
    other.set_threshold(0.25)
    talkwire("speakers", "import", other.path, "--replace", "--connect", served[1].url)
    assert store.clips("Cleo") == [other.clips("Cleo")[0] | {"id": 3}] and store.model().threshold == 0.25
