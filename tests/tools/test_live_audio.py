"""From a virtual microphone to names, and through a daemon to a virtual loudspeaker."""

import json
import signal
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import scipy.signal
import soundfile

from daemons import Program, daemon, until  # noqa: F401
from pulse import RATE
from talkwire_nodes.audio.jitter import JitterBuffer
from talkwire_nodes.codec import Decoder, Encoder
from talkwire_nodes.dsp.resample import Resampler
from train.augment import room_response
from voices import demo_store, json_lines, line  # noqa: F401

# ruff: noqa: F811
pytest_plugins = ["pulse"]


def loud_s(samples):
    """How much of a recording at RATE is speech."""
    frames = samples[: len(samples) // 480 * 480].reshape(-1, 480)
    return np.count_nonzero(frames.std(axis=1) > 0.01) / 100


@pytest.fixture
def who_came_through(talkwire, demo_store, tmp_path):
    def identify(heard, spoken):
        until(lambda: loud_s(heard()) > 0.75 * loud_s(spoken) and not loud_s(heard()[-RATE // 2 :]))
        assert loud_s(heard()) < 1.2 * loud_s(spoken)
        soundfile.write(tmp_path / "heard.wav", heard(), RATE)
        return json_lines(talkwire("identify", tmp_path / "heard.wav", "--speakers", demo_store, "--json"))[
            0
        ]["best"]

    return identify


def test_run_identify_names_those_who_talk_into_the_microphone(pulse, demo_store):
    with Program("run", "identify", "--speakers", demo_store, "--json") as program:
        until(lambda: pulse.users("input"))
        turns = [np.pad(line(name), (0, 8000)) for name in ("Ada", "Ben", "Ada")]
        pulse.play("mouth", np.concatenate(turns), 16_000).wait()
        program.process.send_signal(signal.SIGINT)
        events = [json.loads(text) for text in program.finish().splitlines()]
    finals = [event["speaker"] for event in events if event["type"] == "speaker" and event["final"]]
    names = [name for name in finals if name]
    assert [name for name, before in zip(names, [None, *names], strict=False) if name != before] == [
        "Ada",
        "Ben",
        "Ada",
    ]
    assert events[-1]["type"] == "end" and not pulse.users("input")


def test_a_microphone_that_is_not_there_gets_one_line(pulse, talkwire, demo_store):
    done = talkwire("run", "identify", "--speakers", demo_store, "--device", "attic", status=2)
    assert "no audio input matches 'attic'" in done.stderr.splitlines()[-1] and not done.stdout


def test_a_microphone_is_heard_through_the_codec_and_a_daemon(pulse, daemon, who_came_through):
    remote, spoken = ("--connect", daemon.url, "--json"), line("Ben", RATE)
    with (
        pulse.record("far_ear") as heard,
        Program("listen", "hall", *remote, "--wait", "--play", "--device", "far_ear") as listener,
    ):
        listener.says("waiting for")
        with Program("send", "--mic", "--bitrate", 16, "--name", "hall", *remote) as sender:
            until(lambda: pulse.users("output"))
            pulse.play("mouth", spoken, RATE).wait()
            assert who_came_through(heard, spoken) == "Ben"
            sender.process.send_signal(signal.SIGINT)
            assert '"best": "Ben"' in sender.finish()
        assert '"best": "Ben"' in listener.finish()


@contextmanager
def intercom(pulse, daemon, *settings):
    """Yields the recorders of both loudspeakers."""
    before = pulse.users("output")
    ends = {"door": ("mouth", "ear", "desk"), "desk": ("far_mouth", "far_ear", "door")}
    with ExitStack() as stack:
        for name, (mouth, ear, other) in ends.items():
            keys = f"send.name={name} listen.name={other} source.device={mouth} playback.device={ear}"
            options = [part for key in (*keys.split(), *settings) for part in ("--set", key)]
            stack.enter_context(Program("run", "intercom", "--connect", daemon.url, *options))
        until(lambda: pulse.users("output") == before + 2)
        yield [stack.enter_context(pulse.record(ear)) for ear in ("ear", "far_ear")]


def add_loudspeaker(pulse, loudspeaker, room):
    """Its echo is as loud as its signal."""
    response = room_response(np.random.default_rng(0), 0.3, 5)
    pulse.connect(loudspeaker, room, Resampler(16_000, RATE)(np.pad(response, (48, 0))) * 16_000 / RATE)


def test_the_intercom_carries_both_ways_at_once_with_headphones(pulse, daemon, who_came_through):
    with intercom(pulse, daemon, "source.cancel_echo=false") as (at_door, at_desk):
        ada, ben = line("Ada", RATE), line("Ben", RATE)
        for player in [pulse.play("mouth", ada, RATE), pulse.play("far_mouth", ben, RATE)]:
            player.wait()
        assert (who_came_through(at_desk, ada), who_came_through(at_door, ben)) == ("Ada", "Ben")


def test_the_intercom_is_safe_on_loudspeakers(pulse, daemon, who_came_through):
    add_loudspeaker(pulse, "ear", "mouth")
    add_loudspeaker(pulse, "far_ear", "far_mouth")
    with intercom(pulse, daemon) as (at_door, at_desk):
        ada = line("Ada", RATE)
        pulse.play("mouth", ada, RATE).wait()
        assert who_came_through(at_desk, ada) == "Ada"
        assert at_door().std() < 0.2 * at_desk().std()


def test_an_assistant_hears_its_user_and_not_the_replies_of_another_program(pulse, demo_store):
    add_loudspeaker(pulse, "ear", "mouth")
    with Program(
        "run", "identify", "--speakers", demo_store, "--json", "--set", "source.loopback=ear"
    ) as run:
        until(lambda: pulse.users("input") == 2)
        pulse.play("ear", np.tile(line("Ben", RATE), 2), RATE).wait()
        pulse.play("mouth", np.pad(line("Ada", RATE), RATE // 2), RATE).wait()
        run.process.send_signal(signal.SIGINT)
        events = [json.loads(text) for text in run.finish().splitlines()]
    assert {event.get("speaker") for event in events} == {None, "Ada"}


@pytest.mark.parametrize(("device_rate", "coded_rate"), [(48_000, 8000), (44_100, 8000), (48_000, 16_000)])
def test_we_add_less_than_60_ms_between_the_devices(device_rate, coded_rate):
    """On the devices' clock. Each block just misses the loudspeaker's call, which is the worst case."""
    block, spoken = device_rate // 100, line("Ada", device_rate)
    resampler, encoder = Resampler(device_rate, coded_rate), Encoder(coded_rate, 16)
    decoder, buffer = Decoder(encoder.coding), JitterBuffer(coded_rate, device_rate)
    played, position = [np.zeros(block)], 0  # while the first block is being recorded
    for start in range(0, len(spoken) - block, block):
        played.append(buffer.pull(block))
        decoded = decoder.process(encoder.process(resampler.process(spoken[start : start + block])))
        buffer.push(position, decoded)
        position += len(decoded)
    piece = slice(2 * device_rate, round(2.5 * device_rate))
    match = scipy.signal.correlate(np.concatenate(played)[piece.start :], spoken[piece], "valid")
    assert match.max() > 0.5 * np.square(spoken[piece]).sum()
    assert 0.02 * device_rate < match.argmax() < 0.06 * device_rate and not buffer.underruns
