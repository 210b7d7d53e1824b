import librosa
import numpy as np
import pytest
import scipy.signal

from talkwire_nodes.dsp.mfcc import Mfcc

TIME_S = np.arange(12_000) / 16_000
SOUND = (
    0.3 * scipy.signal.chirp(TIME_S, 100, 0.75, 7000) + np.random.default_rng(0).normal(0, 0.01, 12_000)
).astype(np.float32)


def librosa_levels(window=512, hop=256, bands=40, low_hz=0, high_hz=None, taper="hann", rate=16_000):
    size = 1 << (window - 1).bit_length()
    spare = size - window  # librosa puts a short window in the middle of its FFT
    power = librosa.feature.melspectrogram(
        y=np.pad(SOUND.astype(float), (spare // 2, spare - spare // 2)),
        sr=rate,
        n_fft=size,
        win_length=window,
        hop_length=hop,
        window=taper,
        center=False,
        n_mels=bands,
        fmin=low_hz,
        fmax=high_hz,
    )
    return librosa.power_to_db(power, amin=1e-20, top_db=None)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"window": 400, "hop": 160, "bands": 26, "taper": "hamming"},
        {"window": 256, "hop": 80, "bands": 20, "low_hz": 300, "high_hz": 3200, "rate": 8000},
        {"window": 1024, "hop": 1024, "bands": 81, "low_hz": 1200},
        {"window": 101, "hop": 7, "bands": 18},
    ],
)
def test_levels_and_coefficients_are_librosas(settings):
    levels = librosa_levels(**settings)
    cepstra = librosa.feature.mfcc(S=levels, n_mfcc=17).T
    np.testing.assert_allclose(Mfcc(None, **settings)(SOUND)[:, 1:], levels.T, atol=2e-3)
    np.testing.assert_allclose(Mfcc(**settings)(SOUND)[:, 1:], cepstra[:, 1:], atol=2e-3)
    np.testing.assert_allclose(Mfcc(13, first=0, **settings)(SOUND)[:, 1:], cepstra[:, :13], atol=2e-3)


def test_a_row_has_the_mark_of_its_middle_sample_and_is_zero_outside_utterances():
    marks = np.random.default_rng(1).integers(3, size=len(SOUND))
    rows, plain = Mfcc()(np.column_stack((SOUND, marks))), Mfcc()(SOUND)
    assert np.array_equal(rows[:, 0], marks[256::256][: len(plain)])
    assert np.array_equal(rows[:, 1:], np.where(rows[:, :1] > 0, plain[:, 1:], 0))
    assert (plain[:, 0] == 2).all()


def test_gain_changes_no_default_coefficient():
    np.testing.assert_allclose(Mfcc()(SOUND * 1e-4), Mfcc()(SOUND), atol=2e-3)


def test_dc_does_not_reach_bands_above_the_first_bin():
    np.testing.assert_allclose(Mfcc(low_hz=32)(SOUND + 0.3), Mfcc(low_hz=32)(SOUND), atol=2e-3)


@pytest.mark.parametrize(("length", "rows"), [(0, 0), (511, 0), (512, 1), (767, 1), (768, 2)])
def test_only_whole_frames_give_rows(length, rows):
    assert Mfcc()(SOUND[:length]).shape == (rows, 17)


def test_digital_silence_is_a_flat_floor():
    np.testing.assert_allclose(Mfcc(None)(np.zeros(2000))[:, 1:], -200, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hop": 0}, "hop"),
        ({"hop": 513}, "hop"),
        ({"window": 10**9}, "window"),
        ({"window": 8, "hop": 8, "bands": 2, "coefficients": 1}, "16 samples"),
        ({"coefficients": 40}, "40 mel bands"),
        ({"bands": 250}, "too narrow"),
        ({"bands": 10**9}, "bands"),
        ({"high_hz": 9000}, "8000"),
        ({"taper": "square"}, "hann or hamming"),
    ],
)
def test_impossible_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Mfcc(**settings)
