import os
import subprocess
import sys

import numpy as np
import pytest

from talkwire.errors import TalkwireError
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.committee.encoder import SpeakerEncoder
from talkwire_nodes.speaker.committee.filterbanks import Filterbanks
from talkwire_nodes.speaker.committee.fusion import is_known
from talkwire_nodes.speaker.model import unit

NEMO = {"framework": "nemo", "window_type": "hann", "feature_normalize_type": "per_feature", "feat_dim": "80"}
EMBED = """
import sys, pathlib, numpy as np
from talkwire_nodes.speaker.committee.encoder import SpeakerEncoder
encoder = SpeakerEncoder(pathlib.Path(sys.argv[1]))
np.save("embeddings.npy", [encoder(clip) for clip in np.load("clips.npz").values()])
"""


def kaldi_levels(samples, window, bands=80):
    """Kaldi's recipe, written out."""
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(np.float64), 400)[::160]
    frames = frames - frames.mean(1, keepdims=True)
    frames -= 0.97 * np.concatenate((frames[:, :1], frames[:, :-1]), 1)
    mels = np.log1p(np.fft.rfftfreq(512, 1 / RATE) / 700)
    edges, spacing = np.linspace(np.log1p(20 / 700), mels[-1], bands + 2, retstep=True)
    filters = np.maximum(0, 1 - np.abs(mels[:, None] - edges[1:-1]) / spacing)
    levels = np.log(np.maximum(np.abs(np.fft.rfft(frames * window, 512)) ** 2 @ filters, 2.0**-23))
    return (levels - levels.mean(0)).astype(np.float32)


@pytest.mark.parametrize(
    ("metadata", "window", "scale"),
    [
        ({"framework": "3d-speaker", "normalize_samples": "1"}, np.hanning(400) ** 0.85, 1),
        ({"framework": "wespeaker", "normalize_samples": "0"}, np.hamming(400), 32768),
        ({}, np.hamming(400), 32768),
    ],
)
def test_the_metadata_chooses_the_toolkits_filterbanks(small_encoder, said, metadata, window, scale):
    samples = said["Ada"][RATE : 2 * RATE] * np.float32(0.01)  # so faint that the scale matters
    expected = unit(np.linalg.norm(kaldi_levels(scale * samples, window), axis=0))
    np.testing.assert_allclose(SpeakerEncoder(small_encoder(80, **metadata))(samples), expected, atol=1e-4)


def test_nemos_filterbanks_are_librosas_normalised_by_band(said):
    pytest.importorskip("kaldi_native_fbank")
    librosa, samples = pytest.importorskip("librosa"), said["Ada"][RATE : 2 * RATE]
    emphasised = np.r_[samples[0], samples[1:] - 0.97 * samples[:-1]]
    frames = np.lib.stride_tricks.sliding_window_view(emphasised, 400)[::160]
    filters = librosa.filters.mel(sr=RATE, n_fft=512, n_mels=80)
    levels = np.log(np.abs(np.fft.rfft(frames * np.hanning(400), 512)) ** 2 @ filters.T + 2.0**-24)
    expected = (levels - levels.mean(0)) / levels.std(0, ddof=1)
    assert np.abs(Filterbanks(NEMO, 80)(samples) - expected).mean() < 0.03


def test_a_nemo_export_gets_bands_first_and_their_length_and_gives_its_second_output(onnx_file, said):
    graph = """(float[N, 80, T] signal, int64[N] length) => (float[] logits, float[] embs) {
        logits = ReduceMin <axes = [2], keepdims = 0> (signal)
        peaks = ReduceMax <axes = [2], keepdims = 0> (signal)
        frames = Cast <to = 1> (length)
        embs = Add (peaks, frames)
    }"""
    encoder, levels = SpeakerEncoder(onnx_file(graph, **NEMO)), Filterbanks(NEMO, 80)(said["Ben"])
    np.testing.assert_allclose(encoder(said["Ben"]), unit(levels.max(0) + len(levels)), rtol=1e-5)


def test_files_that_are_not_speaker_encoders_are_refused(tmp_path, small_encoder, onnx_file):
    (tmp_path / "text.onnx").write_text("hello")
    for path, message in (
        (tmp_path / "text.onnx", "not a self-contained ONNX model"),
        (small_encoder(shape="1, 3, 224, 224"), "a speaker encoder takes"),
        (small_encoder(**NEMO), "a speaker encoder takes"),
        (small_encoder(shape="1, 400"), "does not run as a speaker encoder"),
        (small_encoder(shape="1, samples"), "a speaker encoder gives"),
        (onnx_file("(float[1, n] x) => (float[] y) { y = Abs (x) }"), "a speaker encoder gives"),
        (small_encoder(sample_rate="8000"), "its sample_rate is 8000"),
        (small_encoder(framework="other"), "its framework is other"),
        (small_encoder(window_type="round"), "its window_type is round"),
        (small_encoder(window_stride_ms="0"), "not those of a filterbank"),
        (small_encoder(feature_normalize_type="loud"), "its feature_normalize_type is loud"),
    ):
        with pytest.raises(TalkwireError, match=message) as refusal:
            SpeakerEncoder(path)
        assert "\n" not in str(refusal.value)


def test_an_onnxruntime_that_pools_wrongly_is_refused(small_encoder, monkeypatch):
    path = small_encoder()
    monkeypatch.setattr("onnxruntime.__version__", "1.28.0")
    with pytest.raises(TalkwireError, match="pip install --upgrade"):
        SpeakerEncoder(path)


def test_an_export_of_the_default_is_known_by_its_metadata(campplus, small_encoder):
    assert is_known(SpeakerEncoder(campplus.exported()))
    assert not is_known(SpeakerEncoder(small_encoder(framework="3d-speaker")))


def test_campplus_gives_pytorchs_embedding_at_every_length(campplus, talk, tmp_path):
    """`make lowest` names another Python, which has the oldest onnxruntime."""
    import torch

    clips = [talk[RATE:][: 240 + 160 * frames] for frames in (38, 100, 200, 203, 345)]
    np.savez(tmp_path / "clips.npz", *clips)
    python = os.environ.get("TALKWIRE_TEST_PYTHON", sys.executable)
    subprocess.run([python, "-c", EMBED, campplus.exported()], cwd=tmp_path, check=True)
    original = campplus.original().requires_grad_(False)
    for clip, found in zip(clips, np.load(tmp_path / "embeddings.npy"), strict=True):
        levels = torch.from_numpy(kaldi_levels(clip, np.hanning(400) ** 0.85))
        assert found @ unit(original(levels[None])[0].numpy()) > 0.9999
