"""A daemon's status, laid out for a terminal."""

from datetime import timedelta
from typing import Any

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from talkwire.text import printable

_BAR_CELLS = 12
_FLOOR_DB = -60


def dashboard(status: dict[str, Any], height: int = 1_000_000) -> Group:
    """Within `height` lines. If not all fit, it keeps the busiest nodes and the streams with speech."""
    streams = sorted(status.get("open_streams", []), key=lambda stream: not stream["talking"])
    summary = _summary(status)
    room = max(2, height - len(summary) - 5)  # a blank line and a header for each table, and a last note
    busiest = sorted(status["nodes"], key=lambda name: -status["nodes"][name]["busy_s"])
    shown = busiest[: max(room // 2, room - len(streams))]
    nodes = [(name, node) for name, node in status["nodes"].items() if name in shown]
    streams = streams[: room - len(nodes)]
    parts: list[Any] = [*map(_text, summary), "", _nodes(nodes)]
    if streams:
        parts += ["", _streams(streams)]
    if unlisted := status["streams"] - len(streams):
        why = "" if "open_streams" in status else "; a key needs the right to listen to see them"
        parts.append(_text(f"{unlisted} streams are not shown{why}"))
    return Group(*parts)


def _summary(status: dict[str, Any]) -> list[str]:
    latency = ", ".join(f"{name} {ms:.1f} ms" for name, ms in status["latency_ms"].items() if ms is not None)
    lost = ", ".join(
        f"{status['lost_s'][cause]:.1f} s in {n} ({cause})" for cause, n in status["gaps"].items()
    )
    stalled = status.get("stalled_s", {})  # an older daemon does not say
    return [
        *(f"Fault: worker {name} has been silent for {silent_s:.0f} s" for name, silent_s in stalled.items()),
        f"Up {timedelta(seconds=round(status['uptime_s']))}. Streams {status['streams']}, "
        f"listeners {status['listeners']}, refusals {status['refusals']}, restarts {status['restarts']}",
        f"Latency: {latency or 'no live audio in the last 10 s'}",
        f"Missed deadlines: {status['missed_deadlines']:,} of {status['blocks']:,} live blocks took over "
        f"{status['deadline_ms']:g} ms",
        f"Gaps: {lost or 'none'}",
        *([] if status.get("threshold") is None else [f"Threshold: {status['threshold']:g}"]),
    ]


def _nodes(nodes: list[tuple[str, dict[str, Any]]]) -> Table:
    table = _table("node", "worker", "load", ">", ">time")
    for name, node in nodes:
        cells = name, node["worker"], _bar(node["load"]), f"{node['load']:.1%}", f"{node['busy_s']:.1f} s"
        table.add_row(*map(_text, cells))
    return table


def _streams(streams: list[dict[str, Any]]) -> Table:
    table = _table("stream", ">time", "level", ">dB", "talking", ">confidence")
    for stream in streams:
        level_db = max(_FLOOR_DB, _FLOOR_DB if stream["level_db"] is None else stream["level_db"])
        unnamed = f"(voice {stream['voice']})" if stream.get("voice") else "(unknown)"
        undecided = "..." if stream["confidence"] is None else unnamed
        cells = (
            stream["name"] or "(no name)",
            timedelta(seconds=round(stream["time"])),
            _bar(1 - level_db / _FLOOR_DB),
            f"{level_db:.0f}",
            (stream["speaker"] or undecided) if stream["talking"] else "",
            f"{stream['confidence']:.2f}" if stream["speaker"] else "",
        )
        table.add_row(*map(_text, cells))
    return table


def _table(*headers: str) -> Table:
    """A header that begins with > is of a column of numbers."""
    columns = (
        Column(
            header.lstrip(">"), justify="right" if header[0] == ">" else "left", no_wrap=True, max_width=17
        )
        for header in headers
    )
    return Table(*columns, box=None, pad_edge=False)


def _bar(share: float) -> str:
    return ("#" * round(_BAR_CELLS * min(share, 1))).ljust(_BAR_CELLS, ".")


def _text(value: object) -> Text:
    return Text(printable(value), no_wrap=True, overflow="ellipsis")
