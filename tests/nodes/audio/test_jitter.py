"""The jitter buffer on a simulated clock: a sender, a network and a device that pulls every 10 ms."""

import numpy as np
import pytest

from talkwire_nodes.audio.jitter import JitterBuffer

RATE, DEVICE_RATE, PULL = 8000, 16_000, 160


def ramp(seconds):
    """Each sample's value is one more than its time, so that the output tells its own delay."""
    return (1 + np.arange(round(seconds * RATE)) / RATE).astype(np.float32)


def tone(seconds, hz=440):
    return (0.5 * np.sin(2 * np.pi * hz * np.arange(round(seconds * RATE)) / RATE)).astype(np.float32)


class Call:
    """A message is sent when its last sample has been spoken, and takes `transit(time)`: None loses it."""

    def __init__(self, signal, message_s=0.01, ppm=0, transit=lambda time: 0.003):
        self.buffer, self.speed = JitterBuffer(RATE, DEVICE_RATE), 1 + ppm * 1e-6
        size, played, self.underruns_at = round(message_s * RATE), [], []
        for position in range(0, len(signal), size):
            sent = (position + size) / RATE / self.speed
            if (taken := transit(sent)) is None:
                continue
            while len(played) * PULL / DEVICE_RATE < sent + taken:
                played.append(self.buffer.pull(PULL))
                if self.buffer.underruns > len(self.underruns_at):
                    self.underruns_at.append(len(played) * PULL / DEVICE_RATE)
            self.buffer.push(position, signal[position : position + size])
        self.played = np.concatenate(played)

    def delay_ms(self, start_s, end_s):
        """From mouth to device, for a ramp."""
        at = np.arange(round(start_s * DEVICE_RATE), round(end_s * DEVICE_RATE))
        return 1000 * (at / DEVICE_RATE - (self.played[at] - 1) / self.speed)


@pytest.mark.parametrize(("ppm", "most_ms"), [(-200, 43), (0, 43), (200, 43), (1000, 51)])
def test_drift_neither_starves_the_device_nor_adds_delay(ppm, most_ms):
    call = Call(ramp(200), ppm=ppm)
    delay = call.delay_ms(2, 199)
    assert not call.underruns_at and not call.buffer.skipped_s
    assert delay.min() > 20 and delay.max() < most_ms  # with the 10 ms block and the 3 ms of transit


@pytest.mark.soak
@pytest.mark.parametrize("ppm", [-200, 200])
def test_an_hour_of_drift(ppm):
    call = Call(ramp(3600), ppm=ppm)
    assert not call.underruns_at and call.delay_ms(3500, 3599).max() < 43


@pytest.mark.parametrize("device_rate", [8000, 44_100, 48_000])
def test_a_tone_stays_clean_while_the_speed_is_steered(device_rate):
    buffer, signal, played = JitterBuffer(RATE, device_rate), tone(3, 1000), []
    for position in range(0, len(signal), 80):
        buffer.push(position, signal[position : position + 80])
        played.append(buffer.pull(device_rate // 100))
    second = np.concatenate(played)[-device_rate:]
    power = np.abs(np.fft.rfft(second * np.blackman(device_rate))) ** 2
    assert power[980:1021].sum() > 1e5 * (power[:980].sum() + power[1021:].sum())


def test_long_messages_with_jitter_play_without_a_break_once_the_jitter_is_known():
    random = np.random.default_rng(1)
    call = Call(ramp(120), 0.1, 200, lambda time: 0.05 + random.uniform(0, 0.04))
    assert all(time < 3 for time in call.underruns_at)
    assert call.delay_ms(5, 119).max() < 100 + 90 + 30


def test_delay_comes_down_when_the_jitter_ends():
    random = np.random.default_rng(2)
    call = Call(ramp(40), transit=lambda time: random.uniform(0, 0.08) if time < 10 else 0.003)
    assert call.delay_ms(8, 10).min() > 80
    assert call.delay_ms(35, 39).max() < 43


def stall(start_s, end_s):
    return lambda time: end_s - time if start_s < time < end_s else 0.003


def test_a_long_stall_is_skipped_and_counted():
    call = Call(ramp(10), transit=stall(3, 5))
    assert call.buffer.skipped_s == pytest.approx(2, abs=0.26)
    assert call.delay_ms(5.1, 9).max() < 43 + 250


def test_a_short_stall_loses_no_speech_and_is_made_up_in_the_next_pause():
    signal = ramp(8)
    signal[5 * RATE : round(5.4 * RATE)] = 0
    call = Call(signal, transit=stall(3, 3.2))
    assert not call.buffer.skipped_s
    assert call.delay_ms(3.3, 5).min() > 180
    assert call.delay_ms(5.6, 7.9).max() < 55


@pytest.mark.parametrize("lost_s", [0.01, 0.1, 3])
def test_a_gap_is_silence_and_leaves_the_delay_as_it_was(lost_s):
    call = Call(ramp(9), transit=lambda time: None if 3.001 < time < 3.001 + lost_s else 0.003)
    silence_s = np.count_nonzero(call.played[2 * DEVICE_RATE :] < 2) / DEVICE_RATE
    assert silence_s == pytest.approx(lost_s, abs=0.011)
    assert np.abs(call.delay_ms(3.1 + lost_s, 8.9) - call.delay_ms(2, 3).mean()).max() < 11


def test_running_dry_does_not_click():
    call = Call(tone(6, 110), transit=stall(3, 3.5))
    assert call.underruns_at and np.abs(np.diff(call.played)).max() < 0.06


def test_a_huge_jump_in_position_costs_nothing():
    buffer = JitterBuffer(RATE, DEVICE_RATE)
    buffer.push(2**32 - 40, tone(0.01))
    buffer.push(2**50, tone(0.01))
    assert buffer.held_s < 0.04


def test_a_flood_is_bounded():
    buffer = JitterBuffer(RATE, DEVICE_RATE)
    for second in range(60):
        buffer.push(second * RATE, tone(1))
        assert buffer.held_s < 6.1
    assert buffer.skipped_s + buffer.held_s == pytest.approx(60, rel=0.011)


def test_audio_that_is_not_live_is_played_exactly():
    buffer, signal = JitterBuffer(RATE, RATE, live=False), tone(8)
    buffer.push(0, signal[:1000])
    buffer.push(1500, signal[1500:])
    buffer.finish()
    signal[1000:1500] = 0
    assert np.array_equal(buffer.pull(len(signal)), signal) and not buffer.held_s
