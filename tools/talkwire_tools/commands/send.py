"""`talkwire send`."""

import math
import threading
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.options import Bitrate, Channel, Connect, Device, Json, Key, RawRate, Realtime
from talkwire_tools.events import show_event
from talkwire_tools.signals import on_stop

if TYPE_CHECKING:
    from talkwire.client.blocking import Sender
    from talkwire.graph import Graph
    from talkwire.report import Output
    from talkwire.runtime.run import Run

_WIDE_BAND_KBPS = 24
"""From this bit rate, audio is coded at 16 kHz."""


def send(
    file: Annotated[
        str | None, Argument(metavar="FILE", help="An audio file, or - for standard input.")
    ] = None,
    mic: Annotated[bool, Option("--mic", help="Send the microphone until Ctrl-C.")] = False,
    connect: Connect = None,
    name: Annotated[str | None, Option("--name", metavar="STREAM", help="Lets others listen.")] = None,
    bitrate: Bitrate = None,
    packets_per_message: Annotated[
        int, Option("--packets-per-message", min=1, max=25, metavar="N", help="Each is 10 ms.")
    ] = 1,
    realtime: Realtime = False,
    json: Json = False,
    key: Key = None,
    device: Device = None,
    channel: Channel = None,
    rate: RawRate = None,
) -> None:
    """Stream audio to a daemon, and show who it hears."""
    from talkwire.client.blocking import Client
    from talkwire.client.core import RECONNECT_S
    from talkwire.client.nodes import events_to_end, open_like
    from talkwire.runtime.run import Run
    from talkwire_tools.runs import without_node

    if mic == (file is not None):
        raise TalkwireError("say `send FILE` or `send --mic`")
    if mic:
        source: dict[str, Any] = {"type": "capture", "device": device, "channel": channel}
    else:
        source = {"type": "file", "path": file, "channel": channel, "raw_rate": rate, "realtime": realtime}
    with Client(connect, key, math.inf if mic else RECONNECT_S) as client:
        run = Run(_graph(source, bitrate))
        outputs, failures = run.outputs(), list[Exception]()
        with without_node("source"):
            first = next(outputs)
        sender = open_like(client, name, first.stream, packets_per_message=packets_per_message)

        def send_audio() -> None:
            try:
                with without_node("source"):
                    _send_blocks(chain([first], outputs), sender, run)
            except Exception as error:
                failures.append(error)
            finally:
                outputs.close()
                sender.end()

        def stop() -> None:
            stopping.set()
            run.stop()

        stopping, thread = threading.Event(), threading.Thread(target=send_audio, daemon=True)
        thread.start()
        try:
            with on_stop(stop):
                for event in events_to_end(sender, hurried=stopping.is_set):
                    show_event(event, json, provisional=mic or realtime)
        finally:
            run.stop()
            sender.close()
            thread.join()
    if failures:
        raise failures[0]


def _graph(source: dict[str, Any], bitrate: float | None) -> "Graph":
    from talkwire.graph import Graph
    from talkwire.protocol import RATES

    speech_rates = [8000] if bitrate and bitrate < _WIDE_BAND_KBPS else [8000, 16000]
    rates = speech_rates if bitrate or source["type"] == "capture" else [*RATES]
    nodes = {"source": source, "resample": {"from": "source", "rate": rates}}
    if bitrate:
        nodes["encoder"] = {"from": "resample", "bitrate": bitrate}
    return Graph({"nodes": {**nodes, "report": {"from": [*nodes][-1]}}})


def _send_blocks(outputs: Iterator["Output"], sender: "Sender", run: "Run") -> None:
    for stream, port, block in outputs:
        if port != "events":
            sender.send(block.data, block.position)
            if sender.take_recovery_request():
                run.recover(stream)
