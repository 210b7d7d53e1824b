"""Each fault leaves other streams correct, and every sample delivered or reported missing."""

import resource
import shutil
import signal
import socket
import threading
from contextlib import ExitStack

import numpy as np
import pytest
import soundfile

from daemons import (
    Daemon,
    Peer,
    Program,
    bare_daemon,
    covers,
    heard,
    is_gone,
    read_until,
    replayed,
    spans,
    talk,
    until,
)
from talkwire import Block, Refused, TalkwireError
from talkwire.graph.config import find_config
from talkwire_tools import demo_audio

SECOND = 16000


def server_with(folder, more):
    (path := folder / "server.toml").write_text(find_config("server").read_text() + more)
    return path


def test_a_killed_worker_is_restarted_and_its_streams_are_told(tmp_path, demo_store, odd_nodes):
    config = server_with(tmp_path, '\n[nodes.tally]\nfrom = "resample"\nworker = "identify"\n')
    config.write_text(config.read_text().replace('from = ["scorer",', 'from = ["tally", "scorer",'))
    with Daemon(demo_store, config=config) as daemon, daemon.client() as client:
        sender = client.open()
        sender.send(talk()[: 2 * SECOND])
        until(lambda: sender.acknowledged == 2 * SECOND)
        (worker := daemon.worker("identify")).suspend()
        sender.send(talk()[2 * SECOND : 4 * SECOND])
        client.status()  # so the daemon has the audio
        worker.kill()
        daemon.says("starting it again")
        sender.send(talk()[4 * SECOND :])
        sender.end()
        events = list(sender)
        seen, lost = [event["span"] for event in events if event["type"] == "saw"], spans(events, "worker")
        assert lost[0][0] == 2 * SECOND < lost[0][1]
        assert covers([*map(tuple, seen), *lost], 0, len(talk()))
        assert "Ben" in [event.get("speaker") for event in events]
        speech = [event for event in events if event["type"] != "saw"]
        *_, verdict, speech_end = speech[: [event["type"] for event in speech].index("gap")]
        assert (verdict["final"], verdict["end"], speech_end) == (True, 2, {"type": "speech_end", "time": 2})
        assert [event for event in heard(client) if event["type"] != "saw"] == replayed(demo_store)
        assert client.status()["restarts"] == 1


def test_a_killed_client_frees_its_name_and_its_listeners_are_told(daemon, demo_store):
    sending = ["send", demo_audio.CONVERSATION, "--realtime", "--name", "doomed", "--connect", daemon.url]
    with daemon.client() as client, Program(*sending) as sender:
        listener = client.listen("doomed", wait=True, receive="pcm16")
        items = [listener.get() for _ in range(10)]
        sender.process.kill()
        items += listener.items()
        blocks = [item for item in items if isinstance(item, Block)]
        assert items[-1]["reason"] == "its sender has gone"
        assert sum(len(block.data) for block in blocks) == round(items[-1]["time"] * SECOND)
        assert heard(client, name="doomed") == replayed(demo_store)


def test_a_silent_client_expires(daemon):
    with daemon.client() as client, Peer(daemon.url) as silent:
        silent.ask("open", id=0, rate=16000, name="silent")
        assert [event["reason"] for event in client.listen("silent")] == ["its sender has gone"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_clients_carry_on_after_the_daemon_restarts_and_report_the_gap(demo_store, number):
    with Daemon(demo_store) as daemon, daemon.client() as client, daemon.client() as other:
        file, live = client.open("file"), client.open("live", live=True)
        listener = other.listen("file", receive="pcm16")
        for sender in (file, live):
            sender.send(talk()[: 2 * SECOND])
            until(lambda sender=sender: sender.acknowledged == 2 * SECOND)
        workers = daemon.children()
        daemon.process.send_signal(number)
        daemon.finish(0 if number == signal.SIGTERM else -number)
        until(lambda: all(map(is_gone, workers)), "the workers to leave")
        for sender in (file, live):
            sender.send(talk()[2 * SECOND : 5 * SECOND])
        with Daemon(demo_store, bind=daemon.url):
            until(lambda: client.status()["listeners"] == 1 and client.status()["streams"] == 2)
            for sender in (file, live):
                sender.send(talk()[5 * SECOND : 9 * SECOND])
                sender.end()
            of_file, of_live, items = list(file), list(live), list(listener.items())
    assert spans(of_file) == spans(of_file, "reconnect") == [(2 * SECOND, 2 * SECOND)]
    assert spans(of_live, "reconnect")[0][0] == 2 * SECOND
    assert "Ben" in [event.get("speaker") for event in of_file]
    assert of_file[-1] == of_live[-1] == items[-1] == {"type": "end", "time": 9}
    given = [(item.position, item.position + len(item.data)) for item in items if isinstance(item, Block)]
    assert covers(given + spans([item for item in items if isinstance(item, dict)]), 0, 9 * SECOND)
    finals = [event["end"] for event in of_file if event.get("final")]
    assert finals[0] <= 2, "the turn that was cut has its verdict"
    for events in (of_file, of_live, [item for item in items if isinstance(item, dict)]):
        kinds = [event["type"] for event in events]
        assert kinds[kinds.index("gap") - 1] == "speech_end"
        missed_starts = kinds.count("speech_end") - kinds.count("speech_start")
        is_sender = events is of_file or events is of_live
        assert missed_starts in ((0,) if is_sender else (0, 1))  # a listener may come back in mid-utterance


def test_a_client_gives_up_on_a_daemon_that_stays_away(demo_store):
    with Daemon(demo_store) as daemon, daemon.client(reconnect_s=0.3) as client:
        sender = client.open()
        daemon.process.kill()
        with pytest.raises(TalkwireError, match="no daemon answers"):
            list(sender)


def test_a_client_that_floods_and_never_reads_leaves_others_correct(daemon, demo_store):
    stop = threading.Event()

    def flood(peer):
        position = 0
        while not stop.is_set():
            peer.send("blocks", blocks=[[0, position, bytes(500_000)]])
            peer.send("status", id=1)
            position += 250_000

    with daemon.client() as client, Peer(daemon.url, rcvhwm=1, rcvbuf=4096, sndhwm=4) as peer:
        peer.ask("open", id=0, rate=16000, live=True, receive="packets")
        (thread := threading.Thread(target=flood, args=(peer,))).start()
        try:
            sender = client.open(live=True, encoding="float32")
            for start in range(0, len(talk()), 4000):
                sender.send(talk()[start : start + 4000])
                until(lambda start=start: sender.acknowledged > start)
            sender.end()
            assert list(sender)[:-1] == replayed(demo_store)
        finally:
            stop.set()
            thread.join()
        assert client.status()["gaps"]["overload"] > 0


def test_a_port_in_use_is_one_clear_line(daemon, talkwire, demo_store):
    done = talkwire("run", "server", "--bind", daemon.url, status=2)
    assert done.stderr.count("\n") == 1
    assert "in use" in done.stderr
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = f"clients.metrics_port={holder.getsockname()[1]}"
        assert (
            "in use"
            in talkwire("run", "server", "--bind", "tcp://127.0.0.1:*", "--set", taken, status=2).stderr
        )
    with daemon.client() as client:
        assert heard(client) == replayed(demo_store)


def test_a_full_disk_is_reported_to_its_stream_and_identification_goes_on(tmp_path, demo_store):
    config = server_with(
        tmp_path, '\n[nodes.record]\nfrom = "resample"\nworker = "identify"\npath = "{name}.wav"\n'
    )
    with Daemon(demo_store, config=config, cwd=tmp_path) as daemon, daemon.client() as client:
        daemon.worker("identify").rlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        events = heard(client, name="long")
        (error,) = [event for event in events if event["type"] == "error"]
        assert "long.wav" in error["message"]
        assert [event for event in events if event is not error] == replayed(demo_store)
        assert all(event["type"] != "error" for event in heard(client, talk()[:SECOND], name="short"))
    assert np.allclose(soundfile.read(tmp_path / "short.wav")[0], talk()[:SECOND], atol=1e-4)


def test_sigterm_finalises_the_recordings_of_open_streams(tmp_path, demo_store):
    config = server_with(
        tmp_path, '\n[nodes.record]\nfrom = "resample"\nworker = "codec"\npath = "{name}.flac"\n'
    )
    with Daemon(demo_store, config=config, cwd=tmp_path) as daemon, daemon.client() as client:
        client.open("../call").send(talk()[: 3 * SECOND])
        client.status()
        daemon.process.terminate()
        daemon.finish()
    assert soundfile.info(tmp_path / "call.flac").frames == 3 * SECOND


def test_near_capacity_new_streams_are_refused_and_running_ones_go_on(tmp_path, demo_store, odd_nodes):
    slow = '\n[nodes.faulty]\nfrom = "clients.audio"\nworker = "codec"\nfault = "slow"\n'
    with Daemon(demo_store, config=server_with(tmp_path, slow)) as daemon, daemon.client() as client:
        talker, *_ = [client.open(live=True) for _ in range(50)]

        def refusal():
            talker.send(bytes(640), position := talker.acknowledged)
            until(lambda: talker.acknowledged > position)
            try:
                client.open()
            except Refused as error:
                return error

        assert "would make those that are running late" in str(until(refusal))
        talker.end()
        assert not spans(list(talker))


def test_every_client_comes_back_from_each_of_several_restarts(tmp_path):
    with ExitStack() as stack:
        daemon = stack.enter_context(bare_daemon(tmp_path))
        for _ in range(12):
            stack.enter_context(daemon.client()).open()
        for _ in range(4):
            daemon.process.terminate()
            daemon.finish()
            daemon = stack.enter_context(bare_daemon(tmp_path, bind=daemon.url))
            with daemon.client() as watcher:
                until(lambda: watcher.status()["streams"] == 12)


def test_a_hung_worker_shows_in_status_and_is_replaced(demo_store, talkwire):
    with Daemon(demo_store) as daemon, daemon.client() as client:
        sender = client.open()
        sender.send(talk()[: 3 * SECOND])
        provisional = read_until(sender, lambda event: event.get("speaker"))[-1]
        (worker := daemon.worker("identify")).suspend()
        try:
            until(lambda: "identify" in client.status()["stalled_s"])
            assert "Fault: worker identify" in talkwire("status", "--connect", daemon.url).stdout
            assert "silent for 10 s" in daemon.says("starting it again")
            until(lambda: is_gone(worker))
        finally:
            if not is_gone(worker):
                worker.kill()
        *_, verdict, speech_end, _ = read_until(sender, lambda event: event["type"] == "gap")
        assert verdict["final"] and verdict["speaker"] == provisional["speaker"]
        assert speech_end["type"] == "speech_end"
        assert heard(client) == replayed(demo_store)
        assert (client.status()["restarts"], client.status()["stalled_s"]) == (1, {})


def test_a_worker_is_restarted_after_the_temporary_folder_is_cleaned(tmp_path, odd_nodes):
    config = 'workers.far.kind = "process"\n[nodes]\nclients = {}\nreport.from = "tally"\n'
    (tmp_path / "far.toml").write_text(config + 'tally = { from = "clients.audio", worker = "far" }')
    with Daemon(None, config=tmp_path / "far.toml") as daemon, daemon.client() as client:
        shutil.rmtree((worker := daemon.worker("far")).cmdline()[-2])
        worker.kill()
        daemon.says("starting it again")
        until(lambda: "saw" in [event["type"] for event in heard(client, talk()[:SECOND])])
        assert client.status()["restarts"] == 1


def test_a_crowd_that_opens_before_it_speaks_is_thinned_from_the_newest(tmp_path):
    with bare_daemon(tmp_path, top="deadline_ms = 0.001") as daemon, daemon.client() as client:
        crowd, refusals = [client.open(live=True) for _ in range(60)], {}

        def speak():
            for number, sender in enumerate(crowd):
                try:
                    sender.send(bytes(640))
                except Refused as error:
                    refusals[number] = error.code
            return len(refusals) >= 10

        until(speak, patience_s=20)
        assert refusals == dict.fromkeys(range(50, 60), "capacity")
        until(lambda: client.status()["streams"] == 50)
