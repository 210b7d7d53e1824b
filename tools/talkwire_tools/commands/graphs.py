"""`talkwire run` and `talkwire check`."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.identify import Threshold
from talkwire_tools.commands.options import Channel, Connect, Device, Json, Key, Set, Speakers
from talkwire_tools.events import show_event
from talkwire_tools.signals import on_hangup, on_stop
from talkwire_tools.terminal import note, result

if TYPE_CHECKING:
    from talkwire.graph import Graph

Config = Annotated[str, Argument(metavar="NAME|PATH", help="A shipped config, or a TOML file.")]


def run(
    config: Config,
    bind: Annotated[str | None, Option("--bind", metavar="URL", help="Where clients connect.")] = None,
    speakers: Speakers = None,
    json: Json = False,
    threshold: Threshold = None,
    device: Device = None,
    channel: Channel = None,
    connect: Connect = None,
    key: Key = None,
    settings: Set = None,
    worker: Annotated[
        str | None, Option("--worker", metavar="NAME", help="Run only this external worker.")
    ] = None,
) -> None:
    """Run a graph until it ends or is stopped: identify, server, codec-loop, intercom, distributed."""
    from talkwire.runtime.launch import serve_external
    from talkwire_tools.runs import load_graph, parse_settings

    given: dict[str, Any] = {"bind": bind, "scorer.threshold": threshold, "device": device}
    given |= {"channel": channel, "connect": connect, "key": key, **parse_settings(settings)}

    def load() -> "Graph":
        return load_graph(config, speakers, **given)

    graph = load()
    if worker:
        with on_stop():
            serve_external(graph, worker)
    elif graph.serves_clients:
        _serve(graph, load)
    else:
        _run(graph, json)


def _serve(graph: "Graph", reload: Callable[[], "Graph"]) -> None:
    if os.name != "posix":
        raise TalkwireError("the daemon does not run on Windows")
    import resource

    from talkwire_tools.daemon import new_daemon
    from talkwire_tools.spool import spooled_output

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # each connection takes a descriptor
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 15)), hard))
    daemon = new_daemon(graph)
    with on_stop(daemon.stop, hangup=False), on_hangup(lambda: daemon.reload(reload)), spooled_output():
        daemon.serve()


def _run(graph: "Graph", json: bool) -> None:
    from talkwire.runtime.run import Run

    running = Run(graph, restart=True)
    with on_stop(running.stop), running:
        note("running; Ctrl-C stops")
        for event in running.events():
            show_event(event, json, provisional=True)


def check(config: Config, speakers: Speakers = None, settings: Set = None) -> None:
    """Check a config without starting it, and print its graph and where each node runs."""
    from talkwire_tools.runs import load_graph, parse_settings

    graph = load_graph(config, speakers, **parse_settings(settings))
    try:
        graph.check_nodes()
        if graph.serves_clients:
            from talkwire.server.clients_node import clients_settings

            clients_settings(graph).credentials()
    except TalkwireError as error:
        raise TalkwireError(f"{config}: {error}") from None
    rows = [("node", "type", "runs in", "from"), *(_row(graph, name) for name in graph.nodes)]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    result(f"{config}: {graph.description or 'the graph is sound'}")
    for row in rows:
        result("  ".join([*map(str.ljust, row, widths), row[3]]).rstrip())


def _row(graph: "Graph", name: str) -> tuple[str, str, str, str]:
    worker, inputs = graph.worker_of(name), dict[str, None]()
    for origin, route in enumerate(graph.routes):
        hops = graph.hops(origin, graph.declared_format(origin))
        for edge in route:
            if edge.target.node == name:
                form = hops[name].formats[edge.target.name]
                several = len(graph.nodes[edge.source.node].type.outputs) > 1
                rate = f", {form.rate} Hz" if form.rate and form.kind != "events" else ""
                inputs[f"{edge.source if several else edge.source.node} ({form.kind}{rate})"] = None
    place = " ".join(filter(None, (graph.workers[worker].kind, worker, graph.workers[worker].address)))
    return name, graph.nodes[name].placement.type, place, ", ".join(inputs)
