import numpy as np
import pytest

from talkwire.errors import TalkwireError
from talkwire.frames import Batch
from talkwire_nodes import front_end
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.bandlimit import BandLimit
from talkwire_nodes.dsp.resample import Resampler
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.model import STORES, unit
from talkwire_nodes.speaker.standard import PARAMETERS, StandardModel, calibration, features, voices
from talkwire_nodes.speaker.standard.features import (
    COLUMNS,
    HOP,
    IS_STEP,
    NARROWNESS,
    SESSION,
    TERMS,
    VOICEPRINT,
)
from talkwire_nodes.speaker.standard.network import HEADS
from talkwire_nodes.speaker.standard.voices import GROUPS, RIVALS, against_cohort, train_codes


def train(voices, kept=None):
    return StandardModel.train(voices, lambda done, total: None, kept)


def by_telephone(samples):
    return Resampler(8000, RATE)(Resampler(RATE, 8000)(samples))


@pytest.fixture(scope="module")
def model(trained):
    return trained("standard")


@pytest.fixture(scope="module")
def speech(talk):
    rows = front_end.extract("standard", talk[: 10 * RATE])
    return rows[rows[:, 0] == 2]


def test_the_parameters_fit_in_four_megabytes():
    assert len(PARAMETERS.read_bytes()) <= 4_000_000


def test_features_do_not_depend_on_blocks_or_on_other_streams(talk):
    marked = [front_end.mark("standard", talk[begin : begin + 5 * RATE]) for begin in (0, 7 * RATE)]
    rng, stage, parts = np.random.default_rng(0), StandardModel.features(), [[], []]
    stage.reset(1)
    cuts = [np.split(audio, np.sort(rng.integers(len(audio), size=200))) for audio in marked]
    for blocks in zip(*cuts, strict=True):
        for stream, block in stage.step(Batch.join([0, 1], [(0, block) for block in blocks])).blocks():
            parts[stream].append(block.data)
    for audio, rows in zip(marked, parts, strict=True):
        assert np.array_equal(np.concatenate(rows), StandardModel.features()(audio))


def test_an_utterance_owes_nothing_to_the_one_before(said):
    def marked(samples, mark):
        return np.column_stack((samples, np.full(len(samples), mark, np.float32)))

    rest = [marked(np.zeros(1024, np.float32), 0), marked(said["Cleo"][4000:12000], 2)]
    after_ada, after_ben = (
        StandardModel.features()(np.concatenate([marked(said[name][4000:][:8192], 2), *rest]))
        for name in ("Ada", "Ben")
    )
    assert after_ada[32:, 0].any()
    assert np.array_equal(after_ada[32:], after_ben[32:])


def test_evidence_does_not_depend_on_who_is_enrolled(model, speech):
    steps, found = speech[:, IS_STEP] == 1, model.evidence(speech)
    assert np.array_equal(found, train({}).evidence(speech))
    assert np.array_equal(found[:, model.voiceprint], speech[:, TERMS])
    assert found[steps].any(1).all() and not found[~steps].any()


@pytest.mark.parametrize("speakers", [1, 32, 37])
def test_scores_rest_on_the_cosines_with_each_speakers_two_codes(model, speech, speakers):
    rng = np.random.default_rng(0)
    arrays = {
        name: np.resize(values, (speakers, *values.shape[1:])) for name, values in model.arrays().items()
    }
    arrays |= {
        name: unit(rng.standard_normal(arrays[name].shape, np.float32)) for name in ("codes", "sessions")
    }
    many, sums = StandardModel.load([str(i) for i in range(speakers)], arrays), model.summarise(speech)[None]
    for name, columns, term in ("codes", TERMS, 4), ("sessions", features.SESSION_TERMS, 6):
        weights = np.eye(calibration.TERM_COUNT, dtype=np.float32)[[term]]
        found = many.log_odds(sums, np.array([len(speech)]), weights)
        np.testing.assert_allclose(found[0], arrays[name] @ unit(speech[:, columns].sum(0)), atol=1e-5)


def test_voiceprints_tell_people_apart_with_nobody_enrolled(enrolment, said):
    def voiceprints(clips):
        return unit(np.array([front_end.extract("standard", clip)[:, TERMS].sum(0) for clip in clips]))

    cosines = voiceprints(said[name] for name in enrolment) @ voiceprints(c for [c] in enrolment.values()).T
    assert cosines.diagonal().min() > cosines[~np.eye(3, dtype=bool)].max() + 0.1


def test_the_network_steps_at_every_second_speech_frame_of_an_utterance(said):
    marks = np.repeat([2, 2, 2, 1, 2, 2, 0, 2, 2, 2, 2], HOP)
    rows = StandardModel.features()(
        np.column_stack((said["Ada"][RATE:][: len(marks) + HOP], np.r_[marks[:HOP], marks]))
    )
    assert rows[:, 0].tolist() == marks[::HOP].tolist()
    assert rows[:, IS_STEP].tolist() == [0, 1, 0, 0, 1, 0, 0, 0, 1, 0, 1]


def test_the_kernels_agree_with_the_network_that_is_trained(talk):
    torch = pytest.importorskip("torch")
    from train.speaker import export, heads
    from train.speaker.network import Network

    torch.manual_seed(0)
    network, marked = Network().eval(), np.column_stack((talk[RATE:][: 601 * HOP], np.full(601 * HOP, 2)))
    levels = torch.from_numpy(features.mel_levels()(marked)[None, :, 1:])
    means = [heads.pooled(network, levels, layers)[0] for layers in HEADS]
    matrices = [torch.randn(1 + len(x), size) for x, size in zip(means, (VOICEPRINT, SESSION), strict=True)]
    rows = features.Features(features.network_of(export.parameters(network, matrices, levels)))(marked)
    for mean, matrix, columns in zip(means, matrices, (TERMS, features.SESSION_TERMS), strict=True):
        expected = (matrix[0] + mean @ matrix[1:]).numpy()
        assert np.linalg.norm(rows[1::2, columns].mean(0) - expected) < 0.05 * np.linalg.norm(expected)


def test_telephone_speech_is_told_from_wide_band(said):
    for samples in said.values():
        wide, narrow = (front_end.extract("standard", heard) for heard in (samples, by_telephone(samples)))
        assert wide[wide[:, IS_STEP] == 1, NARROWNESS].mean() < 0.4
        assert narrow[narrow[:, IS_STEP] == 1, NARROWNESS].mean() > 0.7


def test_a_likeness_to_everybody_enrolled_counts_against_each(model):
    arrays = {name: values[:1].repeat(4, 0) for name, values in model.arrays().items()}
    arrays["codes"] = np.eye(4, features.VOICEPRINT, 100, dtype=np.float32)
    four, sums = StandardModel.load(list("ABCD"), arrays), np.zeros((3, model.width), np.float32)
    sums[:, 100:105] = (20, 0, 0, 0, 30), (20, 10, 10, 10, 600**0.5), (20, -10, -10, -10, 600**0.5)
    alone, like_all, unlike_the_rest = four.judge(sums, np.full(3, 100)).scores[:, 0]
    assert like_all < alone - 1 and unlike_the_rest == pytest.approx(alone, abs=1e-4)


def test_a_brief_enrolment_does_not_make_a_voice_seem_rare(corpus):
    folders = sorted((corpus / "readers" / "enrol").iterdir())[:6]
    clips = {
        f.name: np.concatenate([read_audio(file, RATE) for file in sorted(f.iterdir())]) for f in folders
    }
    brief, full = (
        train({name: [voice[: seconds * RATE]] for name, voice in clips.items()}).arrays()["rarity"]
        for seconds in (10, 30)
    )
    assert full.min() > 0.1 and brief.mean() == pytest.approx(full.mean(), abs=0.02)


def test_evidence_and_judgements_are_the_same_in_any_batch(model, speech):
    whole = model.evidence(speech)
    sums, frames = np.cumsum(whole, 0), np.arange(1, len(whole) + 1)
    judged = model.judge(sums, frames)
    for size in (1, 5, 200):
        parts = [slice(begin, begin + size) for begin in range(0, len(speech), size)]
        assert np.array_equal(np.concatenate([model.evidence(speech[part]) for part in parts]), whole)
        scores, confidence = zip(*(model.judge(sums[part], frames[part]) for part in parts), strict=True)
        assert np.array_equal(np.concatenate(scores), judged.scores)
        assert np.array_equal(np.concatenate(confidence), judged.confidence)


def test_rows_of_another_width_are_refused(model):
    with pytest.raises(ValueError, match=str(COLUMNS)):
        model.evidence(np.zeros((3, 17), np.float32))


@pytest.mark.parametrize("hear", [np.asarray, by_telephone, lambda samples: samples[:RATE]])
def test_the_enrolled_are_named_and_a_stranger_is_not(model, said, hear):
    found = {name: identify(model, hear(samples)).speaker for name, samples in said.items()}
    assert found == {"Ada": "Ada", "Ben": "Ben", "Cleo": None}


def test_one_enrolled_speaker_is_not_heard_in_everybody(model, enrolment, said):
    alone = train({"Ada": enrolment["Ada"]}, model)
    assert [identify(alone, said[name]).speaker for name in ("Ada", "Ben", "Cleo")] == ["Ada", None, None]


def test_too_little_speech_is_unknown(model, speech):
    typical = model.evidence(speech[:100]).mean(0)
    frames = np.array([0, 6, 12, 100])
    confidence = model.judge(typical * frames[:, None].astype(np.float32), frames).confidence
    assert (confidence >= model.threshold).tolist() == [False, False, False, True]


@pytest.mark.parametrize("sound", ["hiss", "rumble", "tone", "silence"])
def test_a_sound_that_passes_for_speech_is_unknown(model, sound):
    hiss = np.random.default_rng(0).normal(0, 0.1, 3 * RATE)
    sounds = {
        "hiss": hiss,
        "rumble": np.cumsum(hiss) / 50,
        "tone": np.sin(np.arange(len(hiss)) / 9),
        "silence": 0 * hiss,
    }
    rows = StandardModel.features()(np.column_stack((sounds[sound], np.full(len(hiss), 2))))
    assert model.judge(model.summarise(rows)[None], np.array([len(rows)])).confidence[0] < model.threshold


@pytest.mark.parametrize("gain", [1e-3, 30])
def test_gain_changes_neither_enrolment_nor_scores(model, enrolment, said, gain):
    other = train({name: [clip * np.float32(gain) for clip in enrolment[name]] for name in model.names})
    expected = pytest.approx(identify(model, said["Ada"]).scores, abs=0.05)
    assert identify(model, said["Ada"] * np.float32(gain)).scores == expected
    assert identify(other, said["Ada"]).scores == expected


def test_adding_a_speaker_reads_only_their_audio_and_removing_leaves_nothing(model, enrolment):
    added = train({"Ada": None, "Ben": None, "Cleo": enrolment["Cleo"]}, model)
    assert not np.array_equal(added.arrays()["codes"][:2], model.arrays()["codes"])
    np.testing.assert_equal(added.arrays(), train(enrolment).arrays())
    np.testing.assert_equal(train({"Ada": None, "Ben": None}, added).arrays(), model.arrays())


def test_audio_without_speech_cannot_be_enrolled():
    with pytest.raises(TalkwireError, match=r"Mute: .* no speech"):
        train({"Mute": [np.zeros(RATE, np.float32)]})


def test_a_single_word_gives_a_sound_model(said):
    brief = train({"Ada": [said["Ada"][: RATE // 2]]})
    assert identify(StandardModel.load(brief.names, brief.arrays()), said["Ada"]).best == "Ada"


def test_a_loaded_model_gives_the_same_evidence(model, speech):
    assert np.array_equal(
        StandardModel.load(model.names, model.arrays()).evidence(speech), model.evidence(speech)
    )


@pytest.mark.parametrize(
    "name", ["sessions", "means", "first_codes", "groups", "rarity", "narrowness", "codes"]
)
@pytest.mark.parametrize(
    "damage", [lambda x: None, lambda x: x[:1], lambda x: x.astype(float), lambda x: x * np.float32("nan")]
)
def test_damaged_arrays_are_refused(model, name, damage):
    with pytest.raises(ValueError, match=name):
        StandardModel.load(model.names, model.arrays() | {name: damage(model.arrays()[name])})


def alike_voices(speakers):
    """Codes and groups of speakers who have most of their sound in common, and further groups of theirs."""
    rng = np.random.default_rng(0)
    common = rng.normal(0, 1, 64) * rng.uniform(0.5, 1.5, (speakers, 2 * GROUPS, 1))
    vectors = common + rng.normal(0, 0.15, (speakers, 1, 64)) + rng.normal(0, 0.2, common.shape)
    groups = np.rint(20 * vectors[:, :GROUPS]).astype(np.int8)
    return unit(groups.mean(1).astype(np.float32)), groups, unit(vectors[:, GROUPS:])


def test_gvq_widens_the_lead_over_rivals_on_unseen_groups():
    codes, groups, unseen = alike_voices(6)

    def lead(codes):
        scores = (unseen @ codes.T).mean(1)
        return np.diag(scores) - (scores - 9 * np.eye(6)).max(1)

    assert (lead(train_codes(codes, groups)) > 2 * lead(codes)).all()


def test_the_cohort_lowers_similar_strangers_more_than_the_speaker():
    rng = np.random.default_rng(0)
    traits = rng.normal(0, 1, (8, 64))
    people = unit(traits[np.arange(800) % 8] + rng.normal(0, 1, (800, 64))).astype(np.float32)
    speaker, cohort, similar = people[0], people[400:], people[8:400:8]
    code = against_cohort(speaker, cohort)
    assert (similar @ code).mean() < 0.6 * (similar @ speaker).mean() and code @ speaker > 0.9


def test_a_speaker_enrolled_in_wide_band_scores_higher_by_telephone_for_the_copy(
    enrolment, said, monkeypatch
):
    def score():
        return identify(train({"Ada": enrolment["Ada"]}), BandLimit(320, 3300, 301)(said["Ada"])).scores[
            "Ada"
        ]

    with_copy = score()
    monkeypatch.setattr(voices, "_TELEPHONE_SHARE", 0)
    assert with_copy > score() + 0.3


def test_a_speakers_groups_move_a_bounded_number_of_rivals(monkeypatch):
    monkeypatch.setattr(voices, "_EPOCHS", 1)
    monkeypatch.setattr(voices, "_whitened", lambda codes, groups: codes)  # which moves every code a little
    codes, groups, _ = alike_voices(60)
    fewer = groups.copy()
    fewer[0] = groups[0, :1]
    moved = (train_codes(codes, groups) != train_codes(codes, fewer)).any(1).sum()
    assert 1 < moved <= 1 + 2 * RIVALS


def test_real_readers_are_named_on_another_day_and_strangers_seldom(corpus):
    def clips(folder):
        return [read_audio(file, RATE) for file in sorted(folder.glob("*.flac"))]

    readers = sorted((corpus / "readers" / "enrol").iterdir())[:8]
    model = train({folder.name: clips(folder) for folder in readers})
    for hear in (np.asarray, by_telephone):
        best = [
            identify(model, hear(clips(corpus / "readers" / "test" / name)[0])).best for name in model.names
        ]
        assert sum(map(str.__eq__, best, model.names)) >= 7
    strangers = [
        clips(folder)[0][: 3 * RATE] for folder in sorted((corpus / "readers" / "strangers").iterdir())
    ]
    for hear in (np.asarray, BandLimit(300, 3400, 301)):
        assert sum(identify(model, hear(clip)).speaker is not None for clip in strangers) <= 4


def test_the_threshold_follows_the_size_of_the_store(model):
    def threshold(count):
        arrays = {name: values[:1].repeat(count, 0) for name, values in model.arrays().items()}
        return StandardModel.load([str(i) for i in range(count)], arrays).threshold

    assert [threshold(size) for size in STORES] == pytest.approx(model.parameters()["thresholds"], abs=0.005)
    assert threshold(2) == pytest.approx((threshold(1) + threshold(4)) / 2, abs=0.006)
    assert (threshold(0), threshold(40)) == (threshold(1), threshold(24))
