"""A client's connection to one daemon: a thread that owns the socket, and connects again when it must."""

import contextlib
import itertools
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import msgspec
import zmq
from zmq.utils.monitor import recv_monitor_message

from talkwire import protocol as p
from talkwire.client.handle import Handle
from talkwire.errors import Refused, TalkwireError
from talkwire.protocol.keys import KeyPair
from talkwire.protocol.sockets import DONTWAIT, LINGER_MS, Waker, connect_secure, new_context, send

_FIRST_RETRY_S, _LAST_RETRY_S = 0.05, 1.0
"""The pause between attempts doubles: a reload is over at once, and an absent daemon is not hammered."""
_HANDSHAKE_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_BROKEN = (
    zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | _HANDSHAKE_FAILED
)
_BYTES_A_MESSAGE = p.MAX_MESSAGE_BYTES // 2
"""A message is closed once it is this full, which leaves room for the block that filled it."""
_BLOCK_HEADER_BYTES = 24
_MESSAGES_PER_TURN = 64
"""So that a busy socket does not keep callers from the lock. A broken one is read to its end."""
_MANY_STREAMS, _GATHER_S = 40, 0.003
"""With so many streams, a turn of the thread lasts at least this long, so that blocks share messages."""
_decode = msgspec.msgpack.Decoder(p.FromDaemon).decode


@contextlib.contextmanager
def _monitored(socket: zmq.Socket) -> Iterator[zmq.Socket]:
    with socket.get_monitor_socket(_BROKEN, f"inproc://monitor-{secrets.token_hex(8)}") as monitor:
        try:
            yield monitor
        finally:
            socket.disable_monitor()  # an event for a closed monitor would block ZeroMQ's I/O thread for good


class Connection:
    """Handles are touched only under `lock`, by this thread and by the caller's."""

    def __init__(self, url: str, key: KeyPair, reconnect_s: float) -> None:
        self.url, self._key, self.reconnect_s = url, key, reconnect_s
        self.lock = threading.RLock()
        self.handles: dict[int, Handle] = {}
        self.ids = itertools.count()
        self.is_up = False
        self.welcomed: Future[None] = Future()
        """The first attempt's outcome. It is not repeated."""
        self.welcomed.set_running_or_notify_cancel()
        self._outbox: list[p.Message] = []
        self._blocks: list[p.WireBlock] = []
        self._block_bytes = 0
        self._down_at = time.monotonic()
        self._closing = False
        self._final_error = TalkwireError("the client is closed")
        self._waker = Waker()
        self._thread = threading.Thread(target=self._work, name="talkwire-client", daemon=True)
        self._thread.start()

    def add(self, handle: Handle) -> None:
        with self.lock:
            if self._closing:
                raise self._final_error
            self.handles[handle.id] = handle
            if self.is_up:
                handle.connected()

    def post(self, message: p.Message) -> None:
        if self.is_up:
            self._outbox.append(message)
            self._block_bytes = _BYTES_A_MESSAGE  # later blocks must not join a message before this one
            if len(self._outbox) == 1:
                self._waker.wake()

    def post_block(self, block: p.WireBlock, size: int) -> None:
        """Blocks that are waiting together share a message, whatever their streams."""
        if not self._outbox or self._block_bytes >= _BYTES_A_MESSAGE or len(self._blocks) == p.MAX_BLOCKS:
            self._blocks = []
            self.post(p.Blocks(self._blocks))
            self._block_bytes = 0
        self._blocks.append(block)
        self._block_bytes += size + _BLOCK_HEADER_BYTES

    def close(self) -> None:
        with self.lock:
            self._closing = True
            self.post(p.Bye())
        self._waker.wake()
        self._thread.join()

    def _work(self) -> None:
        context, pause_s = new_context(), _FIRST_RETRY_S
        try:
            while not self._closing:
                try:
                    self._use_socket(context)
                except TalkwireError as cause:
                    if not self.welcomed.done():
                        self._final_error = cause
                        return
                    pause_s = _FIRST_RETRY_S if self.is_up else min(2 * pause_s, _LAST_RETRY_S)
                    self._went_down(cause)
                    zmq.zmq_poll([(self._waker.fileno(), zmq.POLLIN)], int(1000 * pause_s))
                    self._waker.clear()
        except Exception as cause:
            self._final_error = TalkwireError(f"the connection to {self.url} failed: {cause!r}")
        finally:
            with self.lock:
                self._closing, self.is_up = True, False
                for handle in list(self.handles.values()):
                    handle.fail(self._final_error)
            if not self.welcomed.done():
                self.welcomed.set_exception(self._final_error)
            context.term()
            self._waker.close()

    def _went_down(self, cause: TalkwireError) -> None:
        with self.lock:
            was_up, self.is_up, now = self.is_up, False, time.monotonic()
            self._outbox.clear()
            if was_up:
                self._down_at = now
            for handle in list(self.handles.values()):
                patience_s = min(self.reconnect_s, handle.patience_s)
                if isinstance(cause, Refused) or now - max(self._down_at, handle.made_at) >= patience_s:
                    handle.fail(cause)
                elif was_up:
                    handle.disconnected()

    def _use_socket(self, context: zmq.Context) -> None:
        """One socket's life. Raises TalkwireError when it breaks."""
        with context.socket(zmq.DEALER) as socket, _monitored(socket) as monitor:
            socket.routing_id, socket.sndhwm = b"t" + secrets.token_bytes(16), 0
            connect_secure(socket, self.url, self._key, self._key.daemon or self._key.public)
            with contextlib.suppress(zmq.Again):  # the monitor is about to say why
                socket.send(p.encode(p.Hello(p.VERSION)), DONTWAIT)
            poller = zmq.Poller()
            for readable in (socket, monitor, self._waker.fileno()):
                poller.register(readable, zmq.POLLIN)
            heard_at = told_at = swept_at = time.monotonic()
            while True:
                ready, now = dict(poller.poll(int(500 * p.PING_S))), time.monotonic()
                if self._waker.fileno() in ready:
                    self._waker.clear()
                with self.lock:
                    if socket in ready or monitor in ready:
                        heard_at = now
                        self._receive(socket, sys.maxsize if monitor in ready else _MESSAGES_PER_TURN)
                    if self.is_up and now - swept_at > p.PING_S:
                        swept_at = now
                        for handle in list(self.handles.values()):
                            handle.tend()
                    if not self._outbox and now - told_at > p.PING_S:
                        self.post(p.Ping())
                    messages, self._outbox, closing = self._outbox, [], self._closing
                if monitor in ready:
                    raise self._breakage(recv_monitor_message(monitor)["event"])
                if now - heard_at > p.EXPIRY_S:
                    raise TalkwireError(f"the daemon at {self.url} has not answered for {p.EXPIRY_S:g} s")
                with contextlib.suppress(zmq.Again):  # the monitor is about to say why
                    for message in messages:
                        send(socket, p.encode(message), DONTWAIT)
                        told_at = now
                if closing:
                    socket.linger = LINGER_MS if self.is_up else 0
                    return
                if len(self.handles) >= _MANY_STREAMS:
                    time.sleep(max(0.0, now + _GATHER_S - time.monotonic()))

    def _breakage(self, event: Any) -> TalkwireError:
        if self.is_up:
            return TalkwireError(f"the connection to the daemon at {self.url} was lost")
        mend = "run `talkwire keygen NAME` on its machine, and give that file as --key"
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return Refused("forbidden", f"the daemon at {self.url} does not allow this key; {mend}")
        if event == zmq.EVENT_CONNECT_RETRIED:
            return TalkwireError(f"no daemon answers at {self.url}; start one with `talkwire run server`")
        return TalkwireError(f"{self.url} hung up: it is not the daemon that this key is for; {mend}")

    def _receive(self, socket: zmq.Socket, most: int) -> None:
        for _ in range(most):
            try:
                self._handle(_decode(socket.recv(DONTWAIT)))
            except zmq.Again:
                return
            except (msgspec.DecodeError, ValueError, LookupError) as error:
                raise Refused("malformed", f"the daemon at {self.url} sent nonsense: {error}") from None

    def _handle(self, message: p.FromDaemon) -> None:
        handles = self.handles
        match message:
            case p.Update(blocks, events, acks):
                for handle, position, data in blocks:
                    if handle in handles:
                        handles[handle].on_block(position, data)
                for handle, position in acks:
                    if handle in handles:
                        handles[handle].on_ack(position)
                for handle, event in events:
                    if handle in handles:
                        handles[handle].on_event(event)
            case p.Welcome():
                self.is_up = True
                for waiting in list(handles.values()):
                    waiting.connected()
                if not self.welcomed.done():
                    self.welcomed.set_result(None)
            case p.Bye() | p.Refusal("no_session"):
                raise TalkwireError(f"the daemon at {self.url} has stopped")
            case p.Refusal(code, text, None):
                raise Refused(code, text)
            case p.Refusal(code, text, int(handle)) if handle in handles:
                handles[handle].fail(Refused(code, text))
            case p.Opened() | p.Listening() | p.Audio() | p.Recover() | p.Reply() if message.id in handles:
                handles[message.id].on_message(message)
