"""Against a small HTTP server. tests/integration has Home Assistant itself."""

# ruff: noqa: F811
import asyncio
import socket
import time

import pytest

pytest.importorskip("wyoming")
from bench.bridges.receivers import HttpReceiver
from bridging import bridge
from daemons import until
from talkwire.errors import TalkwireError
from talkwire_tools.bridges.wyoming import entity
from talkwire_tools.bridges.wyoming.entity import SpeakerEntity
from voices import line
from wyoming_peers import ask, command, recogniser  # noqa: F401


@pytest.fixture
def home(monkeypatch):
    monkeypatch.setenv("TALKWIRE_HA_TOKEN", "s3cret")
    with HttpReceiver() as server:
        yield server


def states(home):
    return [body["state"] for body in home.bodies]


def with_entity(home, scenario):
    with SpeakerEntity(home.url, None, "sensor.who") as sensor:
        asyncio.run(scenario(sensor))


def test_the_entity_is_set_before_each_transcript_and_cleared_before_the_next_and_at_the_end(
    home, recogniser, daemon, tmp_path
):
    (tmp_path / "token").write_text("from-a-file\n")
    options = "--home-assistant", f"{home.url}/lovelace/0", "--token-file", tmp_path / "token"
    with bridge("wyoming", "--upstream", recogniser.url, "--connect", daemon.url, *options) as proxy:
        for name, state in (("Ada", "Ada"), ("Cleo", "unknown"), ("Ben", "Ben")):
            [reply] = ask(proxy.url, [command(line(name))])
            assert states(home)[-1] == state and reply.data["text"] == f" {2 * len(line(name))} bytes"
        with socket.create_connection(proxy.address) as connection:
            connection.sendall(b'{"type": "audio-start"}\n')
            until(lambda: states(home)[-1] == "unknown", patience_s=entity.HOLD_S / 2)
        ask(proxy.url, [command(line("Ada"))])
    assert states(home)[-2:] == ["Ada", "unknown"]
    assert {post[:2] for post in home.posts} == {
        ("/api/states/sensor.talkwire_speaker", "Bearer from-a-file")
    }


def test_a_command_passes_while_home_assistant_hangs_and_its_late_name_is_taken_away(
    home, recogniser, daemon
):
    options = "--connect", daemon.url, "--home-assistant", home.url
    with bridge("wyoming", "--upstream", recogniser.url, *options) as proxy:
        home.answering.clear()
        [reply] = ask(proxy.url, [command(line("Ada"))])
        assert reply.data["context"]["speaker"] == "Ada"
        complaint = proxy.err.get(timeout=30)
        assert "no answer in time" in complaint and "s3cret" not in complaint
        home.answering.set()
        until(lambda: "Ada" in states(home) and states(home)[-1] == "unknown")


def test_each_speaker_has_the_entity_for_a_while_and_then_it_expires(home, monkeypatch):
    monkeypatch.setattr(entity, "RESERVED_S", 0.2)
    monkeypatch.setattr(entity, "HOLD_S", 0.5)
    released = []

    async def scenario(sensor):
        async def satellite(name):
            await sensor.show(name, 0.9)
            released.append(time.monotonic())
            sensor.expire()

        await asyncio.gather(*map(satellite, ("Ada", None, "Ben")))
        await sensor.show("Ben", 0.9)
        await asyncio.to_thread(until, lambda: len(home.posts) == 6)

    with_entity(home, scenario)
    assert states(home)[:6] == ["unknown", "Ada", "unknown", "Ben", "Ben", "unknown"]
    assert released[1] - released[0] > 0.19 and released[2] - released[1] > 0.19


@pytest.mark.parametrize(("status", "retried"), [(503, True), (401, False)])
def test_clearing_is_tried_again_unless_the_token_is_refused(home, monkeypatch, status, retried):
    monkeypatch.setattr(entity, "_RETRY_S", 0.01)

    async def scenario(sensor):
        home.status = status
        await sensor.show("Ada", 0.9)
        await asyncio.to_thread(until, lambda: len(home.posts) >= (5 if retried else 3))
        await asyncio.sleep(0.1)
        assert retried or states(home) == ["unknown", "Ada", "unknown"]

    with_entity(home, scenario)


def test_it_starts_while_home_assistant_is_away_but_not_with_a_refused_token(home, capsys):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with SpeakerEntity(f"http://127.0.0.1:{unheard.getsockname()[1]}", None, "sensor.who") as sensor:
            asyncio.run(sensor.show("Ada", 0.9))
    assert capsys.readouterr().err.count("cannot be reached") == 2
    home.status = 401
    with pytest.raises(TalkwireError, match="administrator's"), SpeakerEntity(home.url, None, "sensor.who"):
        pass


def test_bad_options_are_named(home, monkeypatch):
    with pytest.raises(TalkwireError, match="--entity"):
        SpeakerEntity(home.url, None, "../config")
    with pytest.raises(TalkwireError, match="http://HOST"):
        SpeakerEntity(home.url.removeprefix("http://"), None, "sensor.who")
    for token, cause in (("Bearer s3cret", "without 'Bearer'"), ("", "needs a token")):
        monkeypatch.setenv("TALKWIRE_HA_TOKEN", token)
        with pytest.raises(TalkwireError, match=cause):
            SpeakerEntity(home.url, None, "sensor.who")
