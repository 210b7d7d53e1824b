"""`talkwire listen`."""

import math
import threading
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from talkwire.errors import TalkwireError
from talkwire.text import describe_gap
from talkwire_tools.commands.options import Bitrate, Connect, Device, Force, Json, Key
from talkwire_tools.events import show_event
from talkwire_tools.signals import on_stop
from talkwire_tools.terminal import check_output, note


def listen(
    stream: Annotated[str, Argument(metavar="STREAM", help="The name that its sender gave it.")],
    connect: Connect = None,
    play: Annotated[bool, Option("--play", help="Play it.")] = False,
    out: Annotated[
        Path | None, Option("--out", metavar="FILE", help="Record it; - is standard output.")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Wait for the stream to begin.")] = False,
    bitrate: Bitrate = None,
    json: Json = False,
    key: Key = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Follow a stream at a daemon: who is talking and, if asked, the audio."""
    from talkwire.client.blocking import Client
    from talkwire.client.core import RECONNECT_S
    from talkwire.client.nodes import items_until

    if play and out:
        raise TalkwireError("give --play or --out, not both")
    if json and str(out) == "-":
        raise TalkwireError("--json and `--out -` would share standard output; record to a file")
    if out:
        check_output(out, force, *filter(None, [key]))
    sink, stopping = None, threading.Event()
    with Client(connect, key, math.inf if play else RECONNECT_S) as client:
        if play or out:
            from talkwire_tools.audio_sink import AudioSink

            record = {"type": "record", "path": str(out), "force": force}
            sink = AudioSink(record if out else {"type": "playback", "device": device})
        receive = None if sink is None else "packets" if bitrate else "as_sent"
        listener = client.listen(stream, wait, receive=receive, bitrate=bitrate)  # type: ignore[arg-type]
        note(f"{'waiting for' if wait else 'following'} {stream}")
        losses = []
        with on_stop(stopping.set), closing(sink) if sink else nullcontext():
            for item in items_until(listener, stopping.is_set):
                if isinstance(item, dict):
                    _show(item, json, listener.live, audio_on_stdout=str(out) == "-")
                    if out and not listener.live and (loss := _loss(item)):
                        losses.append(loss)
                elif sink:
                    sink.take(item, stream, listener.live)
    if losses:
        raise TalkwireError(f"the recording of {stream} is not whole: {'; '.join(losses)}")


def _show(event: dict[str, Any], json: bool, live: bool, audio_on_stdout: bool) -> None:
    if not audio_on_stdout:
        show_event(event, json, provisional=live)
    elif event["type"] == "gap":
        note(describe_gap(event))


def _loss(event: dict[str, Any]) -> str | None:
    """What the event says was lost on the way here. A gap at the source is part of the stream."""
    if event["type"] == "gap" and event["samples"] and event["cause"] in ("listener", "reconnect"):
        return describe_gap(event)
    return event.get("reason") if event["type"] == "end" else None
