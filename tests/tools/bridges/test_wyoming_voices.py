"""The main voice of a command, and enrolment from commands."""

# ruff: noqa: F811
import json
import shutil

import numpy as np
import pytest

pytest.importorskip("wyoming")
from wyoming.info import Describe

from bridging import bridge, sentences
from daemons import Program
from daemons import until as wait_until
from talkwire import Client
from talkwire.errors import TalkwireError
from talkwire_nodes.audio.files import to_pcm16
from talkwire_tools.bridges.wyoming import enrolment
from talkwire_tools.bridges.wyoming.main_voice import main_voice
from voices import line
from wyoming_peers import ask, command, recogniser  # noqa: F401


@pytest.fixture(scope="module")
def proxy(recogniser, daemon):
    with bridge("wyoming", "--upstream", recogniser.url, "--connect", daemon.url, "--main-voice") as running:
        yield running


def energy(pcm):
    return np.square(pcm, dtype=float).sum()


@pytest.mark.parametrize(("voice", "gain", "name"), [("Ada", 0.15, "Ada"), ("Cleo", 0.15, None)])
def test_a_television_before_and_after_the_command_is_silenced(proxy, recogniser, voice, gain, name):
    television, own = gain * line("Ben"), line(voice)
    [reply] = ask(proxy.url, [command(sent := np.concatenate([television, own, television]))])
    heard, sent = np.frombuffer(recogniser.heard, "<i2"), to_pcm16(sent)
    before, middle, after = np.split(heard, [len(television), len(television) + len(own)])
    assert len(heard) == len(sent) and reply.data["context"]["speaker"] == name
    assert energy(middle) > 0.999 * energy(to_pcm16(own))
    assert energy(before) + energy(after) < 0.1 * energy(to_pcm16(television))


def test_a_stranger_who_is_as_loud_as_an_enrolled_speaker_is_silenced(proxy, recogniser):
    ada, cleo = (0.05 * line(name) / line(name).std() for name in ("Ada", "Cleo"))
    [reply] = ask(proxy.url, [command(np.concatenate([ada, cleo, cleo]))])
    own, rest = np.split(np.frombuffer(recogniser.heard, "<i2"), [len(ada)])
    assert reply.data["context"]["speaker"] == "Ada"
    assert energy(own) > 0.999 * energy(to_pcm16(ada)) and energy(rest) < 0.01 * energy(own)


def test_a_voice_alone_silence_and_nothing_pass_unchanged(proxy, recogniser):
    for samples in (line("Ada"), line("Cleo"), 0 * line("Ada"), line("Ada")[:100], line("Ada")[:0]):
        ask(proxy.url, [command(samples)])
        assert recogniser.heard == to_pcm16(samples).tobytes()


def test_the_client_is_asked_to_end_the_command_and_one_without_end_is_refused(proxy):
    [info] = ask(proxy.url, [[Describe()]])
    assert info.data["asr"][0]["requires_external_vad"] is True
    [reply] = ask(proxy.url, [command(np.zeros(140 * 16000, np.float32))])
    assert reply.data["code"] == "client" and "--main-voice" in reply.data["text"]


def test_any_turns_leave_some_audio_and_change_none():
    random = np.random.default_rng(0)
    for _ in range(300):
        rate = random.choice([8000, 16000, 44100])
        gains = 10 ** random.uniform(-1, 3.5, random.integers(1, 12))
        pcm = (gains.repeat(rate // 3) * random.normal(size=len(gains) * (rate // 3))).astype(np.int16)
        edges = np.sort(random.uniform(0, len(pcm) / rate + 0.5, 2 * random.integers(5))).reshape(-1, 2)
        turns = [
            {"start": start, "end": end, "speaker": random.choice(["Ada", "Ben", None])}
            | {"confidence": random.choice([0.0, 0.5]), "voice": random.integers(1, 4)}
            for start, end in edges
        ]
        kept, left = main_voice(turns, pcm, rate)
        assert kept.dtype == pcm.dtype and ((kept == pcm) | (kept == 0)).all()
        assert kept.any() == pcm.any() or left
        assert all(turn["start"] < turn["end"] for turn in left)


def test_a_few_commands_enrol_a_voice_and_another_person_s_are_left_out(recogniser, demo_store, tmp_path):
    store = shutil.copy(demo_store, tmp_path / "home.db")
    with bridge("wyoming", "--upstream", recogniser.url, "--speakers", store) as proxy:
        daemon = next(text for text in proxy.started if "listening on" in text).split()[-1]
        with Program("enroll-satellite", "Cleo", "--seconds", 10, "--connect", daemon, "--json") as enrolling:
            enrolling.says("0 of 10 s")
            ask(proxy.url, [command(line("Ada"))])
            enrolling.says("sounds like Ada")
            for sentence in sentences("Cleo"):
                if "enrolling" in enrolling.says("talkwire: "):
                    break
                ask(proxy.url, [command(sentence)])
            report = json.loads(enrolling.finish())
        assert report["name"] == "Cleo" and 10 <= report["speech_s"] < 15
        wait_until(lambda: ask(proxy.url, [command(line("Cleo"))])[0].data["context"]["speaker"] == "Cleo")


def test_an_enrolment_that_nobody_talks_to_ends(daemon, monkeypatch):
    monkeypatch.setattr(enrolment, "PATIENCE_S", 0.1)
    with Client(daemon.url) as client, pytest.raises(TalkwireError, match="nothing was enrolled"):
        enrolment.record_commands(client, "Cleo", 10, force=False)
