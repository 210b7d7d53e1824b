import numpy as np
import pytest
import scipy.signal
import soundfile

from talkwire_nodes.dsp.bandlimit import BandLimit
from talkwire_nodes.vad import neural
from talkwire_nodes.vad.energy import EnergyVad
from talkwire_nodes.vad.neural import NeuralVad

RATE = 16_000
both = pytest.mark.parametrize("detector", [EnergyVad, NeuralVad])


@pytest.fixture(scope="module")
def clips(corpus):
    """Sentences of twelve people whom the detector was not trained on, at unit peak."""
    folders = sorted((corpus / "crowd" / "enrol").iterdir())[::10]
    sentences = [soundfile.read(min(folder.glob("*.flac")), dtype="float32")[0] for folder in folders]
    return [sentence / np.abs(sentence).max() for sentence in sentences]


def hiss(seconds, level, pole=0.9):
    noise = scipy.signal.lfilter(
        [1], [1, -pole], np.random.default_rng(0).standard_normal(round(seconds * RATE))
    )
    return noise * level / noise.std()


def loud(clip):
    """The first sample of every 10 ms that is within 15 dB of the loudest."""
    energy = np.square(clip[: len(clip) // 160 * 160]).reshape(-1, 160).sum(axis=1)
    return 160 * np.flatnonzero(energy > energy.max() * 10**-1.5)


def share_found(detector, clips, change=lambda clip: clip):
    """Of the loud frames. `change` may put something before the clip."""
    marks = [detector()(change(clip))[-len(clip) :, 1][loud(clip)] for clip in clips]
    return np.mean(np.concatenate(marks) == 2)


@both
@pytest.mark.parametrize("pole", [0, 0.9, 0.99])
def test_silence_dc_and_steady_noise_are_not_speech(detector, pole):
    for audio in np.zeros(RATE), np.full(RATE, 0.5), hiss(10, 0.1, pole), hiss(10, 1e-4, pole) + 0.1:
        if detector is NeuralVad or pole < 0.99:  # a deep rumble wanders by more than the energy margin
            assert not detector()(audio)[:, 1].any()


def test_tones_keys_and_clicks_are_not_speech():
    time_s = np.arange(4 * RATE) / RATE
    keys = (np.sin(2 * np.pi * 770 * time_s) + np.sin(2 * np.pi * 1336 * time_s)) * (time_s % 0.25 < 0.1)
    hum, sweep = scipy.signal.sawtooth(2 * np.pi * 50 * time_s), scipy.signal.chirp(time_s, 200, 4, 4000)
    for sound in np.sin(2 * np.pi * 440 * time_s), keys, hum, sweep, np.arange(4 * RATE) % 5000 == 0:
        assert np.mean(NeuralVad()(0.3 * sound + hiss(4, 1e-3))[:, 1] > 0) < 0.05


@both
def test_speech_is_found_also_on_the_telephone_and_after_a_bang(detector, clips):
    bang = hiss(0.2, 1) * np.geomspace(1, 1e-3, RATE // 5)
    assert share_found(detector, clips) > 0.95
    assert share_found(detector, clips, BandLimit(300, 3400)) > 0.95
    assert share_found(detector, clips, lambda clip: np.r_[bang, hiss(1, 1e-5), clip / 100]) > 0.9


@both
def test_a_pause_ends_the_utterance_and_the_first_word_is_whole(detector, clips):
    for clip in clips:
        audio = np.pad(clip, 2 * RATE)
        marks = detector()(audio + hiss(len(audio) / RATE, 3e-3))[:, 1]
        assert not marks[: 2 * RATE - RATE // 10].any()
        assert not marks[-RATE:].any()
        assert marks[2 * RATE + loud(clip)[0] - 160] > 0


@pytest.mark.parametrize(("detector", "within_s"), [(EnergyVad, 2.4), (NeuralVad, 1)])
def test_the_utterance_ends_when_the_noise_rises_by_20_db_and_stays(detector, within_s, clips):
    for clip in clips:
        audio = np.pad(clip, (0, 20 * RATE))
        noise = hiss(len(audio) / RATE, clip.std() / 30)
        noise[len(clip) // 2 :] *= 10
        marks = detector()(audio + noise)[:, 1]
        assert marks.any()
        assert not marks[len(clip) + round(within_s * RATE) :].any()


@both
@pytest.mark.parametrize("gain", [1e-3, 0.07, 30])
def test_gain_changes_no_mark(detector, gain, clips):
    audio = np.concatenate([np.pad(clip, 4000) for clip in clips])
    assert np.array_equal(detector()(audio * gain)[:, 1], detector()(audio)[:, 1])


def test_a_second_that_begins_in_mid_word_is_speech(clips):
    seconds = [clip[loud(clip)[10] :][:RATE] for clip in clips]
    assert share_found(NeuralVad, seconds) > 0.9
    assert all(share_found(NeuralVad, [second]) > 0.6 for second in seconds)


def test_a_file_that_ends_in_mid_word_is_speech_to_its_end(clips):
    for clip in clips:
        assert NeuralVad()(clip[: loud(clip)[len(loud(clip)) // 2]])[-1, 1] > 0


def test_it_hears_as_well_after_half_an_hour_of_noise(clips):
    vad, minute = NeuralVad(), hiss(60, 3e-3).astype(np.float32)
    assert not any(vad.process(minute)[:, 1].any() for _ in range(30))
    marks = np.concatenate([vad.process(clips[0] + minute[: len(clips[0])]), vad.flush()])[
        -len(clips[0]) :, 1
    ]
    assert np.mean(marks[loud(clips[0])] == 2) > 0.9


def test_the_kernels_agree_with_the_network_that_was_trained(clips):
    torch = pytest.importorskip("torch")
    from train.vad.network import Network, network_inputs

    audio, network = np.concatenate(clips), Network()
    with neural.PARAMETERS.open("rb") as file, np.load(file) as stored, torch.no_grad():
        layers = {name: torch.from_numpy(layer.T).float() for name, layer in stored.items()}
        lstm, gates = network.lstm, layers.pop("gates").split((1, neural.NARROW, neural.CELLS), dim=1)
        lstm.bias_ih_l0[:], lstm.weight_ih_l0[:], lstm.weight_hh_l0[:], lstm.bias_hh_l0[:] = (
            gates[0][:, 0],
            *gates[1:],
            0,
        )
        for name, layer in layers.items():
            getattr(network, name).load_state_dict({"bias": layer[:, 0], "weight": layer[:, 1:]})
        log_odds = network(torch.from_numpy(network_inputs(audio))[:, None])[0].numpy()[neural.LAG :, 0]
    speech = NeuralVad(threshold=0.5)(audio)[:: neural.HOP, 1][: len(log_odds)] == 2
    assert speech[log_odds > 0.01].all()
    assert not speech[log_odds < -neural._HYSTERESIS - 0.01].any()
    assert 0.3 < speech.mean() < 0.9
