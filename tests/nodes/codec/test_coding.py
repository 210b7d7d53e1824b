import numpy as np
import pytest

from codec_signals import hard_signals, snr, speech
from talkwire.errors import TalkwireError
from talkwire_nodes.codec import EXACT, Decoder, Encoder
from talkwire_nodes.codec.coding import PREDICTORS

SETTINGS = [
    (8000, {}),
    (16000, {}),
    (8000, {"bitrate": 64, "tune": "snr", "effort": 3}),
    (16000, {"bitrate": 12, "effort": 2}),
    (8000, {"mode": "paper", "bits": 3, "delta": True}),
    (16000, {"mode": "paper", "bits": 5, "predictor": "lpc"}),
]


def round_trip(signal, rate, **settings):
    encoder = Encoder(rate, **settings)
    packets, decoder = encoder.process(signal), Decoder(encoder.coding)
    decoded = decoder.process(packets)
    assert decoded.tobytes() == encoder.reconstruction.tobytes()
    assert (decoder.flags == EXACT).all()
    return packets, decoded


def kbps(packets):
    return 0.8 * np.mean([len(packet) for packet in packets])


@pytest.mark.parametrize(("rate", "settings"), SETTINGS)
def test_packets_and_samples_do_not_depend_on_block_sizes(rate, settings):
    signal, rng = speech(rate, 2), np.random.default_rng(0)
    packets, decoded = round_trip(signal, rate, **settings)
    encoder = Encoder(rate, **settings)
    blocks = np.split(signal, np.cumsum(rng.choice((0, 1, 79, 80, 161, 700), 60)))
    pieces = [encoder.process(block) for block in blocks]
    assert [packet for piece in pieces for packet in piece] == packets
    decoder = Decoder(encoder.coding)
    assert np.array_equal(np.concatenate([decoder.process(piece) for piece in pieces]), decoded)


def test_a_packet_leaves_with_its_last_sample_and_flush_sends_the_rest():
    encoder, signal = Encoder(8000), speech(8000, 1)
    assert [len(encoder.process(part)) for part in (signal[:79], signal[79:80], signal[80:90])] == [0, 1, 0]
    assert [len(encoder.flush()), len(encoder.flush())] == [1, 0]


@pytest.mark.parametrize("rate", [8000, 16000])
def test_speech_spends_its_bit_rate_and_improves_with_it(rate):
    signal, snrs = speech(rate), []
    for bitrate in (12, 16, 24, 40, 64):
        packets, decoded = round_trip(signal, rate, bitrate=bitrate)
        assert 0.8 * bitrate < kbps(packets) <= bitrate
        snrs.append(snr(signal, decoded))
    assert snrs[0] > 6
    assert (np.diff(snrs) > 1).all()


def test_tuning_for_snr_and_more_effort_each_raise_the_snr():
    signal = speech(8000)
    perceived, plain, thorough = (
        snr(signal, round_trip(signal, 8000, **settings)[1])
        for settings in ({}, {"tune": "snr"}, {"tune": "snr", "effort": 3})
    )
    assert perceived < plain < thorough


@pytest.mark.parametrize(("rate", "bitrate"), [(8000, 12), (8000, 16), (8000, 64), (16000, 12), (16000, 32)])
def test_hard_signals_stay_stable_and_within_the_rate(rate, bitrate):
    signals = hard_signals(rate)
    for name, signal in {**signals, "all in turn": np.concatenate(list(signals.values()))}.items():
        packets, decoded = round_trip(signal, rate, bitrate=bitrate)
        sizes = np.array([len(packet) for packet in packets])
        assert kbps(packets) <= bitrate, name
        assert np.convolve(sizes, np.ones(200)).max() * 8 / 2000 <= 1.25 * bitrate, name
        assert snr(signal, decoded) > (15 if name in ("dc", "tone") else 0), name
        loud = np.abs(signal).reshape(len(packets), -1).max(1) > 1e-3
        assert sizes[loud].all(), f"{name} drops out"


def test_silence_is_free_and_a_long_pause_nearly_so():
    packets, decoded = round_trip(np.zeros(8000, np.float32), 8000)
    assert packets == [b""] * 100
    assert not decoded.any()
    hiss = np.random.default_rng(0).normal(0, 3e-4, 5 * 8000).astype(np.float32)
    packets, decoded = round_trip(np.concatenate((speech(8000, 2), hiss)), 8000)
    assert kbps(packets[-300:]) < 2.5
    assert decoded[-24000:].std() == pytest.approx(3e-4, rel=0.3)


def test_samples_beyond_full_scale_are_clipped():
    signal = speech(8000, 1) * 1e6
    assert Encoder(8000).process(signal) == Encoder(8000).process(signal.clip(-1, 1))


@pytest.mark.parametrize("delta", [False, True])
@pytest.mark.parametrize("predictor", PREDICTORS)
def test_the_papers_codec_gains_with_every_bit(predictor, delta):
    signal, snrs = speech(8000, 1.5), []
    for bits in (2, 3, 4, 5):
        packets, decoded = round_trip(signal, 8000, mode="paper", bits=bits, predictor=predictor, delta=delta)
        assert {len(packet) for packet in packets[1:]} == {10 * bits}
        snrs.append(snr(signal, decoded))
    assert (np.array(snrs) > (9, 13, 16, 19)).all()
    assert sorted(snrs) == snrs


@pytest.mark.parametrize("predictor", ["committee", "lpc"])
def test_the_papers_codec_stays_stable(predictor):
    for name, signal in hard_signals(8000, 1).items():
        padded = np.pad(signal, 800)
        decoded = round_trip(padded, 8000, mode="paper", predictor=predictor, delta=True)[1]
        assert snr(padded, decoded) > -1, name
        assert np.abs(decoded[:800]).max() < 0.002


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Encoder(44100), "8000 or 16000 Hz, not 44100"),
        (lambda: Decoder(0), "8000 or 16000 Hz"),
        (lambda: Encoder(8000, 11), "from 12 to 64"),
        (lambda: Encoder(8000, float("nan")), "from 12 to 64"),
        (lambda: Encoder(8000, mode="opus"), "standard or paper"),
        (lambda: Encoder(8000, mode="paper", bits=6), "from 2 to 5"),
        (lambda: Encoder(8000, bits=3), "setting of mode `paper`"),
        (lambda: Encoder(8000, 16, "paper"), "setting of mode `standard`"),
        (lambda: Encoder(8000).process(np.zeros(80, np.int16)), "found int16"),
        (lambda: Encoder(8000).process(np.zeros((80, 2))), "mono"),
        (lambda: Encoder(8000).process([0.0, np.nan]), "NaN"),
        (lambda: Decoder(8000).process(b"one"), "a list of packets"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(TalkwireError, match=message):
        call()


@pytest.mark.soak
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("rate", "settings"), [SETTINGS[0], SETTINGS[1], SETTINGS[4]])
def test_an_hour_of_mixed_input_never_drifts(rate, settings):
    rng, encoder = np.random.default_rng(0), Encoder(rate, **settings)
    sounds = [*hard_signals(rate).values(), *[speech(rate, 12)] * 6, np.zeros(3 * rate, np.float32)]
    decoder, samples = Decoder(encoder.coding), 0
    while samples < 3600 * rate:
        sound = sounds[rng.integers(len(sounds))][rng.integers(rate) :] * 10 ** rng.uniform(-3, 0.3)
        assert decoder.process(encoder.process(sound)).tobytes() == encoder.reconstruction.tobytes()
        samples += len(sound)
    signal = speech(rate)
    decoder.process(encoder.flush() + encoder.process(signal))
    assert snr(signal, decoder.process(encoder.process(signal))) > 10
