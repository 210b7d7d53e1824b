import numpy as np
import pytest

from talkwire_nodes.speaker.codebooks import Codebooks


def random_case(books, size, dimensions, frames):
    random = np.random.default_rng(books + size)
    shapes = (books, size, dimensions), (frames, dimensions)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def exhaustive(codes, frames):
    return np.square(frames[:, None, None].astype(np.float64) - codes).sum(3)


@pytest.mark.parametrize("books", [*range(10), 16, 19])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 15, 23), (32, 16, 300), (66, 13, 24), (4, 2, 0)])
def test_distortions_are_those_of_an_exhaustive_search(books, shape):
    codes, frames = random_case(books, *shape)
    distances, books = exhaustive(codes, frames), Codebooks(codes)
    np.testing.assert_allclose(books.distortions(frames), distances.min(2), rtol=1e-4, atol=1e-4)
    for book in range(len(codes)):
        np.testing.assert_array_equal(books.nearest(frames, book), distances[:, book].argmin(1))


def test_frames_at_any_distance_are_measured_truly():
    codes, frames = random_case(11, 32, 16, 400)
    frames *= np.geomspace(1, 1e9, len(frames), dtype=np.float32)[:, None]
    for some in (codes, 0 * codes):
        found = Codebooks(some).distortions(frames)
        np.testing.assert_allclose(found, exhaustive(some, frames).min(2), rtol=2e-3)


def test_a_frame_that_is_not_a_number_spoils_no_other():
    codes, frames = random_case(3, 8, 16, 9)
    expected = Codebooks(codes).distortions(frames)
    frames[4, 2] = np.nan
    np.testing.assert_array_equal(Codebooks(codes).distortions(frames)[::3], expected[::3])


def test_a_frame_has_the_same_distortions_beside_any_others():
    codes, frames = random_case(7, 32, 16, 100)
    frames[::7] *= 9
    books = Codebooks(codes)
    parts = [books.distortions(part) for part in np.split(frames, [0, 1, 2, 9, 40])]
    np.testing.assert_array_equal(np.concatenate(parts), books.distortions(frames))


def test_frames_of_the_wrong_width_never_reach_the_kernel():
    with pytest.raises(ValueError, match=r"\(n, 16\)"):
        Codebooks(np.zeros((2, 4, 16))).distortions(np.zeros((5, 15), np.float32))
