# ruff: noqa: F811
import io
import json
import socket
import struct
import time
import uuid
from contextlib import ExitStack

import numpy as np
import pytest
import soundfile

from bridging import bridge, until
from daemons import Program, is_gone
from daemons import until as wait_until
from talkwire_nodes.audio.files import read_audio, to_pcm16
from talkwire_tools.bridges.audiosocket import Pace
from talkwire_tools.daemon import local_daemon
from voices import demo_store, line, readers_store  # noqa: F401


@pytest.fixture(scope="module")
def exchange(demo_store):
    with bridge("audiosocket", "--speakers", demo_store) as running:
        yield running


def frame(kind, payload=b""):
    return struct.pack(">BH", kind, len(payload)) + payload


def audio_frames(samples, kind=0x10, size=320):
    pcm = to_pcm16(samples).tobytes()
    return [frame(kind, pcm[at : at + size]) for at in range(0, len(pcm), size)]


def dial(exchange, call_id=None):
    call_id, connection = call_id or uuid.uuid4(), socket.create_connection(exchange.address, 30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(frame(0x01, call_id.bytes))
    return str(call_id), connection


def talk(*calls):
    """Each connection's 20 ms frames at the pace of speech, cut so that every header is split."""
    wires, began = (
        [(connection, b"".join(frames), len(frames[0])) for connection, frames in calls],
        time.time(),
    )
    for step in range(max(len(frames) for _, frames in calls) + 1):
        for connection, wire, size in wires:
            connection.sendall(wire[max(0, (step - 1) * size + 2) if step else 0 : step * size + 2])
        time.sleep(max(0, began + 0.02 * step - time.time()))


def events(exchange, calls=1):
    return [json.loads(text) for _ in range(calls) for text in until(exchange.out, '"type": "end"')]


def named(heard, call_id):
    return {event["speaker"] for event in heard if event.get("final") and event["call"] == call_id}


def test_calls_at_once_are_named_under_their_own_ids(exchange):
    (ada, first), (ben, second), (cleo, third) = (dial(exchange) for _ in range(3))
    talk(
        (first, audio_frames(line("Ada", 8000))),
        (second, audio_frames(line("Ben"), 0x12, 640)),
        (third, audio_frames(line("Cleo", 8000))),
    )
    first.sendall(frame(0x00))
    second.close()
    third.sendall(frame(0x10, bytes(320))[:100])
    third.close()
    heard = events(exchange, 3)
    first.close()
    assert [named(heard, call) for call in (ada, ben, cleo)] == [{"Ada"}, {"Ben"}, {None}]
    adas = [event for event in heard if event["call"] == ada]
    assert adas[0]["type"] == "start" and adas[-1]["time"] == pytest.approx(
        len(line("Ada")) / 16000, abs=1e-3
    )


def test_an_8_khz_call_names_a_reader_enrolled_at_16_khz(corpus, readers_store):
    speech = read_audio(corpus / "formats" / "speech" / "sox-8k-alaw.wav", 8000)
    with bridge("audiosocket", "--speakers", readers_store) as exchange:
        call, connection = dial(exchange)
        with connection:
            talk((connection, audio_frames(speech)))
        assert named(events(exchange), call) == {"19"}


def test_keys_errors_and_odd_frames_do_not_end_a_call(exchange):
    call, connection = dial(exchange)
    odd = [frame(0x42, b"new"), frame(0x03), frame(0x10), frame(0x10, b"\0"), frame(0x01, bytes(16))]
    frames = [frame(0x10, bytes(8000)), frame(0x03, b"#"), *odd, frame(0xFF, b"\x02"), frame(0xFF)]
    with connection:
        for byte in b"".join([*frames, frame(0x12, bytes(640)), frame(0x03, b"5"), frame(0x00)]):
            connection.send(bytes([byte]))
        heard = events(exchange)
    assert [event["type"] for event in heard] == ["start", "dtmf", "error", "error", "error", "dtmf", "end"]
    assert heard[1] == {"call": call, "type": "dtmf", "time": 0.5, "digit": "#"}
    assert heard[2]["code"] == 2 and "forward" in heard[2]["message"]
    assert "rate changed" in heard[4]["message"]


def test_a_quiet_call_gets_silence_so_that_asterisk_keeps_it(exchange):
    _, connection = dial(exchange)
    with connection, connection.makefile("rb") as replies:
        assert replies.read(2 * 323) == 2 * frame(0x10, bytes(320))
    assert [event["type"] for event in events(exchange)] == ["start", "end"]


def test_audio_that_is_not_what_its_label_says_is_reported_with_the_mend(exchange):
    soundfile.write(coded := io.BytesIO(), line("Ada", 8000), 8000, "ULAW", format="RAW")
    mu_law = [frame(0x10, coded.getvalue()[at : at + 160]) for at in range(0, coded.tell(), 160)]
    (narrow, first), (wide, second) = dial(exchange), dial(exchange)
    with first, second:
        talk((first, mu_law), (second, audio_frames(line("Ada"), 0x10, 640)))
    heard = events(exchange, 2)
    for call, cause in ((narrow, "G.711"), (wide, "16000 Hz")):
        (error,) = [event for event in heard if event["call"] == call and event["type"] == "error"]
        assert cause in error["message"] and "/c(slin)" in error["message"]
        assert named(heard, call) <= {None}
    for event in heard:
        assert event["type"] != "end" or event["time"] == pytest.approx(len(line("Ada")) / 16000, rel=0.1)


@pytest.mark.parametrize(
    ("size", "every_s", "expected"),
    [(320, 0.02, 0), (160, 0.01, 0), (640, 0.04, 0), (320, 0, 0), (320, 0.01, 0),
     (160, 0.02, 8000), (20, 0.02, 1000), (480, 0.02, 24_000), (1920, 0.02, 96_000)],
)  # fmt: skip
def test_only_a_steady_wrong_pace_counts_whatever_the_network_does(size, every_s, expected):
    rng = np.random.default_rng(0)
    sent_s = np.cumsum(every_s + (rng.random(5000) < 0.01) * rng.uniform(0.1, 3, 5000))  # suppressed silence
    delays_s = rng.exponential(0.005, 5000) + (rng.random(5000) < 0.002) * rng.uniform(0.1, 3, 5000)
    pace = Pace()
    found = [pace.wrong_bytes_per_s(size, at_s) for at_s in np.maximum.accumulate(sent_s + delays_s)]
    assert next(filter(None, found), 0) == pytest.approx(expected, rel=0.05)


def test_the_last_verdict_comes_though_the_phone_suppresses_silence(exchange):
    call, connection = dial(exchange)
    speech = line("Ben", 8000)[: 2 * 8000]
    with connection:
        talk((connection, audio_frames(speech)))
        heard = [json.loads(text) for text in until(exchange.out, "speech_end")]
    assert named(heard, call) == {"Ben"}
    assert events(exchange)[-1]["time"] > heard[-1]["time"] > 1.9


def test_what_is_not_a_call_is_dropped(exchange):
    with socket.create_connection(exchange.address, 30) as connection:
        connection.sendall(frame(0x10, bytes(320)))
        assert connection.recv(1) == b""
    assert "Traceback" not in "".join(until(exchange.err, "begins with its UUID"))


def test_only_listed_peers_get_in_and_a_lost_daemon_ends_no_call(demo_store):
    with ExitStack() as daemon:
        url = daemon.enter_context(local_daemon(demo_store))
        with bridge("audiosocket", "--connect", url, "--allow", "127.0.0.2/31") as exchange:
            with socket.create_connection(exchange.address, 30) as unlisted:
                assert unlisted.recv(1) == b""
            until(exchange.err, "refused 127.0.0.1")
            with socket.create_connection(exchange.address, 30, ("127.0.0.3", 0)) as connection:
                daemon.close()
                connection.sendall(frame(0x01, bytes(16)) + frame(0x10, bytes(320)) + frame(0x03, b"1"))
                until(exchange.out, "dtmf")
            heard = events(exchange)
    assert [event["type"] for event in heard] == ["error", "end"] and "daemon" in heard[0]["message"]


def test_a_port_that_is_open_to_all_or_taken_is_refused(talkwire, exchange):
    assert "--allow" in talkwire("audiosocket", "--bind", "tcp://0.0.0.0:0", status=2, timeout=60).stderr
    assert "in use" in talkwire("audiosocket", "--bind", exchange.url, status=2, timeout=60).stderr


def test_calls_go_on_while_nobody_reads_the_results_and_none_is_lost(daemon):
    with Program("audiosocket", "--bind", "tcp://127.0.0.1:0", "--connect", daemon.url) as program:
        port = int(program.says("ready at").rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), 20) as call, call.makefile("rb") as replies:
            call.sendall(frame(0x01, bytes(16)) + 3000 * frame(0x03, b"1"))
            assert replies.read(2 * 323) == 2 * frame(0x10, bytes(320))
        program.process.terminate()
        kinds = [json.loads(text)["type"] for text in program.finish().splitlines()]
    assert kinds == ["start", *3000 * ["dtmf"], "end"]


def test_a_bridge_ends_with_its_private_daemon(demo_store):
    with Program("audiosocket", "--bind", "tcp://127.0.0.1:0", "--speakers", demo_store) as program:
        program.says("ready at")
        for _ in range(6):
            worker = wait_until(lambda: program.workers("codec"))[0]
            worker.kill()
            wait_until(lambda worker=worker: is_gone(worker))
        program.process.wait(30)
        program.finish(2)
    assert "the private daemon has failed" in program.log[-1] and "giving up" in program.log[-1]
