import os
import stat
from contextlib import suppress

import msgpack
import numpy as np
import pytest
import zmq

from daemons import Daemon, Peer, bare_daemon, heard, replayed, until
from talkwire import Client, Refused, TalkwireError
from talkwire.protocol.keys import KeyPair, allow, allowed_path, load_key
from talkwire.protocol.sockets import new_context


@pytest.fixture(scope="module")
def keys(talkwire, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name, rights in {"plain": [], "ears": ["--listen"], "clerk": ["--speakers"], "leaver": []}.items():
        talkwire("keygen", name, *rights, cwd=folder)
    return {path.stem: path for path in folder.iterdir()}


def code_of(action, *arguments):
    with pytest.raises(Refused) as caught:
        action(*arguments)
    return caught.value.code


def test_keys_are_private_to_their_owner(keys):
    for path in (keys["plain"], allowed_path(None), allowed_path(None).with_name("owner.key")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_an_unknown_key_is_refused(daemon, tmp_path):
    KeyPair.generate(daemon=load_key().public).save(tmp_path / "stranger.key")
    assert code_of(Client, daemon.url, tmp_path / "stranger.key") == "forbidden"


def test_another_user_of_the_machine_gets_nothing(daemon, talkwire, tmp_path):
    done = talkwire(
        "status", "--connect", daemon.url, env=os.environ | {"XDG_CONFIG_HOME": str(tmp_path)}, status=2
    )
    assert "talkwire keygen" in done.stderr
    assert not done.stdout


def test_a_peer_with_no_key_is_hung_up_on(daemon):
    with (
        new_context() as context,
        context.socket(zmq.DEALER) as socket,
        socket.get_monitor_socket() as monitor,
    ):
        socket.routing_id = b"x" * 16
        socket.connect(daemon.url)
        with suppress(zmq.Again):  # it may have been hung up on already
            socket.send(msgpack.packb({"type": "hello", "version": 1}), zmq.NOBLOCK)
        seen = []
        while zmq.EVENT_DISCONNECTED not in seen:
            seen.append(zmq.utils.monitor.recv_monitor_message(monitor)["event"])
        assert zmq.EVENT_HANDSHAKE_SUCCEEDED not in seen
        assert not socket.poll(200)
        socket.disable_monitor()


def test_a_key_has_only_the_rights_that_it_was_given(daemon, keys, demo_store):
    with daemon.client() as owner, owner.open("private"):
        with daemon.client(keys["plain"]) as plain:
            turns = [(event["time"], event.get("speaker")) for event in heard(plain)]
            assert turns == [(event["time"], event.get("speaker")) for event in replayed(demo_store)]
            assert code_of(plain.listen, "private") == code_of(plain.listen, "absent") == "forbidden"
            assert code_of(plain.speakers) == code_of(plain.remove, "Ada") == "forbidden"
            assert code_of(plain.enroll, "Eve", [np.zeros(99, np.float32)]) == "forbidden"
            assert code_of(plain.rename, "Ada", "Eve") == "forbidden"
            assert "private" not in str(plain.status())
        with daemon.client(keys["ears"]) as ears:
            ears.listen("private")
            assert "private" in str(ears.status())
            assert code_of(ears.speakers) == "forbidden"
        with daemon.client(keys["clerk"]) as clerk:
            assert [entry["name"] for entry in clerk.speakers()] == ["Ada", "Ben"]
            assert code_of(clerk.listen, "private") == "forbidden"


def test_only_a_key_that_may_list_the_speakers_learns_of_those_who_are_not_named(daemon, keys, demo_store):
    with daemon.client(keys["plain"]) as plain, daemon.client(keys["ears"]) as ears:
        listener = ears.listen("overheard", wait=True)
        for events in (heard(plain, name="overheard"), list(listener)):
            verdicts = [event for event in events if event["type"] == "speaker"]
            assert {verdict["speaker"] for verdict in verdicts} == {"Ada", "Ben", None}
            for verdict in verdicts:
                assert verdict["best"] == verdict["speaker"]
                assert set(verdict["scores"]) == {verdict["speaker"]} - {None}
    with daemon.client(keys["clerk"]) as clerk:
        assert heard(clerk) == replayed(demo_store)


def test_a_typo_in_the_list_of_keys_ends_no_client(tmp_path):
    listed, guest = tmp_path / "allowed.toml", KeyPair.generate(daemon=load_key().public)
    guest.save(key := tmp_path / "guest.key")
    allow(listed, "guest", guest.public, [])
    with bare_daemon(tmp_path, "--set", f"clients.allowed={listed}") as daemon, daemon.client(key) as client:
        sender = client.open()
        listed.write_text(listed.read_text() + "[oops")
        assert "keeping the last good list" in daemon.says("not valid TOML")
        daemon.client(key).close()
        sender.end()
        assert list(sender) == [{"type": "end", "time": 0}]


def test_a_key_that_is_struck_off_is_disconnected(daemon, keys):
    with daemon.client(keys["leaver"]) as client:
        sender = client.open()
        listed = allowed_path(None)
        listed.write_text(listed.read_text().partition('["leaver"]')[0])
        assert code_of(list, sender) == "forbidden"


def test_a_bind_beyond_loopback_needs_allowed_keys(talkwire, tmp_path):
    settings = [
        "--set",
        "clients.bind=tcp://0.0.0.0:5710",
        "--set",
        f"clients.allowed={tmp_path / 'none.toml'}",
    ]
    assert "talkwire keygen NAME" in talkwire("check", "server", *settings, status=2).stderr


@pytest.mark.parametrize(
    ("kind", "fields", "code"),
    [
        ("open", {"rate": 16000, "name": "n" * 101}, "name"),
        ("open", {"rate": 16001}, "format"),
        ("open", {"rate": 16000, "start": -1}, "malformed"),
        ("open", {"rate": 16000, "bitrate": 1000}, "malformed"),
        ("open", {"rate": 16000, "colour": "red"}, "malformed"),
        ("open", {"rate": 48000, "encoding": "packets"}, "format"),
        ("open", {"rate": 8000, "encoding": "packets", "coding": {"version": 99}}, "format"),
        ("clip", {"index": 0, "samples": bytes(1 << 20)}, "too_large"),
        ("dance", {}, "malformed"),
    ],
)
def test_a_request_past_a_limit_is_refused_by_name(daemon, kind, fields, code):
    with Peer(daemon.url) as peer:
        assert peer.ask(kind, id=1, **fields)["code"] == code
        assert peer.ask("status", id=2)["type"] == "reply"


@pytest.mark.parametrize("data", [np.float32([0, np.nan]).tobytes(), bytes(3), [b"packet"]])
def test_bad_audio_ends_its_stream_with_the_reason(daemon, data):
    with Peer(daemon.url) as peer:
        peer.ask("open", id=7, rate=16000, encoding="float32")
        refusal = peer.ask("blocks", blocks=[[7, 0, data]])
        assert (refusal["id"], refusal["code"]) == (7, "malformed")
        assert "refused" in peer.updates()[1][-1]["reason"]


def test_the_first_message_must_be_a_hello_of_this_version(daemon):
    with Peer(daemon.url, hello=False) as peer:
        assert peer.ask("status", id=0)["code"] == "no_session"
        assert peer.ask("hello", version=2)["code"] == "version"
    with Peer(daemon.url, hello=False, routing_id=b"short") as peer:
        assert "routing id" in peer.ask("hello", version=1)["message"]


def test_too_large_an_enrolment_is_refused_and_none_of_it_is_enrolled(daemon):
    with Peer(daemon.url) as peer:
        for _ in range(78):
            peer.send("clip", id=3, index=0, samples=bytes(1_000_000))
        assert peer.ask("enroll", id=3, name="Long")["code"] == "too_large"
        assert [entry["name"] for entry in peer.ask("speakers", id=4)["result"]] == ["Ada", "Ben"]


def test_streams_past_the_limit_are_refused_until_one_ends(demo_store):
    with Daemon(demo_store, "--set", "clients.max_streams=2") as daemon, daemon.client() as client:
        first, _ = client.open(), client.open()
        assert code_of(client.open) == "capacity"
        first.close()
        until(lambda: client.status()["streams"] == 1)
        assert heard(client) == replayed(demo_store)


def test_a_key_file_that_others_can_read_is_not_used(daemon, tmp_path):
    KeyPair.generate().save(loose := tmp_path / "loose.key")
    loose.chmod(0o644)
    with pytest.raises(TalkwireError, match="chmod 600"):
        daemon.client(loose)
