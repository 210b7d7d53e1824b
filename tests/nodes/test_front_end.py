import msgspec
import numpy as np
import pytest

from talkwire.frames import AUDIO, MARKED, Batch, Block, Stream
from talkwire_nodes import front_end
from talkwire_nodes.dsp.bandlimit import BandLimit
from talkwire_nodes.dsp.mfcc import Mfcc
from talkwire_nodes.front_end import BandLimitNode, MfccNode, VadNode, WideBand
from talkwire_nodes.vad.energy import EnergyVad
from talkwire_nodes.vad.neural import NeuralVad

STAGES = {
    "band-limit": BandLimit,
    "wide band": WideBand,
    "mfcc": Mfcc,
    "mfcc with a short window": lambda: Mfcc(13, 400, 100),
    "energy": lambda: EnergyVad(hangover_s=0.05),
    "neural": lambda: NeuralVad(hangover_s=0.05, threshold=0.25),
}
every_stage = pytest.mark.parametrize("make", STAGES.values(), ids=STAGES)


def syllables(rng, length):
    """A gliding buzz that comes and goes, in faint noise."""
    time_s = np.arange(length) / 16_000
    phase = 2 * np.pi * np.cumsum(130 + 30 * np.sin(rng.uniform(5, 9) * time_s)) / 16_000
    buzz = sum(np.sin(k * phase) / k * (1.2 + np.sin(k / 2 + 20 * time_s)) for k in range(1, 25))
    level = np.maximum(np.sin(rng.uniform(8, 14) * time_s) - 0.3, 0)
    return (0.1 * buzz * level + rng.normal(0, 1e-3, length)).astype(np.float32)


def input_for(stage, rng, length):
    audio = syllables(rng, length)
    return (
        np.column_stack((audio, rng.integers(3, size=length))).astype(np.float32)
        if stage.frame_shape
        else audio
    )


def cut(rng, data):
    return np.split(data, np.cumsum(rng.choice([0, 1, 2, 50, 255, 256, 320, 511, 3000], 60)))


@every_stage
@pytest.mark.parametrize("seed", range(3))
def test_any_blocks_give_the_bits_of_the_whole(make, seed):
    rng, stage = np.random.default_rng(seed), make()
    data = input_for(stage, rng, 30_011)
    whole = stage(data)
    assert len(np.unique(whole[:, 1] if whole.ndim == 2 else whole)) > 2
    for blocks in cut(rng, data), [*data[:1500, None], data[1500:]]:
        assert np.array_equal(np.concatenate([*map(stage.process, blocks), stage.flush()]), whole)


@every_stage
def test_streams_in_one_batch_keep_apart_and_count_from_their_own_start(make):
    rng, stage = np.random.default_rng(7), make()
    starts = {0: 0, 3: 2**31 - 999, 4: 2**32 - 7, 11: 2**50 + 1}
    data = {stream: input_for(stage, rng, 20_000 + stream) for stream in starts}
    waiting, results = (
        {stream: cut(rng, data[stream]) for stream in starts},
        {stream: [] for stream in starts},
    )
    for stream, start in starts.items():
        stage.reset(stream, start)

    def collect(batch):
        for stream, block in batch.blocks():
            assert block.position == starts[stream] + sum(map(len, results[stream])) * getattr(
                stage, "hop", 1
            )
            results[stream].append(block.data)

    while waiting:
        ready = rng.permutation(list(waiting))[: rng.integers(1, 5)].tolist()
        collect(stage.step(Batch.join(ready, [Block(0, waiting[stream].pop(0)) for stream in ready])))
        for stream in [stream for stream in ready if not waiting[stream]]:
            collect(stage.finish(stream))
            del waiting[stream]
    for stream in starts:
        assert np.array_equal(np.concatenate(results[stream]), make()(data[stream]))


@every_stage
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_block_that_is_not_finite_is_refused_and_changes_nothing(make, bad):
    stage = make()
    data = input_for(stage, np.random.default_rng(0), 4000)
    first, spoiled = stage.process(data[:2000]), data[2000:].copy()
    spoiled[-1] = bad
    with pytest.raises(ValueError, match="NaN or infinite"):
        stage.process(spoiled)
    assert np.array_equal(np.concatenate((first, stage.process(data[2000:]), stage.flush())), make()(data))


@every_stage
def test_integers_and_three_channels_are_refused(make):
    with pytest.raises(ValueError, match="floating-point"):
        make().process(np.ones(600, np.int16))
    with pytest.raises(ValueError, match="shape"):
        make().process(np.ones((600, 3), np.float32))


@pytest.mark.parametrize("profile", ["paper", "standard"])
@pytest.mark.parametrize("level", [0, 1e-40, 1, 1e11, 3e38])
def test_any_finite_level_gives_finite_features(profile, level):
    square = np.float32(level) * np.sign(syllables(np.random.default_rng(0), 16_000))
    assert np.isfinite(front_end.extract(profile, square)).all()


@pytest.mark.parametrize("profile", ["paper", "standard"])
@pytest.mark.parametrize("length", [0, 1, 300, 1 << 16, 150_000])
def test_extract_is_the_chain_of_stages(profile, length):
    audio = syllables(np.random.default_rng(0), length)
    band_limit, vad, features = front_end.stages(profile)
    assert np.array_equal(front_end.mark(profile, audio), vad(band_limit(audio)))
    assert np.array_equal(front_end.extract(profile, audio), features(vad(band_limit(audio))))


@pytest.mark.parametrize("profile", ["paper", "standard"])
def test_the_nodes_give_what_extract_gives(profile):
    audio, batches = syllables(np.random.default_rng(0), 20_000), []
    mfcc = MfccNode(MfccNode.Settings(profile), lambda _, batch: batches.append(batch))
    vad = VadNode(VadNode.Settings(profile), mfcc.process)
    nodes = BandLimitNode(BandLimitNode.Settings(profile), vad.process), vad, mfcc
    for node in nodes:
        node.start(Stream(2, "talk", AUDIO.at(16_000), start=777))
    for begin in range(0, len(audio), 320):
        nodes[0].process("audio", Batch.one(2, 777 + begin, audio[begin : begin + 320]))
    for node in nodes:
        node.flush(2)
    assert batches[0].positions[0] == 777
    assert np.array_equal(
        np.concatenate([batch.data for batch in batches]), front_end.extract(profile, audio)
    )


def test_a_key_that_is_set_overrides_the_profile():
    assert isinstance(BandLimitNode.build(BandLimitNode.Settings(high_hz=3400)), BandLimit)
    assert isinstance(VadNode.build(VadNode.Settings(detector="energy")), EnergyVad)
    assert isinstance(VadNode.build(VadNode.Settings("paper", detector="neural")), NeuralVad)
    settings = MfccNode.Settings(coefficients=13, hop=160)
    assert MfccNode.build(settings)(np.zeros(672)).shape == (2, 14)
    assert MfccNode.formats(settings, MARKED)["features"].detail == {"hop": 160, "profile": None}


@pytest.mark.parametrize(
    ("node", "keys", "cause"),
    [
        (BandLimitNode, {"taps": 100}, "odd"),
        (VadNode, {"pre_roll_s": 2}, "pre_roll_s must be from 0 to 0.5"),
        (VadNode, {"threshold": 1}, "between 0 and 1"),
        (VadNode, {"margin_db": 6}, "neural detector has no margin_db"),
        (VadNode, {"profile": "paper", "threshold": 0.5}, "energy detector has no threshold"),
        (MfccNode, {"hop": 600}, "hop <= window"),
    ],
)
def test_bad_keys_are_refused_when_a_config_is_read(node, keys, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        msgspec.convert(keys, node.Settings)
