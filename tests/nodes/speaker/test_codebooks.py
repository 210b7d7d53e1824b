import numpy as np
import pytest

from talkwire_nodes.speaker.codebooks import Codebooks


def random_case(books, size, dimensions, frames):
    random = np.random.default_rng(books + size)
    shapes = (books, size, dimensions), (frames, dimensions)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (3, 5, 7, 23), (10, 32, 16, 49), (2, 66, 48, 24), (0, 4, 2, 3)]
)
def test_distortions_are_those_of_an_exhaustive_search(shape):
    codes, frames = random_case(*shape)
    distances = np.square(frames[:, None, None].astype(np.float64) - codes).sum(3)
    books = Codebooks(codes)
    np.testing.assert_allclose(books.distortions(frames), distances.min(2), rtol=1e-3, atol=1e-4)
    for book in range(len(codes)):
        np.testing.assert_array_equal(books.nearest(frames, book), distances[:, book].argmin(1))


def test_a_frame_has_the_same_distortions_beside_any_others():
    codes, frames = random_case(7, 32, 16, 100)
    books = Codebooks(codes)
    parts = [books.distortions(part) for part in np.split(frames, [0, 1, 2, 9, 40])]
    np.testing.assert_array_equal(np.concatenate(parts), books.distortions(frames))


def test_frames_of_the_wrong_width_never_reach_the_kernel():
    with pytest.raises(ValueError, match=r"\(n, 16\)"):
        Codebooks(np.zeros((2, 4, 16))).distortions(np.zeros((5, 15), np.float32))
