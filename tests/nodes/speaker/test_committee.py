import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from talkwire.errors import TalkwireError
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.committee import HOP, CommitteeModel, fusion
from talkwire_nodes.speaker.committee.encoder import SpeakerEncoder
from talkwire_nodes.speaker.committee.enrolment import pieces
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio


def quiet(done, total):
    pass


@pytest.fixture
def lengths_heard(monkeypatch):
    lengths, embed = [], SpeakerEncoder.__call__

    def counted(encoder, samples):
        lengths.append(len(samples))
        return embed(encoder, samples)

    monkeypatch.setattr(SpeakerEncoder, "__call__", counted)
    return lengths


@pytest.fixture
def never_sure(monkeypatch):
    monkeypatch.setattr(CommitteeModel, "sure_from", 2.0)


def test_rows_are_the_standard_ones_and_then_their_audio(said):
    rows = front_end.extract("committee", said["Ada"])
    np.testing.assert_array_equal(rows[:, :-HOP], front_end.extract("standard", said["Ada"]))
    np.testing.assert_array_equal(rows[:, -HOP:].ravel(), said["Ada"][: len(rows) * HOP])


def test_enrolment_is_heard_in_a_few_pieces_however_long_it_is(said):
    assert len(pieces([said["Ada"][: 2 * RATE]])) == 2
    many = pieces([said["Ada"]] * 40)
    assert len(many) == 16 and all(2.5 < len(piece) / RATE < 3.5 for piece in many)


def test_the_encoder_hears_only_what_is_in_doubt_at_its_own_length(trained, said, lengths_heard):
    model = trained("committee")
    lengths_heard.clear()
    assert identify(model, said["Ben"]) == identify(model.standard, said["Ben"])
    assert not lengths_heard
    found = identify(model, said["Cleo"])
    assert lengths_heard == [pytest.approx(found.speech_s * RATE, rel=0.1)]  # less any faint part


def test_a_strict_threshold_puts_more_in_doubt(trained):
    model = trained("committee")
    assert model.doubts(0.995, 0.999) and not model.doubts(0.995, None) and not model.standard.doubts(0, 1)


def test_the_encoder_hears_little_of_a_long_recording(trained, said, lengths_heard, never_sure):
    model = trained("committee")
    lengths_heard.clear()
    assert identify(model, [said["Ben"]] * 60).speaker == "Ben"
    assert len(lengths_heard) == 4 and sum(lengths_heard) < 21 * RATE


@pytest.mark.parametrize(("same", "other", "deviation"), [(0.9, 0.9, 0), (0.3, 0.5, 0.1), (0.5, 0.49, 0.3)])
def test_an_encoder_that_cannot_tell_the_stores_voices_apart_has_no_say(same, other, deviation):
    opinions = fusion.Opinions(np.array([[-1.0]]), np.array([[same]]), np.array([60]), *np.zeros((2, 1)))
    useless = fusion.Fusion(1, np.array([[same, other, deviation]]), fusion.shipped())
    assert useless.log_odds(opinions) == pytest.approx(-1, abs=0.01) and useless.threshold(0.77) == 0.77


def test_an_encoder_with_another_range_of_cosines_gets_the_same_odds():
    cosines, separation = np.array([[0.6, 0.1], [0.2, 0.3]]), np.array(fusion.shipped()["separation"])
    opinions = fusion.Opinions(np.zeros((2, 2)), cosines, np.array([60, 180]), *np.zeros((2, 2)))
    narrow = fusion.Fusion(2, 0.1 * separation[None] + (0.9, 0.9, 0), fusion.shipped())
    np.testing.assert_allclose(
        narrow.log_odds(opinions._replace(cosines=0.1 * cosines + 0.9)),
        fusion.Fusion(2, None, fusion.shipped()).log_odds(opinions),
        atol=1e-3,
    )


def test_kept_speakers_audio_is_not_read_again(trained, enrolment, small_encoder):
    options = {"encoder": str(small_encoder())}
    kept = CommitteeModel.train(
        {"Ben": None, "Cleo": enrolment["Cleo"]}, quiet, trained("committee"), **options
    )
    fresh = CommitteeModel.train({name: enrolment[name] for name in ("Ben", "Cleo")}, quiet, **options)
    np.testing.assert_array_equal(kept.arrays()["encoder_voices"], fresh.arrays()["encoder_voices"])


def test_damaged_embeddings_are_not_loaded(trained, small_encoder):
    arrays = trained("committee").arrays()
    for voices in (arrays["encoder_voices"][:1], arrays["encoder_voices"] * np.nan):
        with pytest.raises(ValueError, match=r"expected .* embeddings"):
            CommitteeModel.load(
                ["Ada", "Ben"], arrays | {"encoder_voices": voices}, encoder=str(small_encoder())
            )


def test_a_store_follows_its_encoder_file(tmp_path, enrolment, said, small_encoder):
    store, encoder = Store(tmp_path / "speakers.db"), small_encoder()
    store.enroll({name: enrolment[name] for name in ("Ada", "Ben")}, "committee", encoder=str(encoder))
    shutil.copy(small_encoder(bands=30), encoder)
    assert identify(store.model(), said["Ben"]).speaker == "Ben"
    encoder.unlink()
    with pytest.raises(TalkwireError, match="no encoder file"):
        store.model()
    store.remove("Ada")
    assert [entry["name"] for entry in store.speakers()] == ["Ben"]


def test_an_older_store_whose_encoder_takes_samples_still_identifies(
    tmp_path, enrolment, said, onnx_file, monkeypatch, never_sure
):
    """Such as the Resemblyzer files that release 0.1.0 converted."""
    graph = """(float[batch, n] samples) => (float[] embedding) {
        loudest = ReduceMax <axes = [1]> (samples)
        level = ReduceL2 <axes = [1]> (samples)
        embedding = Concat <axis = 1> (loudest, level)
    }"""
    store, encoder = (
        Store(tmp_path / "speakers.db"),
        onnx_file(graph, **{"talkwire.encoder": "resemblyzer-1"}),
    )
    with monkeypatch.context() as older:
        older.setattr(CommitteeModel, "version", 1)
        store.enroll({name: enrolment[name] for name in ("Ada", "Ben")}, "committee", encoder=str(encoder))
    assert [identify(store.model(), clip).speaker for clip in said.values()] == ["Ada", "Ben", None]


@pytest.mark.parametrize("known", [True, False])
def test_campplus_raises_the_right_odds_whether_or_not_it_is_known(
    campplus, enrolment, said, known, monkeypatch, never_sure
):
    monkeypatch.setattr(fusion, "is_known", lambda encoder: known)
    voices = {name: enrolment[name] for name in ("Ada", "Ben")}
    model = CommitteeModel.train(voices, quiet, encoder=str(campplus.exported()))
    assert [identify(model, clip).speaker for clip in said.values()] == ["Ada", "Ben", None]
    noise = np.random.default_rng(0).normal(0, 0.5 * said["Ben"].std(), len(said["Ben"]))
    noisy = (said["Ben"] + noise).astype(np.float32)
    assert identify(model, noisy).scores["Ben"] > identify(model.standard, noisy).scores["Ben"]


def test_campplus_works_from_the_command_line_without_torch(tmp_path, talkwire, campplus, said):
    store = tmp_path / "speakers.db"
    options = "--speakers", store, "--profile", "committee", "--encoder", campplus.exported()
    talkwire("enroll", "--from", demo_audio.ENROL, *options)
    soundfile.write(tmp_path / "ben.wav", said["Ben"], RATE)
    command = [sys.executable, "-X", "importtime", "-m", "talkwire_tools", "identify", "--json", "ben.wav"]
    done = subprocess.run(
        [*command, "--speakers", store], capture_output=True, text=True, check=True, cwd=tmp_path
    )
    assert '"speaker": "Ben"' in done.stdout
    assert "onnxruntime" in done.stderr and " torch\n" not in done.stderr
