"""Echo cancellation in simulated rooms, on a simulated clock."""

import functools
from typing import NamedTuple

import numpy as np
import pytest
import scipy.signal

from talkwire.errors import TalkwireError
from talkwire_nodes.audio.echo import EchoCanceller
from talkwire_nodes.audio.echo_reference import EchoControl
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp.resample import Resampler
from train.augment import convolve, room_response
from voices import ENROLMENT

RATE, BLOCK = 16_000, 160
ROUND_TRIP = 3 * BLOCK


class Device(NamedTuple):
    rate: int = RATE
    buffer_s: float = 0.03


@functools.cache
def speech(name, seconds):
    samples = np.resize(read_audio(ENROLMENT[name], RATE), seconds * RATE)
    return samples * np.float32(0.05 / samples.std())


def in_room(played, delay=ROUND_TRIP, seed=0):
    """The echo, as loud as what was played."""
    return convolve(played, np.pad(room_response(np.random.default_rng(seed), 0.3, 5), (delay, 0)))


def down_db(before, after, start_s, end_s=None):
    span = slice(round(start_s * RATE), end_s and round(end_s * RATE))
    return 20 * np.log10(before[span].std() / after[span].std())


def blocks(samples, rate=RATE, start_s=0.0, speed=1.0):
    """Each block, and when a device would hand it over. Callbacks are up to 4 ms late."""
    parts = samples[: len(samples) // (rate // 100) * (rate // 100)].reshape(-1, rate // 100)
    late_s = np.random.default_rng(len(parts)).uniform(0, 0.004, len(parts))
    return list(zip(parts, start_s + np.arange(len(parts)) / 100 / speed + late_s, strict=True))


def cancelled(heard, loudspeakers, hold_s=0.0):
    """The clock is in the past, so nothing waits; blocks that would come during the wait are given first."""
    control, output = EchoControl(Device(), 1.0, hold_s), []
    waiting = {device: played[::-1] for device, played in loudspeakers.items()}
    for block, at_s in heard:
        for device, played in waiting.items():
            while played and played[-1][1] <= at_s + hold_s + device.buffer_s:
                control.played(device, *played.pop())
        output.append(control.process(block, at_s))
    return np.concatenate(output)


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_the_echo_is_removed_whatever_the_loudspeaker_s_rate(rate):
    played = speech("Ada", 8)
    heard = in_room(played)
    output = cancelled(blocks(heard), {Device(rate): blocks(Resampler(RATE, rate)(played), rate)})
    assert down_db(heard, output, 3) > 35


def test_two_streams_on_one_loudspeaker_are_both_removed():
    ada, ben = speech("Ada", 8), speech("Ben", 8)
    heard = in_room(ada + ben)
    output = cancelled(blocks(heard), {Device(): blocks(ada), Device(buffer_s=0.031): blocks(ben)})
    assert down_db(heard, output, 3) > 30


def test_a_microphone_is_untouched_while_nothing_has_been_played():
    assert np.array_equal(cancelled(blocks(speech("Ada", 1)), {}), speech("Ada", 1))


def test_a_talker_is_heard_once_the_loudspeaker_has_closed():
    played, talker = speech("Ada", 4), np.pad(speech("Ben", 3), (5 * RATE, 0))
    output = cancelled(blocks(in_room(np.pad(played, (0, 4 * RATE))) + talker), {Device(): blocks(played)})
    assert down_db(talker, output, 5) == pytest.approx(0, abs=1)


def test_a_hiss_from_the_loudspeaker_costs_a_talker_nothing():
    hiss, talker = np.random.default_rng(0).normal(0, 0.001, 6 * RATE).astype(np.float32), speech("Ben", 6)
    heard = talker + in_room(hiss)
    with_hiss, alone = (EchoCanceller(RATE).process(heard, played) for played in (hiss, 0 * hiss))
    assert (with_hiss - alone)[RATE:].std() < talker.std() / 30


@pytest.mark.parametrize("gain_db", [0, 6])
def test_a_microphone_that_is_played_beside_itself_does_not_howl(gain_db):
    talker, canceller = np.pad(speech("Ada", 6), (0, 3 * RATE)), EchoCanceller(RATE)
    response = in_room(scipy.signal.unit_impulse(RATE // 3, dtype=np.float32)) * 10 ** (gain_db / 20)
    heard, played = np.pad(talker, (0, RATE)), np.zeros(len(talker) + 4 * BLOCK, np.float32)
    for at in range(0, len(talker), BLOCK):
        now = slice(at, at + BLOCK)
        heard[at:][: len(response) + BLOCK - 1] += np.convolve(played[now], response)
        played[at + 4 * BLOCK :][:BLOCK] = canceller.process(heard[now], played[now])
    assert 0 < down_db(talker, played, 0, 6) < 12 and played[8 * RATE :].std() < talker.std() / 30


@pytest.mark.parametrize("lost_s", [0.013, 0.07, 0.6, 2.0])
def test_the_canceller_recovers_from_an_underrun(lost_s):
    played, lost = speech("Ada", 16), round(lost_s * RATE)
    heard = in_room(np.insert(played, 4 * RATE, np.zeros(lost)))
    output = cancelled(
        blocks(heard), {Device(): blocks(played[: 4 * RATE]) + blocks(played[4 * RATE :], RATE, 4 + lost_s)}
    )
    assert down_db(heard, output, 4, 12) > 18 and down_db(heard, output, 12) > 35


@pytest.mark.parametrize("lost_s", [0.05, 0.8])
def test_the_canceller_recovers_from_a_microphone_s_overflow(lost_s):
    played, lost = speech("Ada", 16), round(lost_s * RATE)
    before, after = in_room(played)[: 4 * RATE], in_room(played)[4 * RATE + lost :]
    output = cancelled(blocks(before) + blocks(after, RATE, 4 + lost_s), {Device(): blocks(played)})
    heard = np.concatenate([before, after])
    assert down_db(heard, output, 4, 12) > 18 and down_db(heard, output, 12) > 35


@pytest.mark.parametrize("ppm", [-1000, 1000])
def test_clocks_that_drift_ten_times_more_than_is_usual_never_part(ppm):
    """By the end they are further apart than the round trip is long."""
    played = speech("Ada", 50)
    heard = in_room(Resampler(RATE + RATE * ppm // 10**6, RATE)(played))[: 49 * RATE]
    output = cancelled(blocks(heard), {Device(): blocks(played, speed=1 + ppm / 10**6)})
    assert down_db(heard, output, 39) > 12


def test_a_recording_of_the_loudspeaker_serves_even_if_it_comes_after_the_echo():
    played = speech("Ada", 8)
    heard = in_room(played, delay=0)
    output = cancelled(blocks(heard), {Device(): blocks(played, start_s=0.015)}, hold_s=0.04)
    assert down_db(heard, output, 3) > 35


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
def test_the_output_does_not_depend_on_blocks_and_is_at_most_12_ms_late(rate):
    talker = Resampler(RATE, rate)(speech("Ben", 2))
    whole, canceller = EchoCanceller(rate).process(talker, 0 * talker), EchoCanceller(rate)
    parts = np.split(talker.astype(np.float64), [0, 1, 100, 5000])
    assert np.array_equal(np.concatenate([canceller.process(part, 0 * part) for part in parts]), whole)
    assert 0 < scipy.signal.correlate(whole, talker).argmax() - len(talker) < 0.012 * rate


def test_bad_input_is_refused_and_changes_nothing():
    canceller, good = EchoCanceller(RATE), speech("Ben", 1)
    for heard in (good[1:], good.astype(np.int16), good[:, None], good * np.nan):
        with pytest.raises(TalkwireError):
            canceller.process(heard, good)
    assert np.array_equal(canceller.process(good, 0 * good), EchoCanceller(RATE).process(good, 0 * good))
    with pytest.raises(TalkwireError, match="at least 8000"):
        EchoCanceller(4000)
