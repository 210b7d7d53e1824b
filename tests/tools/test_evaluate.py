# ruff: noqa: F811
import shutil

import numpy as np
import pytest
import soundfile

from talkwire import Store
from talkwire_tools.evaluation import held_out_rate, suggest_threshold, windows
from voices import demo_store, json_lines, line  # noqa: F401


def recordings(top, **voices):
    for name, voice in voices.items():
        (top / name).mkdir(parents=True)
        soundfile.write(top / name / "a.wav", np.tile(line(voice), 2), 16000)
    return top


def test_mistakes_and_strangers_are_counted_and_drawn(talkwire, demo_store, tmp_path):
    pytest.importorskip("matplotlib")
    top, plot = recordings(tmp_path / "r", Ada="Ada", Ben="Ada", visitor="Cleo"), tmp_path / "a.png"
    (top / "Ada" / "empty.wav").touch()
    arguments = ("evaluate", top, "--speakers", demo_store, "--plot", plot, "--json")
    [summary] = json_lines(talkwire(*arguments, status=2))
    assert summary["top1"] == 0.5 and summary["speakers"] == {"Ada": 1, "Ben": 0}
    assert summary["current"]["wrong"] == 0.5 and summary["suggested"]["strangers_named"] == 0
    assert summary["stranger_trials"] >= 2 and not summary["strangers_are_stand_ins"]
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "--force" in talkwire(*arguments, status=2).stderr


def test_without_strangers_each_speaker_stands_in_for_one(talkwire, demo_store, tmp_path):
    before = demo_store.read_bytes()
    done = talkwire("evaluate", recordings(tmp_path, Ada="Ada", Ben="Ben"), "--speakers", demo_store)
    assert "the right one in 100.0 %" in done.stdout and "left out in turn" in done.stdout
    assert "\nsuggested" in done.stdout and demo_store.read_bytes() == before


def test_stand_ins_give_no_strangers_rate_and_lower_no_threshold(talkwire, demo_store, tmp_path):
    top = recordings(tmp_path, Ada="Ada", Ben="Ben")
    [summary] = json_lines(talkwire("evaluate", top, "--seconds", 0.5, "--speakers", demo_store, "--json"))
    assert summary["stranger_trials"] >= 19
    assert summary["suggested"]["threshold"] >= summary["current"]["threshold"]
    assert summary["current"]["strangers_named"] is summary["suggested"]["strangers_named"] is None


def test_a_folder_in_the_wrong_case_is_not_taken_for_a_stranger(talkwire, demo_store, tmp_path):
    top = recordings(tmp_path, ada="Ada", Ben="Ben")
    assert "only in case" in talkwire("evaluate", top, "--speakers", demo_store, status=2).stderr


def test_evidence_about_strangers_is_counted_in_people():
    distant = [[0.02] * 100]
    assert suggest_threshold(distant * 4, 0.9) == 0.9 and suggest_threshold(distant * 4, 0.0) is None
    assert suggest_threshold(distant * 19, 0.9) == 0.021
    assert suggest_threshold(distant * 19, 0.9, lower=False) == 0.9
    assert suggest_threshold([*distant * 19, [0.6]], 0.9) == 0.601


def test_no_stranger_is_judged_at_a_threshold_that_they_helped_to_choose():
    strangers = [[0.1], [0.2], [0.3], [0.95]]
    assert suggest_threshold(strangers, 0.9) == 0.951 and held_out_rate(strangers, 0.9) == 0.25


def test_a_suggested_threshold_lets_at_most_one_new_stranger_in_twenty_through():
    random = np.random.default_rng(0)
    for count in (19, 50, 400):
        passing = [1 - suggest_threshold(random.random(count).tolist(), 0.5) for _ in range(2000)]
        assert 0.035 < np.mean(passing) < 0.053
    assert suggest_threshold([0.1, 0.2], 0.7) == 0.7 and suggest_threshold([], 0.7) is None


@pytest.mark.parametrize(("samples", "sizes"), [(3, [3]), (14, [10]), (25, [10, 10, 5])])
def test_trials_are_cut_across_blocks(samples, sizes):
    assert [len(piece) for piece in windows(np.array_split(np.zeros(samples), 4), 10)] == sizes


def test_the_suggestion_is_saved_if_asked_and_does_not_build_on_a_saved_one(talkwire, demo_store, tmp_path):
    store, top = Store(shutil.copy(demo_store, tmp_path)), recordings(tmp_path / "r", Ada="Ada", guest="Cleo")
    store.set_threshold(1)
    (top / "guest" / "cut.wav").touch()
    assert (
        "no threshold was saved"
        in talkwire("evaluate", top, "--save", "--speakers", store.path, status=2).stderr
    )
    (top / "guest" / "cut.wav").unlink()
    [summary] = json_lines(talkwire("evaluate", top, "--save", "--json", "--speakers", store.path))
    assert summary["suggested"]["threshold"] == store.model().threshold < summary["current"]["threshold"] == 1
