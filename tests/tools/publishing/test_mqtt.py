"""With Debian's mosquitto. tests/integration has the entities in Home Assistant itself."""

import json
import signal
import subprocess

import pytest

pytest.importorskip("paho")
from bench.bridges.receivers import MOSQUITTO, Mosquitto
from daemons import Daemon, Program, heard, until
from talkwire.frames import EVENTS, Batch, Stream
from talkwire.graph.config import find_config
from talkwire_tools.publishing import outbox
from talkwire_tools.publishing.mqtt import MqttNode
from voices import line

pytestmark = pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto")


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


def say(node, name, stream="hall"):
    verdict = {"type": "speaker", "final": True, "speaker": name, "confidence": 0.9}
    node.start(Stream(0, stream, EVENTS))
    node.process("events", Batch.one(0, 0, [{"type": "speech_start"}, verdict, {"type": "speech_end"}]))


def sensors(messages):
    """What a reader of the discovery message finds: each sensor's speaker, or that it is unavailable."""
    latest, found = dict(messages), {}
    for topic in [topic for topic in latest if topic.startswith("homeassistant/device/")]:
        device = json.loads(latest[topic])
        online = latest.get(device["availability_topic"]) == "online"
        for entity in device["components"].values():
            if entity["platform"] == "sensor" and (state := latest.get(entity["state_topic"])):
                found[entity["name"]] = json.loads(state)["speaker"] if online else "unavailable"
    return found


def test_a_voice_in_a_microphone_changes_the_entity_before_and_after_the_broker_restarts(
    broker, pulse, demo_store
):
    with Program("run", "mqtt", "--speakers", demo_store, "--set", f"mqtt.url={broker.url}") as graph:
        until(lambda: pulse.users("input"))
        with broker.subscriber() as messages:
            pulse.play("mouth", line("Ada"), 16000).wait()
            until(lambda: any(topic.endswith("/events/source/speaker") for topic, _ in messages))
            assert sensors(messages) == {"Speaker": "Ada"}
        broker.kill()
        graph.says("trying again")
        broker.start()
        with broker.subscriber() as messages:
            until(lambda: sensors(messages) == {"Speaker": "Ada"})
            pulse.play("mouth", line("Ben"), 16000).wait()
            until(lambda: sensors(messages) == {"Speaker": "Ben"})
            graph.process.kill()
            until(lambda: sensors(messages) == {"Speaker": "unavailable"})


def test_a_daemon_s_listed_streams_each_have_an_entity_which_outlasts_a_reload(broker, demo_store, tmp_path):
    table = f'[nodes.mqtt]\nfrom = "scorer"\nurl = "{broker.url}"\nstreams = ["hall", "kitchen"]\n'
    (config := tmp_path / "hub.toml").write_text(find_config("server").read_text() + table)
    with broker.subscriber() as messages, Daemon(demo_store, config=config) as daemon:
        with daemon.client() as client:
            for name, stream in (("Ada", "hall"), ("Ada", "attic"), ("Ben", "kitchen")):
                heard(client, line(name), stream)
        until(lambda: sensors(messages) == {"hall speaker": "Ada", "kitchen speaker": "Ben"})
        assert "attic" not in str(messages)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.says("listening on")
        with daemon.client() as client:
            heard(client, line("Ben"), "hall")
        until(lambda: sensors(messages) == {"hall speaker": "Ben", "kitchen speaker": None})


def test_names_stay_data_and_none_is_left_on_the_broker(broker):
    name, stream = '{{ 1 }} "Zoë"/#', "a/+/#\0"
    with broker.subscriber() as messages:
        node = MqttNode(MqttNode.Settings(url=broker.url, name="up/#"), None)
        say(node, name, stream)
        until(lambda: sensors(messages) == {"Speaker": name})
        node.close()
        until(lambda: sensors(messages) == {"Speaker": "unavailable"})
    event = json.loads(dict(messages)["talkwire/up%2F%23/events/a%2F%2B%2F%23%00/speaker"])
    assert (event["speaker"], event["stream"]) == (name, stream)
    with broker.subscriber() as retained:
        until(lambda: len(retained) == 3)
    assert "Zo" not in str(retained)


def test_without_discovery_only_events_and_the_status_go_out(broker):
    with broker.subscriber() as messages:
        say(node := MqttNode(MqttNode.Settings(url=broker.url, name="pi", discovery=""), None), "Ada")
        node.close()
        until(lambda: ("talkwire/pi/status", "offline") in messages)
    assert set(dict(messages)) == {"talkwire/pi/status", "talkwire/pi/events/hall/speaker"}


def test_a_broker_that_starts_late_gets_the_state_but_no_old_event(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_AGE_S", 0.1)
    late = Mosquitto(tmp_path)
    say(node := MqttNode(MqttNode.Settings(url=late.url, name="pi"), None), "Ada")
    until(lambda: node.outbox.undelivered == 1)
    monkeypatch.undo()
    with late, late.subscriber() as messages:
        until(lambda: sensors(messages) == {"Speaker": "Ada"})
        say(node, "Ben")
        node.close()
        events = until(lambda: [json.loads(body) for topic, body in messages if "/events/" in topic])
    assert [(event["speaker"], event["undelivered"]) for event in events] == [("Ben", 1)]


def test_a_broker_that_has_frozen_holds_nothing_up(broker, caplog, monkeypatch):
    monkeypatch.setattr(outbox, "DRAIN_S", 0.1)
    node = MqttNode(MqttNode.Settings(url=broker.url), None)
    with broker.subscriber() as messages:
        until(lambda: sensors(messages) == {"Speaker": None})
    broker.process.send_signal(signal.SIGSTOP)
    for _ in range(2000):
        say(node, "Ada")
    node.close()
    assert "2000 in all" in caplog.text


def test_tls_and_a_password_work_and_a_wrong_one_or_an_unknown_certificate_is_named(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(outbox, "DRAIN_S", 30)
    certificate = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    settings = "certfile cert.pem\nkeyfile key.pem\npassword_file users"
    broker = Mosquitto(tmp_path, settings)
    for command in (
        f"openssl req -x509 -newkey ed25519 -nodes {certificate}",
        "mosquitto_passwd -b -c users ada s3cret",
    ):
        subprocess.run(command.split(), check=True, capture_output=True)
    (tmp_path / "password").write_text("s3cret\n")
    login = {"url": broker.url.replace("mqtt", "mqtts"), "username": "ada"}
    monkeypatch.setenv("TALKWIRE_MQTT_PASSWORD", "wr0ng")
    with broker:
        for cause in ("certificate verify failed", "Not authorized"):
            node = MqttNode(MqttNode.Settings(**login), None)
            until(lambda cause=cause: cause in caplog.text, cause)
            node.close()
            monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        say(node := MqttNode(MqttNode.Settings(**login, password_file="password"), None), "Ada")
        node.close()
    assert node.outbox.undelivered == 0 and "wr0ng" not in caplog.text and "s3cret" not in caplog.text
