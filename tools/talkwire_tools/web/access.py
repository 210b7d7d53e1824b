"""Who may do what: the tokens, and the hosts and origins under which the bridge answers."""

import base64
import binascii
import enum
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from talkwire.errors import Refused, TalkwireError
from talkwire_tools.web.refusals import note_if_socket, response_for

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[^:]+))(?::\d+)?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Right(enum.IntEnum):
    NONE = 0
    STREAMS = 1
    ALL = 2


_NEEDED = {
    "/v1/health": Right.NONE,
    "/v1/twilio": Right.NONE,  # it cannot set a header, so its adapter checks the token in `start`
    "/v1/stream": Right.STREAMS,
    "/v1/asterisk": Right.STREAMS,
    "/v1/freeswitch": Right.STREAMS,
}
"""Any other path of the API needs all rights. The page's files and the API's description need none."""


class Access:
    """`hosts` are the bridge's names beside loopback's, and `origins` the other sites that may use it."""

    def __init__(
        self, token: str, stream_token: str | None, hosts: Iterable[str], origins: Iterable[str]
    ) -> None:
        if token == stream_token:
            raise TalkwireError("TALKWIRE_STREAM_TOKEN must differ from TALKWIRE_TOKEN")
        self._rights = {token: Right.ALL} | ({stream_token: Right.STREAMS} if stream_token else {})
        self._hosts = {*_LOOPBACK_NAMES, *(host.lower() for host in hosts)}
        self.origins = {origin_of(url, "--origin") for url in origins}

    def right_of(self, token: str, needed: Right) -> Right:
        """Raises Refused unless it is at least `needed`."""
        given = token.encode(errors="replace")
        right = max(r * secrets.compare_digest(given, known.encode()) for known, r in self._rights.items())
        if right >= needed:
            return Right(right)
        if right:
            raise Refused("forbidden", "this token is for streams alone")
        raise Refused("token", "the token is wrong" if token else "send `Authorization: Bearer TOKEN`")

    def admit(self, connection: HTTPConnection) -> Right:
        """Raises Refused."""
        scope, host = connection.scope, connection.headers.get("host", "").lower()
        parts = _HOST.fullmatch(host)
        name = parts and (parts["v6"] or parts["name"])
        if name not in self._hosts and name != scope["server"][0].removeprefix("::ffff:"):
            raise Refused("host", f"this bridge is not called {host!r}; if it is, start it with --host")
        origin = connection.headers.get("origin")
        if not (origin is None or origin in self.origins or _is_own(origin, host, scope["scheme"])):
            raise Refused("origin", f"pages of {origin!r} may not use this bridge; see --origin and --proxy")
        needed = _NEEDED.get(scope["path"], Right.ALL if scope["path"].startswith("/v1") else Right.NONE)
        return self.right_of(_token_of(connection), needed)


def _is_own(origin: str, host: str, scheme: str) -> bool:
    """With a stated port the scheme cannot mean another site, and FreeSWITCH says `http` even over TLS."""
    its_scheme, _, authority = origin.lower().partition("://")
    has_port = host.rpartition(":")[2].isdigit()
    return authority == host and (has_port or its_scheme == scheme.replace("ws", "http"))


def _token_of(connection: HTTPConnection) -> str:
    """Asterisk can only send a password, and a browser's WebSocket only subprotocols."""
    scheme, _, value = connection.headers.get("authorization", "").partition(" ")
    match scheme.lower(), connection.scope.get("subprotocols"):
        case "bearer", _:
            return value.strip()
        case _, ["bearer", token]:
            return unquote(token)
        case "basic", _:
            with suppress(binascii.Error, ValueError):
                return base64.b64decode(value).decode().partition(":")[2]
    return ""


def origin_of(url: str, option: str) -> str:
    """As a browser spells it."""
    with suppress(ValueError, KeyError):
        parts = urlsplit(url.lower())
        default_port = _DEFAULT_PORTS[parts.scheme]
        if parts.hostname and parts.path in ("", "/") and (parts.port or default_port):
            return f"{parts.scheme}://{parts.netloc.removesuffix(f':{default_port}')}"
    raise TalkwireError(f"{option} takes an address with no path, such as https://example.org, not {url}")


class Guard:
    """Refuses a request before any of its body is read. An admitted one has its right in `state.right`."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        try:
            connection.state.right = self._access.admit(connection)
        except Refused as error:
            note_if_socket(connection, error)
            await response_for(error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)
