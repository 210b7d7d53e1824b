"""`talkwire replay`."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Exit, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.identify import Jobs, Scheduler, Threshold
from talkwire_tools.commands.options import Channel, Force, Json, RawRate, Realtime, Set, Speakers
from talkwire_tools.events import show_event
from talkwire_tools.terminal import check_output, note

if TYPE_CHECKING:
    from talkwire.frames import Event
    from talkwire.graph import Graph

_PLAYED_BLOCK_SAMPLES = 1024


class _Job(NamedTuple):
    """One file's replay, which any process can carry out."""

    tables: dict[str, Any]
    name: str
    rttm: Path | None
    png: Path | None


def replay(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Audio files, or - for standard input.")],
    config: Annotated[str, Option("--config", metavar="NAME|PATH", help="The graph to run.")] = "identify",
    speakers: Speakers = None,
    json: Json = False,
    realtime: Realtime = False,
    rttm: Annotated[
        str | None, Option("--rttm", metavar="FILE", help="Write the turns; {name} is the input's name.")
    ] = None,
    png: Annotated[str | None, Option("--png", metavar="FILE", help="Draw the turns; likewise.")] = None,
    force: Force = False,
    threshold: Threshold = None,
    channel: Channel = None,
    rate: RawRate = None,
    settings: Set = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
) -> None:
    """Run files through a graph in place of its microphone, and show who spoke when."""
    from talkwire_tools.jobs import each, reachable
    from talkwire_tools.runs import load_graph, parse_settings, require_speakers

    paths = reachable(files, jobs, scheduler)
    source = {"type": "file", "channel": channel, "raw_rate": rate, "realtime": realtime}
    overrides = {"scorer.threshold": threshold, **parse_settings(settings)}
    graph = load_graph(config, speakers, source, **overrides)
    require_speakers(graph)
    planned = [_plan(graph, path, rttm, png) for path in paths]
    _check_outputs(graph, planned, files, force)

    def show(file: str, event: "Event") -> None:
        show_event({"file": file, **event} if len(files) > 1 else event, json, provisional=realtime)

    outcomes: Iterator[list[Event] | TalkwireError | None]
    if scheduler is not None or jobs > 1:
        outcomes = each(_collect, planned, jobs, scheduler)
    else:
        outcomes = each(lambda i: _replay(planned[i], functools.partial(show, files[i])), range(len(files)))
    failed = False
    for file, outcome in zip(files, outcomes, strict=True):
        if isinstance(outcome, TalkwireError):
            note(outcome)
            failed = True
        else:
            for event in outcome or ():
                show(file, event)
    if failed:
        raise Exit(2)


def _plan(graph: "Graph", file: str, rttm: str | None, png: str | None) -> _Job:
    from talkwire_nodes.speaker.store import Store

    nodes = {name: dict(table) for name, table in graph.tables["nodes"].items()}
    nodes[graph.sources[0]]["path"] = file
    for name, spec in graph.nodes.items():
        if spec.placement.type == "playback":  # or Ctrl-C would wait for long blocks to be played
            nodes[graph.sources[0]].setdefault("block_samples", _PLAYED_BLOCK_SAMPLES)
        if spec.placement.type == "scorer":
            nodes[name]["speakers"] = str(Store(spec.settings.speakers).path.absolute())
    stem = "stdin" if file == "-" else Path(file).stem
    paths = (Path(pattern.replace("{name}", stem)).absolute() if pattern else None for pattern in (rttm, png))
    return _Job({**graph.tables, "nodes": nodes}, stem, *paths)


def _check_outputs(graph: "Graph", planned: list[_Job], files: list[str], force: bool) -> None:
    inputs = [Path(file) for file in files]
    recorded = [Path(spec.settings.path) for spec in graph.nodes.values() if spec.placement.type == "record"]
    for path in recorded:
        if path.exists():
            check_output(path, True, *inputs)
    outputs = [path for job in planned for path in (job.rttm, job.png) if path]
    outputs += [path for path in recorded if "{name}" not in str(path) and str(path) != "-"] * len(files)
    if len(set(outputs)) < len(outputs):
        raise TalkwireError("two results would go to one file; put {name} in its path, or rename an input")
    for path in set(outputs) - set(recorded):
        check_output(path, force, *inputs)


def _collect(job: _Job) -> list["Event"]:
    events: list[Event] = []
    _replay(job, events.append)
    return events


def _replay(job: _Job, show: Callable[["Event"], None]) -> None:
    from talkwire.graph import Graph
    from talkwire.run import Run
    from talkwire_nodes.speaker.rttm import write_rttm
    from talkwire_tools.runs import without_node
    from talkwire_tools.timeline import plot_timeline

    graph, kept = Graph(job.tables), []
    with without_node(graph.sources[0]):
        for event in Run(graph).events():
            show(event)
            if (job.rttm or job.png) and (event.get("final") or event["type"] == "end"):
                kept.append({key: value for key, value in event.items() if key != "scores"})
    if job.rttm:
        write_rttm(kept, job.name, job.rttm)
    if job.png:
        plot_timeline(kept, job.png)
