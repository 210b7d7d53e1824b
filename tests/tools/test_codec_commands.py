import io

import numpy as np
import pytest
import soundfile

from codec_signals import snr, speech
from talkwire_nodes.audio.files import to_pcm16
from talkwire_nodes.codec import Encoder


@pytest.fixture(scope="module")
def files(tmp_path_factory, talkwire):
    folder = tmp_path_factory.mktemp("codec")
    soundfile.write(folder / "in.wav", to_pcm16(speech(8000, 4)[:-7]), 8000)
    talkwire("encode", "in.wav", "in.twc", "--bitrate", 24, cwd=folder)
    encoder = Encoder(8000, 24)
    encoder.process(np.pad(soundfile.read(folder / "in.wav")[0], (0, 7)))
    return folder, to_pcm16(encoder.reconstruction[:-7])


def test_a_file_decodes_to_the_librarys_samples(files, talkwire, tmp_path):
    folder, expected = files
    done = talkwire("decode", folder / "in.twc", tmp_path / "out.wav")
    decoded, rate = soundfile.read(tmp_path / "out.wav", dtype="int16")
    assert (rate, done.stdout) == (8000, "")
    assert np.array_equal(decoded, expected)


def test_pipes_and_seeking(files, talkwire):
    folder, expected = files
    coded = talkwire(
        "encode", "-", "-", "--bitrate", 24, input=(folder / "in.wav").read_bytes(), text=False
    ).stdout
    assert coded == (folder / "in.twc").read_bytes()
    wav = talkwire("decode", "-", "-", "--start", 1.5, "--seconds", 2, input=coded, text=False).stdout
    assert np.array_equal(soundfile.read(io.BytesIO(wav), dtype="int16")[0], expected[12_000:28_000])


def test_it_says_when_it_mixes_down_and_resamples(talkwire, tmp_path):
    soundfile.write(tmp_path / "in.flac", np.stack([speech(48000, 1)] * 2, axis=1), 48000)
    paper = ("--mode", "paper", "--bits", 5, "--predictor", "rbf2", "--delta", "--codec-rate", 8000)
    notes = talkwire("encode", "in.flac", "x.twc", *paper, cwd=tmp_path).stderr
    assert "mixing 2 channels" in notes
    assert "from 48000 Hz to 8000 Hz" in notes
    talkwire("decode", "x.twc", "x.flac", cwd=tmp_path)
    assert snr(speech(8000, 1), soundfile.read(tmp_path / "x.flac")[0]) > 15


def test_a_cut_file_gives_what_is_intact_and_says_so(files, talkwire, tmp_path):
    folder, expected = files
    (tmp_path / "cut.twc").write_bytes((folder / "in.twc").read_bytes()[:-10])
    done = talkwire("decode", "cut.twc", "out.wav", status=2, cwd=tmp_path)
    decoded = soundfile.read(tmp_path / "out.wav", dtype="int16")[0]
    assert f"cut off after {len(decoded) / 8000:.2f} s" in done.stderr
    assert len(decoded) > 2.5 * 8000
    assert np.array_equal(decoded, expected[: len(decoded)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("encode in.wav in.twc", "--force"),
        ("encode in.wav in.wav --force", "also an input"),
        ("encode in.wav new.twc --bitrate 8", "from 12 to 64"),
        ("encode notes.wav in.twc --force", "not audio"),
        ("decode in.wav new.wav", "not a .twc file"),
        ("decode absent.twc new.wav", "No such file"),
        ("decode in.twc new.wav --start 9", "lasts 4.00 s"),
        ("decode in.twc new.wav --seconds nan", "number of seconds"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(files, talkwire, arguments, message):
    folder = files[0]
    (folder / "notes.wav").write_text("no audio here")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in talkwire(*arguments.split(), status=2, cwd=folder).stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
