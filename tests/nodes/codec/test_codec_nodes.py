import numpy as np
import pytest

from codec_signals import speech
from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, Batch, Block, Format, Stream
from talkwire_nodes.codec import Coding, Decoder, Encoder
from talkwire_nodes.codec.nodes import DecoderNode, EncoderNode


def running(kind, **settings):
    """The node, the blocks that it emits by stream, and the streams for which it asks for recovery."""
    blocks, asked = {}, []

    def emit(port, batch):
        for stream, block in batch.blocks():
            blocks.setdefault(stream, []).append(block)

    node = kind(kind.Settings(**settings), emit)
    node.ask_recovery = asked.append
    return node, blocks, asked


def joined(blocks, start, frame_samples=1):
    for block in blocks:
        assert block.position == start
        start += len(block.data) * frame_samples
    return [frame for block in blocks for frame in block.data]


def feed(node, port, inputs, most):
    rng, done = np.random.default_rng(0), dict.fromkeys(inputs, 0)
    while ready := [stream for stream in inputs if done[stream] < len(inputs[stream][0])]:
        blocks = []
        for stream in ready:
            (data, start, frame_samples), at = inputs[stream], done[stream]
            done[stream] += int(rng.integers(most))
            blocks.append(Block(start + at * frame_samples, data[at : done[stream]]))
        node.process(port, Batch.join(ready, blocks))
    for stream in inputs:
        node.flush(stream)


def test_streams_in_one_batch_are_encoded_as_each_alone():
    node, blocks, _ = running(EncoderNode, bitrate=20)
    cases = {0: (8000, {}, 20), 7: (16000, {"bitrate": 40}, 40), 2: (8000, {"bitrate": "lots"}, 20)}
    for stream, (rate, options, _) in cases.items():
        node.start(Stream(stream, "s", AUDIO.at(rate), 5 * stream, options))
    feed(node, "audio", {i: (speech(rate, 1.234), 5 * i, 1) for i, (rate, _, _) in cases.items()}, 300)
    for stream, (rate, _, bitrate) in cases.items():
        encoder = Encoder(rate, bitrate)
        assert (
            joined(blocks[stream], 5 * stream, rate // 100)
            == encoder.process(speech(rate, 1.234)) + encoder.flush()
        )


def test_streams_of_both_modes_and_rates_are_decoded_as_each_alone():
    node, blocks, asked = running(DecoderNode)
    encoders = {3: Encoder(8000), 0: Encoder(16000), 1: Encoder(8000, mode="paper", predictor="lpc")}
    inputs = {}
    for stream, encoder in encoders.items():
        node.start(Stream(stream, "s", encoder.coding.format, 160))
        inputs[stream] = encoder.process(speech(encoder.coding.rate, 1)), 160, encoder.coding.packet_samples
    feed(node, "packets", inputs, 5)
    for stream, encoder in encoders.items():
        assert np.array_equal(joined(blocks[stream], 160), encoder.reconstruction)
    assert not asked


def test_a_gap_is_concealed_and_a_recovery_point_is_asked_for_once():
    packets, form = Encoder(8000).process(speech(8000, 0.35)), Coding(8000).format
    node, blocks, asked = running(DecoderNode)
    node.start(Stream(0, "s", form))
    node.process("packets", Batch.one(0, 0, packets[:20]))
    node.gap(Stream(0, "s", form, 23 * 80))
    node.process("packets", Batch.one(0, 23 * 80, packets[23:30]))
    node.process("packets", Batch.one(0, 30 * 80, packets[30:]))
    assert np.array_equal(
        joined(blocks[0], 0), Decoder(8000).process(packets[:20] + [None] * 3 + packets[23:])
    )
    assert asked == [0]
    node.gap(Stream(0, "s", form, 2**60))
    assert len(blocks[0][-1].data) == 960


def test_a_late_joiner_asks_and_the_encoder_answers():
    signal = speech(8000, 1)
    (encoder, packets, _), (decoder, audio, asked) = running(EncoderNode), running(DecoderNode)
    encoder.start(Stream(0, "s", AUDIO.at(8000)))
    encoder.process("audio", Batch.one(0, 0, signal[:2400]))
    decoder.start(Stream(0, "s", Coding(8000).format, 2320))
    decoder.process("packets", Batch.one(0, 2320, packets[0][0].data[-1:]))
    encoder.recover(*asked)
    encoder.process("audio", Batch.one(0, 2400, signal[2400:]))
    decoder.process("packets", Batch.one(0, *packets[0][1]))
    whole = Decoder(8000).process(joined(packets[0], 0, 80))
    assert np.array_equal(audio[0][1].data[80:], whole[2480:])


@pytest.mark.parametrize(("resume", "positions"), [(130, [0, 130]), (400, [0, 80, 400])])
def test_the_encoders_packets_never_overlap_a_gap(resume, positions):
    node, blocks, _ = running(EncoderNode)
    node.start(Stream(0, "s", AUDIO.at(8000)))
    node.process("audio", Batch.one(0, 0, speech(8000)[:100]))
    node.gap(Stream(0, "s", AUDIO.at(8000), resume))
    node.process("audio", Batch.one(0, resume, speech(8000)[:80]))
    assert [block.position for block in blocks[0] if block.data] == positions


@pytest.mark.parametrize(
    "change",
    [
        {"version": 2},
        {"version": None},
        {"mode": "opus"},
        {"mode": ["standard"]},
        {"packet_samples": 160},
        {"packet_samples": 80.0},
        {"rate": 16000},
        {"bits": 3},
        {"mode": "paper"},
        {"mode": "paper", "bits": 99, "predictor": "lpc", "delta": False},
    ],
    ids=str,
)
def test_a_format_from_the_wire_is_checked(change):
    with pytest.raises(TalkwireError, match="packets"):
        DecoderNode.formats(
            DecoderNode.Settings(), Format("packets", 8000, Coding(8000).format.detail | change)
        )


def test_formats_follow_the_rate_and_the_settings():
    form = EncoderNode.formats(EncoderNode.Settings(mode="paper", bits=2), AUDIO.at(16000))["packets"]
    assert Coding.of(form) == Coding(16000, "paper", bits=2)
    assert DecoderNode.formats(DecoderNode.Settings(), form) == {"audio": AUDIO.at(16000)}
    with pytest.raises(TalkwireError, match="does not take mode `paper`"):
        DecoderNode.formats(DecoderNode.Settings(modes=("standard",)), form)
    with pytest.raises(TalkwireError, match="resample"):
        EncoderNode.formats(EncoderNode.Settings(), AUDIO.at(48000))
