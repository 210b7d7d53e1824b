"""The client of a remote command."""

import math
from pathlib import Path

from talkwire.client.blocking import Client
from talkwire.protocol import DEFAULT_URL


def client_for(url: str | None, key: Path | None, forever: bool = False) -> Client:
    """With `forever`, it never gives up on a daemon that has gone away."""
    return Client(url or DEFAULT_URL, key, math.inf) if forever else Client(url or DEFAULT_URL, key)
