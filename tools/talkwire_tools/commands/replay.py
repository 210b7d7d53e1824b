"""`talkwire replay`."""

import functools
import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Exit, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.identify import Files, Jobs, Scheduler, Threshold, loaded_model
from talkwire_tools.commands.options import Channel, Force, Json, RawRate, Realtime, Set, Speakers
from talkwire_tools.events import show_event
from talkwire_tools.terminal import check_outputs, note, result

if TYPE_CHECKING:
    from talkwire.frames import Event
    from talkwire.graph import Graph

_PLAYED_BLOCK_SAMPLES = 1024
_STDOUT = Path("-")


class _Job(NamedTuple):
    """One file's replay, which any process can carry out."""

    tables: dict[str, Any]
    name: str
    channel: int
    rttm: Path | None
    png: Path | None


def replay(
    files: Files,
    config: Annotated[str, Option("--config", metavar="NAME|PATH", help="The graph to run.")] = "identify",
    speakers: Speakers = None,
    json: Json = False,
    realtime: Realtime = False,
    rttm: Annotated[
        str | None,
        Option("--rttm", metavar="FILE", help="Write the turns; {name} is the input's name, - is stdout."),
    ] = None,
    png: Annotated[
        str | None, Option("--png", metavar="FILE", help="Draw the turns; takes {name} too.")
    ] = None,
    force: Force = False,
    threshold: Threshold = None,
    channel: Channel = None,
    rate: RawRate = None,
    settings: Set = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
) -> None:
    """Run files through a graph in place of its microphone, and show who spoke when."""
    from talkwire.graph.config import find_config
    from talkwire_nodes.speaker.rttm import rttm_lines
    from talkwire_tools.jobs import each, reachable
    from talkwire_tools.recordings import with_folders_opened
    from talkwire_tools.runs import load_graph, parse_settings

    if png == "-":
        raise TalkwireError("--png needs the name of a file")
    if json and rttm == "-":
        raise TalkwireError("--json and `--rttm -` would share standard output; give --rttm a file")
    files = with_folders_opened(files)
    paths = reachable(files, jobs, scheduler)
    source = {"type": "file", "channel": channel, "raw_rate": rate, "realtime": realtime}
    overrides = {"scorer.threshold": threshold, **parse_settings(settings)}
    graph = load_graph(config, speakers, source, **overrides)
    planned = [_plan(graph, path, rttm, png, force) for path in paths]
    _check_outputs(graph, planned, [find_config(config), *map(Path, files)], force)

    def show(index: int, event: "Event") -> None:
        if rttm == "-":
            for line in rttm_lines([event], planned[index].name, planned[index].channel):
                result(line)
        else:
            labelled = {"file": files[index], **event} if len(files) > 1 else event
            show_event(labelled, json, provisional=realtime)

    outcomes: Iterator[list[Event] | TalkwireError | None]
    if scheduler is not None or jobs > 1:
        outcomes = each(_collect, planned, jobs, scheduler)
    else:
        outcomes = each(lambda i: _replay(planned[i], functools.partial(show, i)), range(len(files)))
    failed = False
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, TalkwireError):
            note(outcome)
            failed = True
        else:
            for event in outcome or ():
                show(index, event)
    if failed:
        raise Exit(2)


def _plan(graph: "Graph", file: str, rttm: str | None, png: str | None, force: bool) -> _Job:
    from talkwire_nodes.speaker.store import Store

    nodes = {name: dict(table) for name, table in graph.tables["nodes"].items()}
    source = nodes[graph.sources[0]]
    source["path"] = file
    for name, spec in graph.nodes.items():
        if spec.placement.type == "playback":  # or Ctrl-C would wait for long blocks to be played
            source.setdefault("block_samples", _PLAYED_BLOCK_SAMPLES)
        if spec.placement.type == "scorer":
            nodes[name]["speakers"] = str(Store(spec.settings.speakers).path.absolute())
        if spec.placement.type == "record" and force:
            nodes[name]["force"] = True
    tables, channel = {**graph.tables, "nodes": nodes}, source.get("channel") or 1
    return _Job(tables, recording_name(file), channel, output_path(rttm, file), output_path(png, file))


def recording_name(file: str) -> str:
    return "stdin" if file == "-" else Path(file).stem


def output_path(pattern: str | None, file: str) -> Path | None:
    """Where an option's result for this input goes, if that is a file."""
    if pattern and pattern != "-":
        return Path(pattern.replace("{name}", recording_name(file))).absolute()
    return None


def _check_outputs(graph: "Graph", planned: list[_Job], inputs: list[Path], force: bool) -> None:
    from talkwire_tools.runs import node_paths

    outputs = [path for job in planned for path in (job.rttm, job.png) if path]
    check_outputs(outputs, force, inputs)
    for name, path in node_paths(graph, "record").items():
        if "{name}" not in str(path) and path != _STDOUT:
            check_outputs([path], force or graph.nodes[name].settings.force, inputs)
            outputs += [path] * len(planned)
    check_distinct(outputs)


def check_distinct(outputs: list[Path]) -> None:
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise TalkwireError("two results would go to one file; put {name} in its path, or rename an input")


def _collect(job: _Job) -> list["Event"]:
    events: list[Event] = []
    _replay(job, events.append)
    return events


def _replay(job: _Job, show: Callable[["Event"], None]) -> None:
    from talkwire.graph import Graph
    from talkwire.runtime.run import Run
    from talkwire_nodes.speaker.rttm import write_rttm
    from talkwire_tools.runs import without_node
    from talkwire_tools.timeline import plot_timeline

    graph, kept = Graph(job.tables), []
    _keep_model_loaded(graph)
    with without_node(graph.sources[0]):
        for event in Run(graph).events():
            show(event)
            if (job.rttm or job.png) and (event.get("final") or event["type"] == "end"):
                kept.append({key: value for key, value in event.items() if key != "scores"})
    if job.rttm:
        write_rttm(kept, job.name, job.rttm, job.channel)
    if job.png:
        plot_timeline(kept, job.png)
    gc.collect(1)  # a run's nodes refer to each other, and their arrays count too little to set this off


def _keep_model_loaded(graph: "Graph") -> None:
    """A scorer shares a model that its process holds, so it is loaded once for all the files."""
    from talkwire_nodes.speaker.store import Store

    for name, spec in graph.nodes.items():
        if spec.placement.type == "scorer" and graph.workers[graph.worker_of(name)].kind == "thread":
            store = Store(spec.settings.speakers)
            loaded_model(store.path, store.revision())
