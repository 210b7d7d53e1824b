"""ZeroMQ sockets that are encrypted and admit only known keys, and a way to wake a thread that polls them."""

import contextlib
import socket
import threading
from collections.abc import Callable

import zmq
from zmq.utils import z85

from talkwire.errors import TalkwireError
from talkwire.protocol.keys import KeyPair, tcp_host

LINGER_MS = 500
"""How long a closing socket tries to deliver its last words. Others discard them at once."""
DONTWAIT, SNDMORE = int(zmq.DONTWAIT), int(zmq.SNDMORE)
send = zmq.backend.Socket.send
"""`send(socket, data, flags)`. With its usual wrapper and enums, pyzmq takes four times as long."""


def new_context() -> zmq.Context:
    context = zmq.Context()
    context.setsockopt(zmq.LINGER, 0)
    return context


def bind_secure(server: zmq.Socket, url: str, key: KeyPair) -> str:
    """Returns the address with its port filled in. The socket's context needs `admit`."""
    server.curve_server = True
    server.curve_secretkey = key.secret.encode()
    server.ipv6 = ":" in tcp_host(url)
    try:
        server.bind(url.replace("//localhost:", "//127.0.0.1:"))
    except zmq.ZMQError as error:
        mend = "; stop what holds it, or choose another port" if error.errno == zmq.EADDRINUSE else ""
        raise TalkwireError(f"cannot listen on {url}: {zmq.strerror(error.errno or 0)}{mend}") from None
    return server.getsockopt_string(zmq.LAST_ENDPOINT)


def connect_secure(client: zmq.Socket, url: str, key: KeyPair, server_public: str) -> None:
    client.curve_serverkey = server_public.encode()
    client.curve_publickey, client.curve_secretkey = key.public.encode(), key.secret.encode()
    client.ipv6 = ":" in tcp_host(url)
    try:
        client.connect(url)
    except zmq.ZMQError as error:
        raise TalkwireError(f"cannot connect to {url}: {zmq.strerror(error.errno or 0)}") from None


def admit(context: zmq.Context, is_known: Callable[[str], bool]) -> None:
    """Answer the context's ZAP requests (ZeroMQ RFC 27) until it ends. A peer's User-Id is its public key."""
    handler = context.socket(zmq.REP)
    handler.bind("inproc://zeromq.zap.01")

    def answer() -> None:
        with handler, contextlib.suppress(zmq.ContextTerminated):
            while True:
                version, request, _, _, _, mechanism, *credentials = handler.recv_multipart()
                public = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
                status = b"200" if is_known(public.decode()) else b"400"
                handler.send_multipart([version, request, status, b"", public, b""])

    threading.Thread(target=answer, name="talkwire-admit", daemon=True).start()


class Waker:
    """Wakes a thread that polls it. Any thread or signal handler may; it is readable until cleared."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # already full, or closed
            self._writer.send(b"\0")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._reader.recv(4096)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
