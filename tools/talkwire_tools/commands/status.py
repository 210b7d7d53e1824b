"""`talkwire status` and `talkwire monitor`."""

import math
import sys
import time

from talkwire.errors import TalkwireError
from talkwire_tools.commands.options import Connect, Json, Key
from talkwire_tools.terminal import result_json

_REFRESH_S = 0.2


def status(connect: Connect = None, key: Key = None, json: Json = False) -> None:
    """Show a daemon's streams, latency, missed deadlines, losses and the time in each node."""
    from talkwire.client.blocking import Client

    with Client(connect, key) as client:
        found = client.status()
    if json:
        result_json(found)
    else:
        from rich.console import Console

        from talkwire_tools.dashboard import dashboard

        Console().print(dashboard(found))


def monitor(connect: Connect = None, key: Key = None) -> None:
    """Watch a daemon: levels, who is talking, the load of each node and missed deadlines. Ctrl-C leaves."""
    from rich.live import Live
    from rich.text import Text

    from talkwire.client.blocking import Client
    from talkwire.text import printable
    from talkwire_tools.dashboard import dashboard

    if not sys.stdout.isatty():
        raise TalkwireError("monitor needs a terminal; `talkwire status` prints the same once")
    with Client(connect, key, math.inf) as client, Live(screen=True, auto_refresh=False) as live:
        try:
            while True:
                try:
                    live.update(dashboard(client.status(), live.console.height), refresh=True)
                except TalkwireError as error:
                    live.update(Text(f"{printable(error)}\ntrying again; Ctrl-C leaves"), refresh=True)
                time.sleep(_REFRESH_S)
        except KeyboardInterrupt:
            pass
