"""`talkwire listen`."""

import threading
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.options import Bitrate, Connect, Device, Force, Json, Key
from talkwire_tools.events import show_event
from talkwire_tools.signals import on_stop
from talkwire_tools.terminal import check_output, note

if TYPE_CHECKING:
    from talkwire.client.blocking import Listener
    from talkwire.client.handle import Item
    from talkwire.frames import Event

_POLL_S = 0.2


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
    from talkwire_tools.remote import client_for

    if play and out:
        raise TalkwireError("give --play or --out, not both")
    if json and str(out) == "-":
        raise TalkwireError("--json and `--out -` would share standard output; record to a file")
    if out:
        check_output(out, force)
    outlet, stopping = None, threading.Event()
    with client_for(connect, key, forever=play) as client:
        if play or out:
            from talkwire_tools.outlet import Outlet

            outlet = Outlet.to_file(out, force) if out else Outlet.to_device(device)
        receive = None if outlet is None else "packets" if bitrate else "as_sent"
        listener = client.listen(stream, wait, receive=receive, bitrate=bitrate)  # type: ignore[arg-type]
        note(f"{'waiting for' if wait else 'following'} {stream}")
        losses = []
        with on_stop(stopping.set), closing(outlet) if outlet else nullcontext():
            for item in _items(listener, stopping):
                if isinstance(item, dict):
                    _show(item, json, listener.live, audio_on_stdout=str(out) == "-")
                    if out and not listener.live and (loss := _loss(item)):
                        losses.append(loss)
                elif outlet:
                    outlet.take(item, stream, listener.live)
    if losses:
        raise TalkwireError(f"the recording of {stream} is not whole: {'; '.join(losses)}")


def _items(listener: "Listener", stopping: threading.Event) -> Iterator["Item"]:
    while not stopping.is_set():
        try:
            item = listener.get(_POLL_S)
        except TimeoutError:
            continue
        if item is None:
            return
        yield item


def _show(event: "Event", json: bool, live: bool, audio_on_stdout: bool) -> None:
    if not audio_on_stdout:
        show_event(event, json, provisional=live)
    elif event["type"] == "gap":
        note(_missing(event))


def _loss(event: "Event") -> str | None:
    """What the event says was lost on the way here. A gap at the source is part of the stream."""
    if event["type"] == "gap" and event["samples"] and event["cause"] in ("listener", "reconnect"):
        return _missing(event)
    return event.get("reason") if event["type"] == "end" else None


def _missing(gap: "Event") -> str:
    return f"audio from {gap['time']:.3f} s to {gap['end']:.3f} s is missing ({gap['cause']})"
