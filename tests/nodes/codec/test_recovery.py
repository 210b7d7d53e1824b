import numpy as np
import pytest

from codec_signals import hard_signals, snr, speech
from talkwire_nodes.codec import CONCEALED, CONVERGING, EXACT, Coding, Decoder, Encoder
from talkwire_nodes.codec.decoder import is_recovery_point


def coded(signal, rate, **settings):
    encoder = Encoder(rate, **settings)
    packets = encoder.process(signal)
    return packets, encoder.reconstruction.reshape(len(packets), -1)


def heard(packets, coding):
    decoder = Decoder(coding)
    return decoder.process(packets).reshape(len(packets), -1), decoder.flags


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("name", ["speech", "tone", "noise"])
def test_after_any_loss_or_late_join_it_is_exact_within_a_second(rate, name):
    packets, meant = coded(speech(rate, 3) if name == "speech" else hard_signals(rate, 3)[name], rate)
    points = [i for i in range(190) if is_recovery_point(Coding(rate), packets[i])]
    for lost in {*points[:4], *range(0, 190, 13)}:
        for before in ([*packets[:lost], None], []):
            decoded, flags = heard(before + packets[lost + 1 :], rate)
            decoded, flags = decoded[len(before) :], flags[len(before) :]
            assert (flags[99:] == EXACT).all()
            assert set(flags) <= {EXACT, CONVERGING}
            assert np.array_equal(decoded[flags == EXACT], meant[lost + 1 :][flags == EXACT])


@pytest.mark.parametrize("mode", ["standard", "paper"])
def test_asking_for_a_recovery_point_mends_it_at_once(mode):
    signal, encoder = speech(8000, 1), Encoder(8000, mode=mode)
    decoder = Decoder(encoder.coding)
    packets = encoder.process(signal[:2400])
    decoder.process([*packets[:28], None, packets[29]])
    assert decoder.flags[28] == CONCEALED
    assert decoder.flags[29] != EXACT
    encoder.recover()
    decoded = decoder.process(encoder.process(signal[2400:]))
    assert np.array_equal(decoded[20:], encoder.reconstruction[20:])  # the first 2.5 ms are faded in
    assert (decoder.flags[1:] == EXACT).all()


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("burst", [1, 5])
def test_it_plays_on_through_losses_without_blasts(rate, burst):
    packets, meant = coded(speech(rate, 12), rate)
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(meant.std(1), (12, 2)), 15).max(1)
    for seed in range(5):
        lost = np.convolve(np.random.default_rng(seed).random(len(packets)) < 0.03 / burst, np.ones(burst))
        decoded, flags = heard([None if lost[i] else packet for i, packet in enumerate(packets)], rate)
        assert snr(meant[flags == CONVERGING], decoded[flags == CONVERGING]) > 3
        assert (decoded.std(1) < 2.5 * nearby + 0.003).all()


def test_a_steady_vowel_is_continued_without_a_click_and_then_fades():
    time = np.arange(4000) / 8000
    vowel = sum(0.2 / k * np.sin(2 * np.pi * 125 * k * time) for k in (1, 2, 3, 4)).astype(np.float32)
    packets, meant = coded(vowel, 8000)
    decoded = heard(packets[:30] + [None] * 2000, 8000)[0]
    assert snr(meant[30], decoded[30]) > 12
    assert np.abs(np.diff(decoded[29:].ravel())).max() < 1.2 * np.abs(np.diff(meant[10:].ravel())).max()
    assert np.abs(decoded[41]).max() < 0.02
    assert np.abs(decoded[100:]).max() < 1e-6


@pytest.mark.parametrize("coding", [Coding(8000), Coding(16000), Coding(8000, "paper", delta=True)], ids=str)
def test_arbitrary_bytes_give_bounded_samples_and_do_no_lasting_harm(coding):
    rng = np.random.default_rng(0)
    good, meant = coded(speech(coding.rate, 1), coding.rate, mode=coding.mode, delta=coding.delta)
    junk = [rng.bytes(size) for size in rng.choice((0, 1, 2, 5, 20, 40, 40, 40, 41, 255, 300), 4000)]
    junk += [bytes([first, *[rest] * 254]) for first in range(256) for rest in (0, 255)]
    junk += [bytes([byte] * size) for byte in (0, 127, 255) for size in (41, *[40] * 20)]
    decoded = heard(junk + good, coding)[0]
    assert np.abs(decoded).max() <= 2
    assert np.array_equal(decoded[len(junk) + 1 :], meant[1:])
