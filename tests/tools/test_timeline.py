import numpy as np
import pytest

from talkwire_tools.timeline import plot_timeline

image = pytest.importorskip("matplotlib.image")


def turn(speaker, start, end):
    return {"type": "speaker", "time": end, "speaker": speaker, "start": start, "end": end, "final": True}


def coloured(path, colour):
    """The rows and the columns of the pixels."""
    return np.nonzero((np.abs(image.imread(path)[..., :3] * 255 - colour) < 2).all(2))


def test_turns_are_drawn_in_their_speakers_rows_at_their_times(tmp_path):
    plot_timeline([turn("Ada", 0, 2), turn("Ben", 2, 8), {"type": "end", "time": 10}], tmp_path / "out.png")
    ada, ben = (coloured(tmp_path / "out.png", colour) for colour in ((31, 119, 180), (255, 127, 14)))
    assert ada[0].max() < ben[0].min() and ada[1].max() < ben[1].min()
    assert np.ptp(ben[1]) / np.ptp(ada[1]) == pytest.approx(3, abs=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "names", [[], [None], ["$\\frac{$", "李", "x" * 100, "\x1b[2J"], list(map(str, range(120)))]
)
def test_any_names_make_a_picture(tmp_path, names):
    plot_timeline([turn(name, i, i + 1) for i, name in enumerate(names)], tmp_path / "out.png")
    assert image.imread(tmp_path / "out.png").shape[0] <= 4400
