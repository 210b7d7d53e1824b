"""The daemon's socket: who may come in, and a session for each who has."""

import time
from collections.abc import Iterator

import msgspec
import zmq

from talkwire import protocol as p
from talkwire.errors import Refused
from talkwire.protocol.sockets import DONTWAIT, LINGER_MS, SNDMORE, admit, bind_secure, new_context, send
from talkwire.server.access import AccessList
from talkwire.server.clients_node import ClientsNode
from talkwire.server.session import Session

_READ_S = 0.002
"""The longest that reading may hold up the streams that have been read."""
_MIN_ROUTING_ID_BYTES = 16
_MAX_SESSIONS = 20_000
"""Each takes a file descriptor, of which the `run` command asks the system for 32,768."""
_UNREAD_MESSAGES = 1000
"""A client that leaves this many unread is dropped, since the daemon never waits to write."""
_decode = msgspec.msgpack.Decoder(p.FromClient).decode


class Transport:
    def __init__(self, settings: ClientsNode.Settings) -> None:
        self.sessions: dict[bytes, Session] = {}
        self._to_flush: list[Session] = []
        self.dropped: list[Session] = []
        """Sessions that have closed, for the gateway to clear up."""
        self.refusals = 0
        self.is_drained = True
        """The latest `receive` left nothing waiting."""
        self._key, allowed_path = settings.credentials()
        self._access = AccessList(allowed_path, self._key.public)
        self._context = new_context()
        self._context.set(zmq.MAX_SOCKETS, 16)
        admit(self._context, lambda key: key in self._access.rights())
        self.socket = self._context.socket(zmq.ROUTER)
        self.socket.router_mandatory = True
        self.socket.sndhwm = _UNREAD_MESSAGES
        self.socket.rcvhwm = 16  # for each peer, so that a flood waits in its sender's memory
        self.socket.backlog = 4096  # every client connects at once after a restart
        # Above the stated limit, so that a message a little too large is refused by name and not by silence.
        self.socket.maxmsgsize = 4 * p.MAX_MESSAGE_BYTES
        self.socket.handshake_ivl = int(1000 * p.EXPIRY_S)
        try:
            self.url = bind_secure(self.socket, settings.bind, self._key)
        except BaseException:
            self.close()
            raise

    def receive(self) -> Iterator[tuple[Session, p.FromClient]]:
        """The waiting messages that are well formed and belong to a session, one peer after another."""
        recv, sessions, now = self.socket.recv, self.sessions, time.monotonic()
        until, self.is_drained = now + _READ_S, False
        while now < until:
            try:
                route = recv(DONTWAIT)
            except zmq.Again:
                self.is_drained = True
                return
            frame, session = recv(0, False), sessions.get(route)
            try:
                message = self._read(frame)
                if session is None:
                    self._greet(route, frame, message)
                else:
                    session.heard_at = now
                    yield session, message
            except Refused as error:
                self.refusals += 1
                self._send(route, p.Refusal(error.code, str(error), _id_in(frame, error)))
            now = time.monotonic()

    def flush(self) -> None:
        for session in self._to_flush:
            session.flush()
        self._to_flush.clear()

    def drop(self, session: Session) -> None:
        if not session.closed:
            session.closed = True
            del self.sessions[session.route]
            self.dropped.append(session)

    def dismiss(self, session: Session) -> None:
        session.send(p.Bye())
        self.drop(session)

    def sweep(self) -> None:
        """Ping quiet peers, and dismiss the silent ones and those whose key or rights have changed."""
        now, rights = time.monotonic(), self._access.rights()
        for session in list(self.sessions.values()):
            if now - session.heard_at > p.EXPIRY_S or rights.get(session.key) != session.rights:
                self.dismiss(session)
            elif now - session.told_at > p.PING_S / 2:
                session.send(p.Ping())

    def close(self) -> None:
        self.socket.close(LINGER_MS)
        self._context.term()

    def _send(self, route: bytes, message: p.Message) -> None:
        """Drops the session of a peer that has gone, or has stopped reading."""
        try:
            send(self.socket, route, DONTWAIT | SNDMORE)
            send(self.socket, p.encode(message), DONTWAIT)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            if session := self.sessions.get(route):
                self.drop(session)

    def _read(self, frame: zmq.Frame) -> p.FromClient:
        if frame.more:
            while self.socket.recv(copy=False).more:
                pass
            raise Refused("malformed", "a message is one frame")
        if len(frame) > p.MAX_MESSAGE_BYTES:
            raise Refused("too_large", f"a message may have {p.MAX_MESSAGE_BYTES} bytes, not {len(frame)}")
        try:
            return _decode(frame.buffer)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise Refused("malformed", str(error)[:200]) from None

    def _greet(self, route: bytes, frame: zmq.Frame, message: p.FromClient) -> None:
        if not isinstance(message, p.Hello):
            raise Refused("no_session", "begin with hello; an earlier session may have expired")
        if message.version != p.VERSION:
            raise Refused("version", f"this daemon speaks version {p.VERSION} of the protocol")
        # A routing id that could be guessed would let another key step into a broken connection's session.
        if len(route) < _MIN_ROUTING_ID_BYTES:
            raise Refused("malformed", f"set a routing id of {_MIN_ROUTING_ID_BYTES} or more random bytes")
        if len(self.sessions) >= _MAX_SESSIONS:
            raise Refused("capacity", f"the daemon has its limit of {_MAX_SESSIONS} connections")
        key = str(frame.get("User-Id"))
        if (rights := self._access.rights().get(key)) is None:
            raise Refused("forbidden", "this key is no longer allowed")
        session = self.sessions[route] = Session(route, key, rights, self._send, self._to_flush.append)
        session.send(p.Welcome(p.VERSION, rights))


class _Addressed(msgspec.Struct):
    id: p.Id | None = None


def _id_in(frame: zmq.Frame, error: Refused) -> int | None:
    """So that the client can tell which of its requests was malformed."""
    try:
        return msgspec.msgpack.decode(frame.buffer, type=_Addressed).id if error.code == "malformed" else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
