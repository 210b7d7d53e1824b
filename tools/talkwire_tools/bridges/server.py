"""What the bridges share: a TCP port that admits only listed peers, and a daemon behind it."""

import asyncio
import ipaddress
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from talkwire.client.asynchronous import AsyncClient
from talkwire.errors import TalkwireError
from talkwire_tools.bridges.private_daemon import private_daemon
from talkwire_tools.signals import on_stop
from talkwire_tools.spool import spooled_output
from talkwire_tools.terminal import note

Session = Callable[[AsyncClient, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
"""Serves one connection, and deals with its peer's faults."""
MAX_CONNECTIONS = 500
_POLL_S = 0.1
_SWITCH_S = 0.001
"""How long the client's thread waits for the GIL of a busy event loop, each time that it has let go of it."""


def host_and_port(url: str, option: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.scheme == "tcp" and parts.hostname and parts.port is not None:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise TalkwireError(f"{option} takes tcp://HOST:PORT, not {url}")


def bound_socket(url: str, beyond_loopback: str | None) -> socket.socket:
    """`beyond_loopback` is the reason why other machines must not reach it, if there is one."""
    host, port = host_and_port(url, "--bind")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if beyond_loopback and not ipaddress.ip_address(address[0]).is_loopback:
            raise TalkwireError(f"{url} can be reached from other machines, and {beyond_loopback}")
        bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise TalkwireError(f"cannot listen on {url}: {cause}; choose another --bind") from error
    return bound


class Endpoint:
    """A bound port. The protocols have no authentication, so a peer's address is all there is to go by."""

    def __init__(self, url: str, allow: Iterable[str]) -> None:
        try:
            self._allowed = [ipaddress.ip_network(entry, strict=False) for entry in allow]
        except ValueError as error:
            raise TalkwireError(f"--allow takes an address or ADDRESS/BITS: {error}") from error
        unguarded = "this protocol has no authentication; name each peer with --allow ADDRESS"
        self.socket = bound_socket(url, None if self._allowed else unguarded)
        self.url = f"{url.rpartition(':')[0]}:{self.socket.getsockname()[1]}"

    def admits(self, peer: str) -> bool:
        address = ipaddress.ip_address(peer)
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in self._allowed) if self._allowed else address.is_loopback


@contextmanager
def bridging(
    speakers: Path | None, connect: str | None, private_port: int | None = None
) -> Iterator[tuple[str, threading.Event]]:
    """Yields the daemon's address, which is a private one's without `connect`, and the event to stop at.

    A signal sets that event, and so does the failure of a private daemon.
    """
    if connect and speakers:
        raise TalkwireError("give --speakers for a file or --connect for a daemon, not both")
    sys.setswitchinterval(_SWITCH_S)
    stop = threading.Event()
    with spooled_output(), ExitStack() as stack:
        if not connect:
            from talkwire_nodes.speaker.store import Store

            store = Store(speakers)
            note(f"starting a private daemon, with {len(store.speakers())} enrolled in {store.path}")
            connect = stack.enter_context(private_daemon(speakers, stop.set, private_port))
        with on_stop(stop.set):
            yield connect, stop


def serve(
    endpoint: Endpoint,
    session: Session,
    speakers: Path | None,
    connect: str | None,
    key: Path | None,
    private_port: int | None = None,
) -> None:
    """Serve until a signal, through the daemon at `connect` or else for as long as a private one lives."""
    with bridging(speakers, connect, private_port) as (url, stop):
        asyncio.run(_serve(endpoint, session, url, key, stop))


async def _serve(
    endpoint: Endpoint, session: Session, url: str, key: Path | None, stop: threading.Event
) -> None:
    sessions = set[asyncio.Task[None]]()

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await session(daemon, reader, writer)
        except* BrokenPipeError:  # nobody reads our results any longer
            stop.set()
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not (peer := writer.get_extra_info("peername")):
            writer.close()
        elif not endpoint.admits(peer[0]):
            note(f"refused {peer[0]}; to admit it, add --allow {peer[0]}")
            writer.close()
        elif len(sessions) >= MAX_CONNECTIONS:
            note(f"refused {peer[0]}: {MAX_CONNECTIONS} connections are open, which is the limit")
            writer.close()
        else:
            sessions.add(task := asyncio.create_task(attend(reader, writer)))
            task.add_done_callback(sessions.discard)

    async with AsyncClient(url, key) as daemon:
        server = await asyncio.start_server(accept, sock=endpoint.socket)
        note(f"the bridge is ready at {endpoint.url}")
        while not stop.is_set():
            await asyncio.sleep(_POLL_S)
        server.close()
        for task in sessions:
            task.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)
