import numpy as np
import pytest

from talkwire_nodes.speaker import gvq
from talkwire_nodes.speaker.codebooks import Codebooks


@pytest.fixture(scope="module")
def speakers():
    """Training and test frames whose wide directions are shared and whose narrow one tells them apart."""
    random = np.random.default_rng(1)
    frames = random.normal(size=(2, 6, 1200, 4)) * (5, 5, 5, 1)
    frames[..., 3] += np.arange(6)[:, None] * 0.8
    return frames.astype(np.float32)


def accuracy(codes, speakers):
    books = Codebooks(codes)
    choices = [books.distortions(frames).reshape(-1, 10, len(codes)).sum(1).argmin(1) for frames in speakers]
    return np.mean(choices == np.arange(len(codes))[:, None])


def test_lbg_finds_separate_clusters():
    centres = np.array([(-9, 0), (0, 9), (9, 1)], np.float32)
    frames = (centres + np.random.default_rng(0).normal(size=(200, 3, 2))).reshape(-1, 2)
    codes = gvq.lbg(frames, 3)
    np.testing.assert_allclose(codes[codes[:, 0].argsort()], centres, atol=0.3)


def test_lbg_with_fewer_frames_than_codes_covers_every_frame():
    frames = np.array([(0, 1), (5, 5), (9, 2)], np.float32)
    assert Codebooks(gvq.lbg(frames, 8)[None]).distortions(frames).max() < 1e-3


@pytest.mark.parametrize("settings", [gvq.Gvq(), gvq.Gvq(consecutive=True), gvq.Gvq(window=0.6, margin=0.1)])
def test_gvq_names_more_unseen_groups_than_lbg(speakers, settings):
    plain = np.stack([gvq.lbg(frames, 4) for frames in speakers[0]])
    tuned = gvq.gvq(plain, speakers[0], settings)
    assert accuracy(tuned, speakers[1]) > accuracy(plain, speakers[1]) + 0.1
    np.testing.assert_array_equal(tuned, gvq.gvq(plain, speakers[0], settings))


@pytest.mark.parametrize(
    ("frame", "outcomes"),
    [
        (0.55, [(0.275, 1.225), (0, 0.9775)]),  # the first speaker's is wrong, within the window
        (0.9, [(0, 1), (0, 0.995)]),  # and outside it
    ],
)
def test_one_vector_moves_codes_by_the_lvq_rule(frame, outcomes):
    codes, frames = np.array([[[0]], [[1]]], np.float32), np.full((2, 1, 1), frame, np.float32)
    rules = (gvq.Gvq(1, rate=0.5, epochs=0.5, window=0.5, epsilon=0.1, seed=seed) for seed in range(8))
    found = {tuple(gvq.gvq(codes, frames, rule).ravel().astype(float).round(4)) for rule in rules}
    assert found == set(outcomes)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_training_that_diverges_falls_back_on_lbg(speakers):
    wild = gvq.train(speakers[0], 4, gvq.Gvq(rate=5, window=1))
    np.testing.assert_array_equal(wild, gvq.train(speakers[0], 4, gvq.Gvq(epochs=0)))
    assert accuracy(gvq.train(speakers[0], 4, gvq.Gvq()), speakers[1]) > accuracy(wild, speakers[1])
