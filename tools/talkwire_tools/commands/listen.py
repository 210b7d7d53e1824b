"""`talkwire listen`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.options import Bitrate, Connect, Device, Force, Json, Key
from talkwire_tools.events import show_event
from talkwire_tools.terminal import check_output, note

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
    import threading

    from talkwire_tools.remote import client_for
    from talkwire_tools.runs import on_signals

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
        try:
            with on_signals(stopping.set, once=True):
                while not stopping.is_set():
                    try:
                        item = listener.get(_POLL_S)
                    except TimeoutError:
                        continue
                    if item is None:
                        break
                    if outlet and not isinstance(item, dict):
                        outlet.take(item, stream, listener.live)
                    elif isinstance(item, dict) and str(out) != "-":
                        show_event(item, json, provisional=listener.live)
                    elif isinstance(item, dict) and item["type"] == "gap":
                        note(f"audio from {item['time']:.3f} s to {item['end']:.3f} s is missing")
        finally:
            if outlet:
                outlet.close()
