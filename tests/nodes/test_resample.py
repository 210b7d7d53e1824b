import numpy as np
import pytest
import soxr

from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, Batch, Block, Stream, convert_position
from talkwire_nodes.dsp.resample import Resampler
from talkwire_nodes.resample import ResampleNode

PAIRS = [
    (8000, 16000),
    (16000, 8000),
    (48000, 8000),
    (44100, 16000),
    (11025, 16000),
    (44101, 16000),
    (8000, 48000),
]


def tone(hz, rate, samples):
    return np.sin(2 * np.pi * hz * np.arange(samples) / rate).astype(np.float32)


def noise(samples, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, samples).astype(np.float32)


@pytest.mark.parametrize(("rate", "new_rate"), PAIRS)
def test_a_tone_keeps_its_level_and_phase(rate, new_rate):
    output = Resampler(rate, new_rate)(tone(3400, rate, rate))
    assert len(output) == new_rate
    assert np.abs(output - tone(3400, new_rate, new_rate))[400:-400].max() < 1e-3


@pytest.mark.parametrize(("rate", "new_rate"), [(48000, 16000), (44100, 8000), (16000, 8000)])
def test_nothing_above_the_new_band_aliases_into_it(rate, new_rate):
    for hz in np.linspace(0.53 * new_rate, 0.49 * rate, 20):
        assert np.abs(Resampler(rate, new_rate)(tone(hz, rate, rate // 4))[200:-200]).max() < 2e-4


def test_agrees_with_soxr_inside_the_band():
    signal = soxr.resample(noise(12000), 12000, 44100)
    assert (
        np.abs(Resampler(44100, 16000)(signal) - soxr.resample(signal, 44100, 16000))[200:-200].max() < 2e-4
    )


@pytest.mark.parametrize(("rate", "new_rate"), PAIRS)
def test_block_sizes_change_nothing_and_little_is_held_back(rate, new_rate):
    signal, resampler = noise(5000), Resampler(rate, new_rate)
    cuts = np.sort([0, 0, 1, 2, 3, *np.random.default_rng(1).integers(0, 5000, 60)])
    parts = [resampler.process(part) for part in np.split(signal, cuts)]
    rest = resampler.flush()
    assert len(rest) / new_rate <= 0.00413
    assert np.array_equal(np.concatenate([*parts, rest]), resampler(signal))


@pytest.mark.parametrize("rate", [0, -8000, 999, 10**9])
def test_absurd_rates_are_refused(rate):
    with pytest.raises(TalkwireError, match="sample rate"):
        Resampler(rate, 16000)
    with pytest.raises(ValueError, match="expected a rate"):
        ResampleNode.Settings(rate=[8000, rate])


@pytest.mark.parametrize(
    ("rate", "chosen"), [(0, 0), (4000, 8000), (8000, 8000), (11025, 16000), (48000, 16000)]
)
def test_a_list_of_rates_keeps_as_much_of_the_band_as_it_can(rate, chosen):
    assert ResampleNode.formats(ResampleNode.Settings([16000, 8000]), AUDIO.at(rate))["audio"].rate == chosen


def test_streams_of_different_rates_share_batches_and_start_anywhere():
    rates, start = {0: 8000, 3: 16000, 4: 44100, 9: 8000}, 441 * 2**50
    signals = {stream: noise(3000, stream) for stream in rates}
    heard = {stream: [] for stream in rates}

    def emit(port, batch):
        for stream, block in batch.blocks():
            assert block.position == convert_position(start, rates[stream], 16000) + sum(
                map(len, heard[stream])
            )
            heard[stream].append(block.data)

    node = ResampleNode(ResampleNode.Settings(), emit)
    for stream, rate in rates.items():
        node.start(Stream(stream, "", AUDIO.at(rate), start))
    for at in range(0, 3000, 250):
        node.process(
            "audio", Batch.join(list(rates), [Block(start + at, signals[s][at : at + 250]) for s in rates])
        )
    for stream, rate in rates.items():
        node.flush(stream)
        assert np.array_equal(np.concatenate(heard[stream]), Resampler(rate, 16000)(signals[stream]))


def test_a_batch_at_the_target_rate_is_not_copied():
    emitted, batch = [], Batch.one(0, 0, noise(320))
    node = ResampleNode(ResampleNode.Settings(), lambda port, batch: emitted.append(batch))
    node.start(Stream(0, "", AUDIO.at(16000)))
    node.process("audio", batch)
    assert emitted[0] is batch
