import asyncio
import shutil
import signal
import urllib.request

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from daemons import Daemon, free_port, heard, replayed, spans, talk, until
from talkwire import AsyncClient, Refused
from talkwire.graph.config import find_config
from talkwire_nodes.audio.files import read_audio
from voices import ENROLMENT, line


def test_sighup_takes_a_good_graph_and_keeps_the_old_over_a_bad_one(tmp_path, demo_store):
    config, good = tmp_path / "server.toml", find_config("server").read_text()
    config.write_text(good)
    with Daemon(demo_store, config=config) as daemon, daemon.client() as client:
        sender = client.open(encoding="float32")
        sender.send(talk()[:32000])
        for bad, cause in [
            ("[nodes", "not valid TOML"),
            (good + '\n[nodes.playback]\ndevice = "no such thing"\nfrom = "resample"', "playback"),
        ]:
            config.write_text(bad)
            daemon.process.send_signal(signal.SIGHUP)
            assert cause in daemon.says("keeping the old graph")
        sender.send(talk()[32000:])
        sender.end()
        assert list(sender)[:-1] == replayed(demo_store)

        sender, old_workers = client.open(), daemon.children()
        sender.send(talk()[:32000])
        until(lambda: sender.acknowledged == 32000)
        config.write_text(
            good.replace("[nodes.scorer]", "[nodes.score]\ntype = 'scorer'").replace('["scorer"', '["score"')
        )
        daemon.process.send_signal(signal.SIGHUP)
        daemon.says("listening on")
        sender.send(talk()[32000:])
        sender.end()
        events = list(sender)
        assert spans(events) == [(32000, 32000)]
        assert "Ben" in [event.get("speaker") for event in events]
        assert "score" in client.status()["nodes"]
        assert client.status()["reloads"] == 1
        until(lambda: not set(old_workers) & set(daemon.children()), "the old workers to leave")


def test_changes_to_the_speakers_reach_a_running_stream(tmp_path, demo_store, talkwire):
    store = shutil.copy(demo_store, tmp_path / "speakers.db")
    with Daemon(store) as daemon, daemon.client() as client:
        sender, events = client.open(), []

        def cleo_is_called():
            sender.send(line("Cleo"))
            sender.send(bytes(32000))
            while not events or not events[-1].get("final"):
                events.append(sender.get())
            return events.pop()["speaker"]

        assert cleo_is_called() is None
        assert client.enroll("Cleo", [read_audio(ENROLMENT["Cleo"], 16000)])["speech_s"] > 10
        until(lambda: cleo_is_called() == "Cleo")
        talkwire("speakers", "rename", "Cleo", "Cléo B", "--speakers", store)
        until(lambda: cleo_is_called() == "Cléo B")
        talkwire("speakers", "remove", "Cléo B", "--connect", daemon.url)
        until(lambda: cleo_is_called() is None)
        assert not spans(events)
        with pytest.raises(Refused, match="nobody called Zed"):
            client.remove("Zed")
        with pytest.raises(Refused, match="silent"):
            client.enroll("Mute", [0 * line("Ada")])
        assert [entry["name"] for entry in client.speakers()] == ["Ada", "Ben"]


def test_both_clients_enrol_from_a_path_or_from_integers_at_another_rate(tmp_path):
    (store := tmp_path / "speakers.db").touch()
    stereo = np.repeat(read_audio(ENROLMENT["Ben"], 48000)[:, None] * 2**14, 2, axis=1).astype(np.int16)

    async def enroll_ben(url):
        async with AsyncClient(url) as client:
            return await client.enroll("Ben", [stereo], rate=48000)

    with Daemon(store) as daemon, daemon.client() as client:
        assert client.enroll("Ada", [ENROLMENT["Ada"]])["speech_s"] > 10
        assert asyncio.run(enroll_ben(daemon.url))["audio_s"] == pytest.approx(len(stereo) / 48000, abs=0.1)
        until(lambda: {"Ada", "Ben"} <= {event.get("speaker") for event in heard(client)})


def test_prometheus_gets_the_figures_and_no_names(demo_store):
    port = free_port()

    def scrape():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
        assert "secret" not in text
        assert "Ada" not in text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return {(sample.name, *sample.labels.values()): sample.value for sample in samples}

    with Daemon(demo_store, "--set", f"clients.metrics_port={port}") as daemon, daemon.client() as client:
        heard(client)
        client.open("secret", live=True).send(talk()[:8000], position=8000)
        until(lambda: (found := scrape()) and found["talkwire_latency_seconds_count",] > 0)
        until(lambda: scrape()["talkwire_node_busy_seconds_total", "vad"] > 0)
        found = scrape()
    assert (found["talkwire_streams",], found["talkwire_streams_opened_total",]) == (1, 2)
    assert found["talkwire_lost_seconds_total", "source"] == 0.5
    assert ("talkwire_missed_deadlines_total",) in found


@pytest.mark.parametrize(
    "command",
    [
        ["run", "server", "--bind", "tcp://127.0.0.1:*"],
        ["check", "server"],
        ["audiosocket", "--bind", "tcp://127.0.0.1:0"],
    ],
    ids=lambda command: command[0],
)
def test_a_mistyped_store_is_refused(talkwire, tmp_path, command):
    done = talkwire(*command, "--speakers", tmp_path / "typo.db", status=2, timeout=40)
    assert f"no speaker store {tmp_path / 'typo.db'}" in done.stderr.splitlines()[-1]
