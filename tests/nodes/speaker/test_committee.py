import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from talkwire.errors import TalkwireError
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.resample import Resampler
from talkwire_nodes.speaker.committee import HOP, CommitteeModel
from talkwire_nodes.speaker.committee.encoder import WINDOW, kaldi_filterbanks, open_encoder, windows
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio
from talkwire_tools.resemblyzer import LEVEL_DBFS, convert


def quiet(done, total):
    pass


def test_rows_are_the_standard_ones_and_then_their_audio(said):
    rows = front_end.extract("committee", said["Ada"])
    np.testing.assert_array_equal(rows[:, :-HOP], front_end.extract("standard", said["Ada"]))
    np.testing.assert_array_equal(rows[:, -HOP:].ravel(), said["Ada"][: len(rows) * HOP])


def test_windows_cover_speech_of_any_length_and_are_few():
    assert (windows(np.ones(10)) == np.ones((1, WINDOW))).all()
    assert windows(np.arange(2 * WINDOW))[:, 0].tolist() == [0, WINDOW // 2, WINDOW]
    many = windows(np.arange(500 * RATE))
    assert len(many) == 48 and many[-1, -1] == 500 * RATE - 1


def test_filterbanks_are_kaldis(said):
    kaldi = pytest.importorskip("kaldi_native_fbank")
    options, samples = kaldi.FbankOptions(), said["Ada"][RATE : 2 * RATE]
    options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, "hamming", 80
    peer = kaldi.OnlineFbank(options)
    peer.accept_waveform(RATE, (32768 * samples).tolist())
    expected = np.array([peer.get_frame(i) for i in range(peer.num_frames_ready)])
    np.testing.assert_allclose(kaldi_filterbanks(samples, 80), expected - expected.mean(0), atol=0.01)


def test_an_uncalibrated_encoder_never_adds_confidence(trained, talk):
    model, changed = trained("committee"), 0
    for clip in np.array_split(talk, 20):
        found, alone = identify(model, clip), identify(model.standard, clip)
        assert found.confidence <= alone.confidence
        changed += found.scores != alone.scores
    assert changed > 10 and model.threshold == model.standard.threshold


def test_the_encoder_has_no_say_on_less_speech_than_it_heard(trained, said):
    model, rows = trained("committee"), front_end.extract("committee", said["Ben"])[60:102]
    sums, frames = np.tile(model.evidence(rows).sum(0) + model.impression(rows), (2, 1)), np.array([41, 42])
    alone = model.standard.judge(sums[:, : model.standard.width].copy(), frames)
    assert (model.judge(sums, frames).scores == alone.scores).all(1).tolist() == [True, False]


def test_the_encoder_has_no_say_on_telephone_speech(trained, said):
    model, narrow = trained("committee"), Resampler(8000, RATE)(Resampler(RATE, 8000)(said["Ben"]))
    assert identify(model, narrow) == identify(model.standard, narrow)
    assert identify(model, said["Ben"]) != identify(model.standard, said["Ben"])


def test_kept_speakers_audio_is_not_read_again(trained, enrolment, small_encoder):
    options = {"encoder": str(small_encoder())}
    kept = CommitteeModel.train(
        {"Ben": None, "Cleo": enrolment["Cleo"]}, quiet, trained("committee"), **options
    )
    fresh = CommitteeModel.train({name: enrolment[name] for name in ("Ben", "Cleo")}, quiet, **options)
    np.testing.assert_array_equal(kept.arrays()["encoder_prints"], fresh.arrays()["encoder_prints"])


def test_damaged_voiceprints_are_not_loaded(trained, small_encoder):
    arrays = trained("committee").arrays()
    for prints in (arrays["encoder_prints"][:1], arrays["encoder_prints"] * np.nan):
        with pytest.raises(ValueError, match="voiceprints"):
            CommitteeModel.load(
                ["Ada", "Ben"], arrays | {"encoder_prints": prints}, encoder=str(small_encoder())
            )


def test_a_store_follows_its_encoder_file(tmp_path, enrolment, said, small_encoder):
    store, encoder = Store(tmp_path / "speakers.db"), small_encoder()
    voices = {name: enrolment[name] for name in ("Ada", "Ben")}
    with pytest.raises(TalkwireError, match="needs --encoder"):
        store.enroll(voices, "committee")
    store.enroll(voices, "committee", encoder=str(encoder))
    shutil.copy(small_encoder(bands=30), encoder)
    assert identify(store.model(), said["Ben"]).speaker == "Ben"
    encoder.unlink()
    with pytest.raises(TalkwireError, match="no encoder file"):
        store.model()
    store.remove("Ada")
    assert [entry["name"] for entry in store.speakers()] == ["Ben"]


def test_files_that_are_not_speaker_encoders_are_refused(tmp_path, small_encoder):
    (tmp_path / "text.onnx").write_text("hello")
    for path, message in (
        (tmp_path / "text.onnx", "not a self-contained ONNX model"),
        (small_encoder(shape=[1, 3, 224, 224]), "a speaker encoder takes"),
        (small_encoder(shape=[1, 400]), "does not run as a speaker encoder"),
        (small_encoder(shape=[1, "samples"]), "a speaker encoder gives"),
    ):
        with pytest.raises(TalkwireError, match=message) as refusal:
            open_encoder(str(path))
        assert "\n" not in str(refusal.value)


def test_a_hub_name_is_served_from_the_hubs_cache(tmp_path, talkwire, small_encoder):
    pytest.importorskip("huggingface_hub")
    repository = tmp_path / "hub" / "models--someone--voices"
    for folder in ("refs", f"snapshots/{'a' * 40}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text("a" * 40)
    shutil.copy(small_encoder(), repository / "snapshots" / ("a" * 40))
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    enroll = (
        "enroll",
        "Ada",
        *demo_audio.ENROL.glob("Ada/*"),
        "--speakers",
        tmp_path / "s.db",
        "--profile",
        "committee",
    )
    assert (
        "the hub did not give it" in talkwire(*enroll, "--encoder", "someone/else", env=env, status=2).stderr
    )
    talkwire(*enroll, "--encoder", "someone/voices", env=env)


def test_other_weights_are_refused_and_nothing_is_written(tmp_path):
    pytest.importorskip("onnx")
    (tmp_path / "other.pt").write_bytes(b"\x80\x02" * 100)
    with pytest.raises(TalkwireError, match="is not the pretrained"):
        convert(tmp_path / "other.pt", tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_the_converted_encoder_gives_resemblyzers_embedding(resemblyzer_encoder, said):
    torch, librosa = pytest.importorskip("torch"), pytest.importorskip("librosa")
    from talkwire_tools.resemblyzer import installed_weights

    weights = torch.load(installed_weights(), "cpu", weights_only=True)["model_state"]
    lstm = torch.nn.LSTM(40, 256, 3).requires_grad_(False)
    lstm.load_state_dict({key[5:]: value for key, value in weights.items() if key.startswith("lstm.")})
    samples = said["Ben"][:WINDOW]
    levelled = samples * np.float32(10 ** (LEVEL_DBFS / 20) / np.sqrt(np.mean(samples**2)))
    mels = librosa.feature.melspectrogram(y=levelled, sr=RATE, n_fft=400, hop_length=160, n_mels=40)
    last = lstm(torch.from_numpy(mels.T.copy()))[0][-1]
    expected = torch.relu(weights["linear.weight"] @ last + weights["linear.bias"]).numpy()
    found = open_encoder(str(resemblyzer_encoder))(np.stack((0 * samples, samples, samples / 100)))
    np.testing.assert_allclose(found[1:, :256], [expected / np.linalg.norm(expected)] * 2, atol=1e-3)


def test_resemblyzers_committee_works_from_the_command_line_without_torch(
    tmp_path, talkwire, resemblyzer_encoder, said
):
    store = tmp_path / "speakers.db"
    options = "--speakers", store, "--profile", "committee", "--encoder", resemblyzer_encoder
    talkwire("enroll", "--from", demo_audio.ENROL, *options)
    Store(store).remove("Cleo")
    model = Store(store).model()
    assert [identify(model, clip).speaker for clip in said.values()] == ["Ada", "Ben", None]
    soundfile.write(tmp_path / "ben.wav", said["Ben"], RATE)
    command = [sys.executable, "-X", "importtime", "-m", "talkwire_tools", "identify", "--json", "ben.wav"]
    done = subprocess.run(
        [*command, "--speakers", store], capture_output=True, text=True, check=True, cwd=tmp_path
    )
    assert '"speaker": "Ben"' in done.stdout
    assert "onnxruntime" in done.stderr and " torch\n" not in done.stderr
