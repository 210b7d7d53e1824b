"""Serves the app with uvicorn, within limits on connections and on how long a peer may stall."""

import asyncio
import contextlib
import logging
import socket
import ssl
import threading
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from talkwire import protocol as p
from talkwire.errors import Refused, TalkwireError
from talkwire_tools.bridges.server import MAX_CONNECTIONS
from talkwire_tools.web.refusals import response_for

_SHUTDOWN_S = 5
"""Enough for the last verdicts of calls."""
_FULL = Refused("capacity", f"{MAX_CONNECTIONS} connections are open, which is the limit")
_FULL_HEAD = (
    b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n"
)
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = [
    ("Content-Security-Policy", _POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]


class _DropsStalledReaders(asyncio.Protocol):
    """uvicorn would keep the connection of a peer that reads nothing for ever, even after closing it."""

    transport: asyncio.Transport
    config: uvicorn.Config
    _stall: asyncio.TimerHandle

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall = asyncio.get_running_loop().call_later(self._timeout_s, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stall.cancel()

    @property
    def _timeout_s(self) -> float:
        return self.config.ws_ping_timeout or 0


class _WebSocket(_DropsStalledReaders, WebSocketsSansIOProtocol):
    pass


class _Http(_DropsStalledReaders, H11Protocol):
    """uvicorn counts connections only at a plain request, and waits for the head of one without end."""

    _idle: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_request()
        if len(self.connections) > MAX_CONNECTIONS:
            transport.write(_FULL_HEAD + response_for(_FULL).body)
            transport.close()

    def on_response_complete(self) -> None:
        self._await_request()  # which also bounds the time spent on the rest of a refused upload
        super().on_response_complete()

    def _await_request(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._idle = self.loop.call_later(self._timeout_s, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self in self.connections and (self.cycle is None or self.cycle.response_complete):
            self.transport.close()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stop: threading.Event) -> None:
        super().__init__(config)
        self._stop = stop

    def capture_signals(self) -> Any:
        return contextlib.nullcontext()

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        cause = (
            "they are not a PEM certificate and its key"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise TalkwireError(
            f"cannot use --cert {certificate} with --cert-key {key or certificate}: {cause}"
        ) from error
    return context


async def serve(
    app: ASGIApp, port: socket.socket, tls: ssl.SSLContext | None, timeout_s: float, stop: threading.Event
) -> None:
    async def until_stopped(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:  # uvicorn would print a traceback, and answer 500
            if scope["type"] == "http":
                await response_for(Refused("unavailable", "the bridge is stopping"))(scope, receive, send)

    config = uvicorn.Config(
        until_stopped,
        http=_Http,
        ws=_WebSocket,
        ws_max_size=p.MAX_MESSAGE_BYTES,
        ws_ping_interval=timeout_s,
        ws_ping_timeout=timeout_s,
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=_HEADERS,
        timeout_graceful_shutdown=_SHUTDOWN_S,
        ssl_context_factory=(lambda *_: tls) if tls else None,
    )
    await _Server(config, stop).serve([port])
