"""Adding, naming and copying speakers."""

import numpy as np
import pytest

from stores import names, same_model, sql
from talkwire.errors import TalkwireError
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp.resample import Resampler
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio


def test_a_new_speaker_is_named_and_the_revision_moves(store, voices, turns):
    before = store.revision()
    assert identify(store.model(), turns["Cleo"]).speaker is None
    assert store.revision() == before
    store.enroll({"Cleo": [voices["Cleo"]]})
    assert store.revision() != before
    assert [identify(store.model(), turns[name]).speaker for name in turns] == list(turns)


def test_audio_is_added_to_a_speaker_once_and_the_model_follows(store, pair, turns):
    for _ in range(2):
        [report] = store.enroll({"Ada": [turns["Ada"]]})
        assert report["clips"] == 2
    assert not same_model(store, Store(pair))


@pytest.mark.parametrize("gain", [1e-3, 1, 30000])
def test_audio_is_kept_at_any_level(tmp_path, voices, gain):
    samples, store = voices["Ada"][:100_000] * np.float32(gain), Store(tmp_path / "level.db")
    store.enroll({"Ada": samples}, "paper")
    [(_, [kept])] = store.voices()
    assert np.abs(kept - samples).max() <= np.abs(samples).max() / 2**15


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: 0 * x, "silent"),
        (lambda x: x[:0], "silent"),
        (lambda x: np.append(x, np.nan), "NaN"),
        (lambda x: x * 1e30, "out of range"),
        (lambda x: np.stack([x, x])[None], "shape"),
        (lambda x: x.astype(np.complex64), "complex"),
        (lambda x: x[20000:20100], "no speech"),
        (lambda x: x[:32000], r"only \d.\d s of speech; it needs \d.\d s more"),
        (lambda x: np.clip(30 * x, -1, 1), "clipped"),
        (lambda x: Resampler(48000, 16000)(np.clip(30 * Resampler(16000, 48000)(x), -1, 1)) / 4, "clipped"),
        (lambda x: np.tile(x, 50), "20 minutes"),
    ],
)
def test_unusable_audio_is_explained_and_loses_nothing(store, pair, voices, spoil, cause):
    with pytest.raises(TalkwireError, match=cause):
        store.enroll({"Cleo": [voices["Cleo"]], "Ada": [spoil(voices["Ada"])]}, replace=True)
    assert store.path.read_bytes() == pair.read_bytes()


def test_one_refused_voice_need_not_stop_the_rest(store, voices):
    errors, silence = [], np.zeros(16000, np.float32)
    [report] = store.enroll(
        {"Ada": [silence], "Cleo": [silence, voices["Cleo"]]}, replace=True, refused=errors.append
    )
    assert len(errors) == 1 and report["skipped"][0][0] == 0
    assert names(store) == ["Ada", "Ben", "Cleo"] == list(store.model().names)


def test_a_voice_is_not_enrolled_under_a_second_name_unless_forced(store, voices):
    with pytest.raises(TalkwireError, match="same audio is already enrolled as Ben"):
        store.enroll({"Benjamin": [voices["Ben"]]})
    talk = read_audio(demo_audio.CONVERSATION, 16000)
    lines = [
        talk[int(t["start"] * 16000) : int(t["end"] * 16000)]
        for t in demo_audio.turns()
        if t["speaker"] == "Ben"
    ]
    with pytest.raises(TalkwireError, match="sounds like Ben"):
        store.enroll({"Benjamin": lines})
    store.enroll({"Benjamin": lines}, force=True)
    assert "Benjamin" in names(store)


@pytest.mark.parametrize("name", ["", " ", "Unknown", "a\nb", "\x1b[2J", "caf\udce9", "x" * 101, "Ben"])
def test_bad_names_are_refused(store, name):
    with pytest.raises(TalkwireError):
        store.rename("Ada", name)
    assert names(store) == ["Ada", "Ben"]


def test_names_are_text_and_accents_have_one_spelling(store, turns):
    store.rename("Ada", "Zoe\u0308'); DROP TABLE clips; --")
    assert identify(store.model(), turns["Ada"]).speaker == "Zoë'); DROP TABLE clips; --"
    store.remove("Zoe\u0308'); DROP TABLE clips; --")
    assert names(store) == ["Ben"]


def test_copies_merge_or_mirror(store, tmp_path, voices):
    other = Store(tmp_path / "other.db")
    other.enroll({"Cleo": [voices["Cleo"]]}, "paper")
    for _ in range(2):
        other.copy_from(store, ["Ada"])
    assert [(e["name"], e["clips"]) for e in other.speakers()] == [("Cleo", 1), ("Ada", 1)]
    assert other.profile == "paper"
    other.copy_from(store, replace=True)
    assert other.speakers() == store.speakers() and same_model(other, store)


def test_files_and_folders_are_enrolled_singly_or_in_lists(tmp_path, pair):
    store = Store(tmp_path / "paths.db")
    store.enroll({"Ada": str(demo_audio.ENROL / "Ada"), "Ben": [demo_audio.ENROL / "Ben" / "sentences.opus"]})
    assert store.speakers() == Store(pair).speakers() and same_model(store, Store(pair))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.float64),
        lambda x: [(x * 32767).astype(np.int16)],
        lambda x: (np.column_stack((x, -x)) * 2.0**30).astype(np.int32),
        lambda x: (x * 32767).astype("<i2").tobytes(),
    ],
)
def test_arrays_are_enrolled_at_their_own_rate(store, voices, turns, convert):
    [report] = store.enroll({"Cleo": convert(Resampler(16000, 48000)(voices["Cleo"]) / 2)}, rate=48_000)
    assert report["audio_s"] == pytest.approx(len(voices["Cleo"]) / 16000, abs=0.01)
    assert identify(store.model(), turns["Cleo"]).speaker == "Cleo"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda store, x: store.enroll({"Cleo": x}, "paper", overwrite=True), "unknown keyword `overwrite`"),
        (lambda store, x: store.retrain(overwrite="yes"), "unknown keyword `overwrite`"),
        (lambda store, x: store.retrain(encoder="a.onnx"), "only for the committee"),
        (lambda store, x: store.retrain("committee", encoder=3), "text or a path"),
        (lambda store, x: store.retrain("fast"), "no profile 'fast'"),
        (lambda store, x: store.retrain("paper", "a.onnx"), "a function"),
        (lambda store, x: store.enroll("Cleo", x), "names and their audio"),
        (lambda store, x: store.enroll({7: x}), "name is text"),
        (lambda store, x: store.enroll({"Cleo": None}), "Cleo: "),
        (lambda store, x: store.enroll({"Cleo": []}), "no usable audio"),
        (lambda store, x: store.enroll({"Cleo": "missing.wav"}), "missing.wav"),
        (lambda store, x: store.enroll({"Cleo": x}, rate=0), "Hz"),
        (lambda store, x: store.remove(["Ada"]), "name is text"),
        (lambda store, x: store.rename("Ada", None), "name is text"),
        (lambda store, x: store.model_without(None), "name is text"),
        (lambda store, x: list(store.voices(3)), "list of names"),
        (lambda store, x: store.copy_from("other.db"), "expected a Store"),
        (lambda store, x: Store(3), "path of a speaker store"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(store, pair, voices, call, cause):
    with pytest.raises(TalkwireError, match=cause):
        call(store, voices["Cleo"])
    assert store.path.read_bytes() == pair.read_bytes()


def test_one_speaker_s_damaged_audio_does_not_stop_a_newcomer(store, voices):
    sql(store, "UPDATE clips SET pcm = x'0000' WHERE id = 1")
    store.enroll({"Cleo": voices["Cleo"]})
    assert store.model().names == ("Ada", "Ben", "Cleo")
