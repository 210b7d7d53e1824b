import numpy as np
import pytest
import scipy.signal

from talkwire_nodes.dsp.bandlimit import BandLimit

NOISE = np.random.default_rng(0).uniform(-1, 1, 9000).astype(np.float32)


@pytest.mark.parametrize(
    ("settings", "design"),
    [
        ({}, (101, [300, 3200], "bandpass")),
        ({"low_hz": 0, "high_hz": 1000, "taps": 3}, (3, 1000, "lowpass")),
        ({"low_hz": 80, "high_hz": 8000, "taps": 4999}, (4999, 80, "highpass")),
    ],
)
@pytest.mark.parametrize("length", [1, 49, 51, 2048, 9000])
def test_it_is_scipys_filter_without_the_delay(settings, design, length):
    taps = scipy.signal.firwin(*design[:2], pass_zero=design[2], fs=16_000)
    expected = scipy.signal.convolve(NOISE[:length], taps, "same")
    np.testing.assert_allclose(BandLimit(**settings)(NOISE[:length]), expected, atol=1e-5)


def test_half_of_the_filter_is_held_back():
    stage = BandLimit()
    assert [len(stage.process(NOISE[:n])) for n in (30, 30, 320)] == [0, 10, 320]
    assert len(stage.flush()) == 50


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"taps": 100}, "odd"),
        ({"taps": 10**9 + 1}, "taps"),
        ({"low_hz": 4000}, "low_hz < high_hz"),
        ({"high_hz": 9000}, "8000"),
        ({"low_hz": float("nan")}, "nan"),
    ],
)
def test_impossible_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        BandLimit(**settings)
