"""A picture of who spoke when."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from talkwire.errors import TalkwireError
from talkwire.frames import Event
from talkwire.text import printable
from talkwire_nodes.outputs import whole_file

_MOST_INCHES = 40
_LABEL_CHARACTERS = 40


def require_matplotlib() -> None:
    try:
        import matplotlib.figure  # noqa: F401
    except ImportError:
        raise TalkwireError("a timeline needs matplotlib: pip install 'talkwire[plot]'") from None


def plot_timeline(events: Iterable[Event], path: Path | str) -> None:
    """Write a PNG with a row for each speaker, in order of first turn, and then for each unknown voice."""
    require_matplotlib()
    from matplotlib.figure import Figure

    turns: defaultdict[str | int | None, list[tuple[float, float]]] = defaultdict(list)
    duration_s = 0.0
    for event in events:
        duration_s = max(duration_s, event["time"])
        if event["type"] == "speaker" and event["final"]:
            who = event["speaker"] or event.get("voice")
            turns[who].append((event["start"], event["end"] - event["start"]))
    names = sorted(turns, key=lambda name: not isinstance(name, str))
    figure = Figure((10, min(1.2 + 0.4 * len(names), _MOST_INCHES)), layout="constrained")
    axes = figure.subplots()
    for row, name in enumerate(names):
        axes.broken_barh(turns[name], (row - 0.35, 0.7), color="0.7" if name is None else f"C{row % 7}")
    axes.set_yticks(range(len(names)), list(map(_label, names)), parse_math=False, usetex=False)
    axes.set(xlim=(0, duration_s or 1), ylim=(max(len(names), 1) - 0.5, -0.5), xlabel="seconds")
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    with whole_file(Path(path)) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # drawn as a box
        figure.savefig(file, format="png", dpi=110)


def _label(who: str | int | None) -> str:
    if isinstance(who, str):
        return printable(who)[:_LABEL_CHARACTERS]
    return "(unknown)" if who is None else f"(voice {who})"
