"""Capture and playback through PortAudio, on virtual devices."""

import json
import logging
import os
import threading
import time
from contextlib import closing
from itertools import islice, pairwise

import numpy as np
import pytest

from daemons import until
from pulse import RATE
from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, Block, Stream
from talkwire_nodes.audio import devices
from talkwire_nodes.audio.capture import CaptureNode
from talkwire_nodes.audio.playback import PlaybackNode

pytest_plugins = ["pulse"]


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(devices, "RETRY_S", 0.05)


def tone(hz, seconds, rate=RATE):
    return (0.3 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def microphone(**settings):
    return closing(CaptureNode(CaptureNode.Settings(**settings)).read())


def sound(blocks, count=30):
    """The next blocks that are not silent, joined."""
    return np.concatenate(list(islice((block.data for block in blocks if block.data.any()), count)))


def jumps(blocks):
    steps = (after.position - before.position - len(before.data) for before, after in pairwise(blocks))
    return [step for step in steps if step]


def loudspeaker(live, **settings):
    settings = PlaybackNode.Settings(**settings)
    PlaybackNode.prepare(settings)
    return PlaybackNode(settings, Stream(0, "test", AUDIO.at(8000), live=live), None)


def wrap_input(monkeypatch, change):
    """Let `change` edit the arguments with which PortAudio's input is opened, or refuse them."""
    import sounddevice

    real = sounddevice.InputStream
    monkeypatch.setattr(sounddevice, "InputStream", lambda **options: real(**change(options)))
    return sounddevice


def test_devices_are_listed(pulse, talkwire):
    listed = {
        entry["name"]: entry for entry in map(json.loads, talkwire("devices", "--json").stdout.splitlines())
    }
    assert listed["mouth"]["inputs"] and listed["default"]["default_output"]
    assert "(default input and output)" in talkwire("devices").stdout


def test_without_portaudio_there_is_one_line(talkwire, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    done = talkwire("devices", status=2, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.stderr.count("\n") == 1 and "libportaudio2" in done.stderr


def test_a_device_is_chosen_by_number_name_or_part(pulse):
    ear = devices.find_device("EAR", "output")
    assert ear.name == "ear"
    assert devices.find_device(ear.number, "output") == devices.find_device(str(ear.number), "output") == ear
    assert devices.find_device("far_m", "input").name == "far_mouth"
    with pytest.raises(TalkwireError, match=r"more than one audio input matches 'far'.*far_mouth"):
        devices.find_device("far", "input")
    with pytest.raises(TalkwireError, match="no audio output matches '99'"):
        loudspeaker(True, device=99)
    with pytest.raises(TalkwireError, match="no channel 99"), microphone(channel=99) as items:
        next(items)


def test_a_device_that_will_not_open_gets_one_line(pulse, capfd):
    devices.list_devices()
    pulse.unplug()
    with pytest.raises(TalkwireError, match="'mouth' cannot be opened"), microphone(device="mouth") as items:
        next(items)
    assert not capfd.readouterr().err


def test_a_microphone_whose_channels_are_in_opposite_phase_is_heard(pulse):
    with microphone(device="far_mouth") as items:
        rate, _ = next(items).rate, next(items)
        pulse.play("far_mouth", tone(500, 3)[:, None] * (1, -1), RATE)
        heard = sound(islice(items, 1000))
    assert pitch(heard, rate) == pytest.approx(500, abs=10) and heard.max() > 0.25


@pytest.mark.parametrize(("channel", "hz"), [(1, 500), (2, 1200)])
def test_a_channel_is_captured_in_10_ms_blocks_and_the_device_released(pulse, channel, hz):
    with microphone(device="far_mouth", channel=channel) as items:
        rate, first = next(items).rate, next(items)
        assert (first.position, len(first.data), first.data.dtype) == (0, rate // 100, np.float32)
        pulse.play("far_mouth", np.stack([tone(500, 3), tone(1200, 3)], axis=1), RATE)
        assert pitch(sound(items), rate) == pytest.approx(hz, abs=10)
        assert pulse.users("input") == 1
    until(lambda: pulse.users("input") == 0)


def test_a_microphone_that_refuses_our_rate_is_resampled(pulse, monkeypatch):
    def only_48k(options):
        if options["samplerate"] != 48_000:
            raise sounddevice.PortAudioError("Invalid sample rate", -9997)
        return options

    sounddevice = wrap_input(monkeypatch, only_48k)
    with microphone(rate=16_000) as items:
        assert next(items).rate == 16_000
        pulse.play("mouth", tone(700, 5), RATE)
        assert pitch(sound(items), 16_000) == pytest.approx(700, abs=10)
        assert not jumps(islice(items, 10))


def test_an_overflow_is_a_jump_of_about_what_was_lost(pulse, monkeypatch):
    def overflowing(options):
        calls = iter(range(10**9))

        def callback(frames, count, times, status):
            call = next(calls)
            status.input_overflow = call == 80
            if not 30 <= call < 80:
                options["callback"](frames, count, times, status)

        return options | {"callback": callback}

    wrap_input(monkeypatch, overflowing)
    with microphone() as items:
        rate = next(items).rate
        (lost,) = jumps(islice(items, 50))
    assert 0.4 < lost / rate < 1.5


def test_a_reader_that_falls_behind_gets_a_jump(pulse):
    with microphone(max_delay_s=0.1) as items:
        rate, first = next(items).rate, next(items)
        time.sleep(0.8)
        assert sum(jumps([first, *islice(items, 40)])) / rate > 0.3


@pytest.mark.parametrize("fault", ["unplugged", "quiet"])
def test_a_lost_microphone_is_reopened_after_a_jump(pulse, caplog, fault):
    def mend():
        until(lambda: "has stopped" in caplog.text)
        time.sleep(0.3)
        pulse.start() if fault == "unplugged" else pulse.suspend("mouth", False)
        pulse.play("mouth", tone(900, 20), RATE)

    with microphone(device="mouth") as items:
        rate, blocks = next(items).rate, [next(items)]
        pulse.unplug() if fault == "unplugged" else pulse.suspend("mouth")
        mender = threading.Thread(target=mend)
        mender.start()
        while not blocks[-1].data.any():
            blocks.append(next(items))
        mender.join()
        assert max(jumps(blocks)) / rate > devices.STALL_S
        assert pitch(sound(items), rate) == pytest.approx(900, abs=10)


def test_a_lost_loopback_is_reopened_after_a_jump_and_both_devices_are_released(pulse, caplog):
    def mend():
        until(lambda: "'ear' has stopped" in caplog.text)
        pulse.suspend("ear", False)

    with microphone(device="mouth", loopback="ear") as items:
        rate, blocks = next(items).rate, [next(items)]
        pulse.suspend("ear")
        threading.Thread(target=mend).start()
        while "has stopped" not in caplog.text:
            blocks.append(next(items))
        assert max(jumps([*blocks, *islice(items, 2)])) > rate * devices.RETRY_S
        assert pulse.users("input") == 2
    until(lambda: pulse.users("input") == 0)


def test_a_loopback_that_cannot_work_is_refused(pulse):
    with (
        pytest.raises(TalkwireError, match="cannot also be"),
        microphone(device="ear", loopback="ear") as items,
    ):
        next(items)
    with pytest.raises(ValueError, match="cancel_echo is false"):
        CaptureNode.Settings(loopback="ear", cancel_echo=False)


def test_stopping_ends_the_wait_for_a_lost_microphone(pulse, caplog):
    capture = CaptureNode(CaptureNode.Settings())
    items = capture.read()
    list(islice(items, 2))
    pulse.unplug()
    threading.Thread(target=lambda: until(lambda: caplog.text) and capture.stopping.set()).start()
    assert not jumps(list(items)) and "has stopped" in caplog.text


def test_a_muted_microphone_is_pointed_out_once(pulse, caplog, monkeypatch):
    monkeypatch.setattr("talkwire_nodes.audio.capture._MUTED_S", 0.1)
    with microphone() as items:
        list(islice(items, 40))
    assert caplog.text.count("is it muted") == 1


def test_a_file_is_made_to_wait_and_played_to_its_end(pulse):
    signal = np.concatenate([tone(400, 1.4, 8000), tone(1500, 0.1, 8000)])
    with pulse.record("far_ear") as heard:
        node = loudspeaker(False, device="far_ear", buffer_ms=200)
        node.process("audio", Block(0, signal))
        assert node._buffer.held_s < 0.61
        node.flush()
        until(lambda: pulse.users("output") == 0 and not heard()[-RATE // 10 :].any())
    loud = heard()[np.abs(heard()) > 0.15]  # two thirds of a sine's samples
    assert len(loud) / RATE == pytest.approx(1.5 * 2 / 3, rel=0.03)
    end = np.flatnonzero(np.abs(heard()) > 0.15)[-1]
    assert pitch(heard()[end - RATE // 12 : end], RATE) == pytest.approx(1500, abs=20)


def test_a_file_stops_with_an_error_when_the_loudspeaker_goes(pulse):
    node = loudspeaker(False)
    pulse.unplug()
    with pytest.raises(TalkwireError, match="has stopped playing"):
        node.process("audio", Block(0, tone(400, 5, 8000)))
    node.flush()


def test_live_audio_goes_on_after_a_gap_and_a_lost_loudspeaker(pulse, caplog):
    caplog.set_level(logging.INFO)
    node, positions = loudspeaker(True), iter(range(0, 10**9, 400))

    def talk_until(condition):
        until(lambda: node.process("audio", Block(next(positions), tone(600, 0.02, 8000))) or condition())

    pulse.unplug()
    talk_until(lambda: "has stopped" in caplog.text)
    pulse.start()
    with pulse.record("ear") as heard:
        node.gap(node.stream)
        talk_until(lambda: np.count_nonzero(heard()) > RATE // 4)
    node.flush()
    assert pitch(heard(), RATE) == pytest.approx(600, abs=50) and "open again" in caplog.text
