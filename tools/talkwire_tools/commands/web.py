"""`talkwire web`."""

import ipaddress
import os
import re
import secrets
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.bridges import Bind
from talkwire_tools.commands.options import Connect, Key, Speakers
from talkwire_tools.terminal import note

_LEAST_TOKEN_CHARACTERS = 16
"""Where other machines can try one after another."""
_NEEDS_TLS = "voices and the token would travel in the clear; give --cert, or --proxy if a proxy provides TLS"


def web(
    bind: Bind = "tcp://127.0.0.1:8710",
    speakers: Speakers = None,
    connect: Connect = None,
    key: Key = None,
    cert: Annotated[
        Path | None, Option("--cert", metavar="FILE", help="Serve HTTPS with this PEM certificate.")
    ] = None,
    cert_key: Annotated[
        Path | None, Option("--cert-key", metavar="FILE", help="Its private key, unless in the same file.")
    ] = None,
    proxy: Annotated[
        str | None, Option("--proxy", metavar="URL", help="A proxy provides TLS, at this https:// address.")
    ] = None,
    host: Annotated[
        list[str] | None, Option("--host", metavar="NAME", help="A name under which peers reach the bridge.")
    ] = None,
    origin: Annotated[
        list[str] | None, Option("--origin", metavar="URL", help="Let the pages of this site use the bridge.")
    ] = None,
    max_upload: Annotated[
        float,
        Option("--max-upload", min=0.001, max=1e5, metavar="MB", help="The size of the largest upload."),
    ] = 250,
    timeout: Annotated[
        float, Option("--timeout", min=0.1, max=3600, metavar="S", help="How long a peer may stall.")
    ] = 20,
) -> None:
    """Serve a page, an HTTP API, WebSocket streams and telephone calls.

    The token is TALKWIRE_TOKEN, or a new one. TALKWIRE_STREAM_TOKEN sets a second, for streams alone.
    """
    if not all(map(find_spec, ("fastapi", "uvicorn", "uvloop", "websockets"))):
        raise TalkwireError("this needs the web extra; in Talkwire's folder, run: pip install '.[web]'")
    import uvloop

    import talkwire
    from talkwire.client.asynchronous import AsyncClient
    from talkwire.runtime.worker import freeze_heap
    from talkwire_tools.bridges.server import bound_socket, bridging, host_and_port
    from talkwire_tools.web.access import Access, origin_of
    from talkwire_tools.web.app import new_app
    from talkwire_tools.web.bridge import Bridge
    from talkwire_tools.web.calls.events import CallEvents
    from talkwire_tools.web.server import serve, tls_context
    from talkwire_tools.web.uploads import Uploads

    if cert_key and not cert:
        raise TalkwireError("--cert-key is the key of a certificate; give that as --cert")
    proxy = proxy and origin_of(proxy, "--proxy")
    if proxy and not proxy.startswith("https://"):
        raise TalkwireError(f"--proxy says that a proxy provides TLS, so it takes https://NAME, not {proxy}")
    tls = tls_context(cert, cert_key) if cert else None
    port = bound_socket(bind, None if tls or proxy else _NEEDS_TLS)
    address, number = port.getsockname()[:2]
    exposed = bool(proxy) or not ipaddress.ip_address(address).is_loopback
    given = _token("TALKWIRE_TOKEN", exposed)
    token = given or secrets.token_urlsafe(24)
    hosts, origins = [*(host or ()), host_and_port(bind, "--bind")[0]], [*(origin or ())]
    scheme = "https" if tls else "http"
    url = f"{scheme}{bind.removeprefix('tcp').rpartition(':')[0]}:{number}"
    public_url = proxy or (f"{scheme}://{host[0]}:{number}" if host else url)
    if proxy:
        hosts.append(str(urlsplit(proxy).hostname))
        origins.append(proxy)
    access = Access(token, _token("TALKWIRE_STREAM_TOKEN", exposed), hosts, origins)

    async def run() -> None:
        uploads = Uploads(round(max_upload * 1e6), timeout)
        store = None if connect else talkwire.Store(speakers).path.absolute()
        async with AsyncClient(daemon_url, key) as daemon, AsyncClient(daemon_url, key) as requests:
            app = new_app(Bridge(daemon, requests, store, access, uploads, CallEvents(stop.set), timeout))
            freeze_heap()
            port.listen()
            if not given:
                note(f"TALKWIRE_TOKEN is not set, so here is one for this run: {public_url}/#token={token}")
            note(f"the bridge is ready at {url}")
            try:
                await serve(app, port, tls, timeout, stop)
            finally:
                uploads.close()

    with port, bridging(speakers, connect) as (daemon_url, stop):
        uvloop.run(run())


def _token(variable: str, exposed: bool) -> str | None:
    """Taken out of the environment, so that no child process has it."""
    if not (token := os.environ.pop(variable, "").strip()):
        return None
    if not re.fullmatch(r"[!-~]+", token):
        raise TalkwireError(f"{variable} may hold only ASCII letters, digits and punctuation")
    if exposed and len(token) < _LEAST_TOKEN_CHARACTERS:
        raise TalkwireError(
            f"other machines could guess {variable}; give it at least {_LEAST_TOKEN_CHARACTERS} characters"
        )
    return token
