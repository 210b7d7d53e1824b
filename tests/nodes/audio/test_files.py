import subprocess
import sys

import numpy as np
import pytest
import soundfile

from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, Block, Stream
from talkwire_nodes.audio.file_nodes import FileNode, RecordNode
from talkwire_nodes.audio.files import AudioFile, AudioWriter, from_pcm16, read_audio, to_pcm16
from talkwire_tools.demo_audio import CONVERSATION


@pytest.fixture(scope="module")
def speech():
    return from_pcm16(to_pcm16(read_audio(CONVERSATION, 16000)[:128000]).tobytes())


def written(path, samples):
    with AudioWriter(path, 16000) as writer:
        writer.write(samples)
    return path


@pytest.mark.parametrize("name", ["a.wav", "Zoë à la.WAV", "a.flac", "a.aiff", "a.au", "a.w64", "a.caf"])
def test_lossless_formats_give_back_the_samples(tmp_path, speech, name):
    assert np.array_equal(read_audio(written(tmp_path / name, speech), 16000), speech)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.opus"])
def test_lossy_formats_read_the_same_in_any_blocks(tmp_path, speech, name):
    whole = read_audio(written(tmp_path / name, speech), 16000)
    assert np.corrcoef(whole, speech)[0, 1] > 0.95
    with AudioFile(tmp_path / name) as file:
        assert np.array_equal(np.concatenate(list(file.blocks(320))), whole)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.opus", "a.flac"])
@pytest.mark.parametrize("rate", [11025, 44100, 96000])
def test_every_format_takes_every_rate_in_any_blocks(tmp_path, name, rate):
    tone = np.sin(2 * np.pi * 440 * np.arange(rate) / rate).astype(np.float32) / 2
    with AudioWriter(tmp_path / name, rate) as writer:
        for block in np.split(tone, [0, 1, 100, 5000]):
            writer.write(block)
    assert np.corrcoef(read_audio(tmp_path / name, rate)[: rate - 9], tone[:-9])[0, 1] > 0.99


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\0\0\0 ftypM4A " + bytes(99), "cut off"),
        (b"my notes\n" * 9, "not audio"),
        (b"RIFF$\0\0\0WAVEfmt ", "cut off"),
    ],
)
def test_what_cannot_be_read_is_explained(tmp_path, content, cause):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(TalkwireError, match=cause):
        AudioFile(tmp_path / "a.wav")


def test_channels_are_mixed_or_chosen(tmp_path, speech):
    soundfile.write(path := tmp_path / "a.wav", np.stack([0 * speech, speech], 1), 16000, "FLOAT")
    assert np.array_equal(read_audio(path, 16000), speech / 2)
    assert np.array_equal(read_audio(path, 16000, channel=2), speech)
    with pytest.raises(TalkwireError, match="no channel 3"):
        read_audio(path, 16000, channel=3)


def test_nan_is_read_as_silence_with_a_warning(tmp_path, caplog):
    soundfile.write(path := tmp_path / "a.wav", [0.5, np.nan, np.inf, -3e38, 0.25], 16000, "FLOAT")
    assert read_audio(path, 16000).tolist() == [0.5, 0, 0, 0, 0.25]
    assert "3 samples" in caplog.text


def test_every_file_in_the_corpus_is_read_or_explained(corpus):
    refused = set()
    for path in sorted((corpus / "formats").glob("*/*")):
        try:
            assert np.isfinite(read_audio(path, 16000)).all()
        except TalkwireError as error:
            assert str(path) in str(error)
            refused.add(path.name)
    known = ("licen", "eof-no-data", "incomplete", "36bit", "45bit", "53bit")
    assert all(any(part in name.lower() for part in known) for name in refused), refused


def test_a_file_is_not_replaced_unasked(tmp_path, speech):
    path = written(tmp_path / "a.wav", speech)
    with pytest.raises(FileExistsError):
        AudioWriter(path, 16000)
    with pytest.raises(TalkwireError, match="exists"):
        record(path)
    assert len(read_audio(path, 16000)) == len(speech)
    record(path, force=True).flush()
    assert len(read_audio(path, 16000)) == 0


FILL_THE_DISK = """
import os, resource, signal, sys, numpy
from talkwire_nodes.audio.files import AudioWriter, TalkwireError

def write(name):
    with AudioWriter(name, 16000, force=True) as writer:
        writer.write(numpy.random.default_rng(0).normal(0, 0.1, 30000))
    return os.path.getsize(name)

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for name, size in {name: write(name) for name in sys.argv[1:]}.items():
    for room in (10, size // 2, size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        try:
            print(name, "was written in", write(name), "of", size, "bytes")
        except TalkwireError as error:
            print(error)
"""


def test_a_disk_that_fills_at_any_point_is_a_clear_error(tmp_path):
    names = [f"a.{suffix}" for suffix in ("wav", "flac", "ogg", "opus", "mp3", "aiff", "au", "caf", "w64")]
    command = [sys.executable, "-c", FILL_THE_DISK, *names]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    expected = [f"{name} cannot be written: File too large" for name in names for _ in range(3)]
    assert (done.stdout.splitlines(), done.stderr) == (expected, "")


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_recording_that_is_never_closed_can_be_read(tmp_path, speech, name):
    with AudioWriter(tmp_path / name, 16000) as writer:
        writer.write(speech[:16000])
        found = read_audio(tmp_path / name, 16000)
    assert len(found) > 12000 and np.array_equal(found, speech[: len(found)])


def test_the_file_node_gives_its_format_then_placed_blocks(tmp_path, speech):
    settings = FileNode.Settings(str(written(tmp_path / "a.wav", speech[:1000])), block_samples=400)
    form, *blocks = FileNode(settings).read()
    assert form == AUDIO.at(16000)
    assert [(block.position, len(block.data)) for block in blocks] == [(0, 400), (400, 400), (800, 200)]


def record(path, name="mic", start=0, **settings):
    return RecordNode(
        RecordNode.Settings(str(path), **settings), Stream(0, name, AUDIO.at(8000), start), None
    )


def test_a_recording_is_private_and_gaps_are_silence_of_bounded_length(tmp_path):
    node, half = record(tmp_path / "a.wav", start=2**40, max_gap_s=1), np.full(10, 0.5, np.float32)
    node.process("audio", Block(2**40, half))
    node.gap(Stream(0, "mic", AUDIO.at(8000), 2**40 + 30))
    node.process("audio", Block(2**40 + 30, half))
    node.process("audio", Block(2**50, half))
    node.flush()
    assert read_audio(tmp_path / "a.wav", 8000).tolist() == [*half, *[0] * 20, *half, *[0] * 8000, *half]
    assert (tmp_path / "a.wav").stat().st_mode & 0o777 == 0o600


def test_stream_names_stay_in_the_folder_and_never_collide(tmp_path):
    for name in ("../../up", "up", "..", "Zoë's phone", "長" * 300):
        record(tmp_path / "calls" / "{name}.wav", name).flush()
    found = {path.stem for path in (tmp_path / "calls").iterdir()}
    assert found == {"up", "up-2", "stream", "Zoë_s_phone", "長" * 48}
