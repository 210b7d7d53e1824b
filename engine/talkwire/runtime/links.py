"""One worker's ZeroMQ links: an inbox, and a socket to the inbox of each worker that it writes to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import zmq

from talkwire.errors import TalkwireError
from talkwire.graph.config import WorkerConfig
from talkwire.protocol.keys import KeyPair, load_key
from talkwire.protocol.sockets import (
    DONTWAIT,
    LINGER_MS,
    admit,
    bind_secure,
    connect_secure,
    new_context,
    send,
)
from talkwire.runtime.messages import AnyMessage, Envelope
from talkwire.runtime.socket_folder import restore_folder

_RECONNECT_MS = 50
"""Half of ZeroMQ's default, since a worker that has just started waits this long for its first message."""
_ENVELOPES_PER_TURN = 16
"""So that a busy inbox does not keep a worker from its sources and its pulse."""


class Network(NamedTuple):
    """What the workers of one process share."""

    workers: Mapping[str, WorkerConfig]
    context: zmq.Context
    folder: Path | None
    """Private to the user; holds the `ipc` sockets."""
    key: KeyPair | None

    @classmethod
    def create(cls, workers: Mapping[str, WorkerConfig], folder: Path | None) -> "Network":
        if not any(worker.address for worker in workers.values()):
            return cls(workers, new_context(), folder, None)
        key, context = load_key(), new_context()
        admit(context, {key.public, *(w.public_key for w in workers.values() if w.public_key)}.__contains__)
        return cls(workers, context, folder, key)

    def url(self, worker: str, scheme: str) -> str:
        return f"{scheme}://{self.folder}/{list(self.workers).index(worker)}"

    def close(self) -> None:
        """Waits until every socket has been closed."""
        self.context.term()


class Outboxes:
    """Sends never block. The credit that sources wait for is what bounds the queues."""

    def __init__(self, sender: str, in_main_process: bool, network: Network) -> None:
        self._sender, self._in_main_process, self._network = sender, in_main_process, network
        self._sockets: dict[str, zmq.Socket] = {}
        self._waiting: dict[str, list[msgspec.Raw]] = defaultdict(list)
        self._sent: dict[str, int] = defaultdict(int)
        self._encode = msgspec.msgpack.Encoder().encode

    def post(self, worker: str, message: AnyMessage) -> None:
        self._waiting[worker].append(msgspec.Raw(self._encode(message)))

    def flush(self) -> None:
        while self._waiting:
            worker, messages = self._waiting.popitem()
            outbox = self._sockets.get(worker) or self._connect(worker)
            envelope = self._encode((self._sender, self._sent[worker], messages))
            try:
                send(outbox, envelope, DONTWAIT)
            except zmq.Again:  # the peer has closed for good; the count will tell its successor of the loss
                self.forget(worker)
            self._sent[worker] += 1

    def forget(self, worker: str) -> None:
        """Drop what is queued for a worker that died."""
        if outbox := self._sockets.pop(worker, None):
            outbox.close()

    def close(self) -> None:
        self.flush()
        for worker, outbox in self._sockets.items():
            outbox.close(LINGER_MS if self._network.workers[worker].address else 0)

    def _connect(self, worker: str) -> zmq.Socket:
        network, peer = self._network, self._network.workers[worker]
        outbox = self._sockets[worker] = network.context.socket(zmq.PUSH)
        outbox.sndhwm, outbox.reconnect_ivl = 0, _RECONNECT_MS
        if self._in_main_process and peer.kind == "thread":
            outbox.connect(network.url(worker, "inproc"))
        elif peer.address:
            assert network.key
            connect_secure(outbox, peer.address, network.key, peer.public_key or network.key.public)
        else:
            outbox.connect(network.url(worker, "ipc"))
        return outbox


class Links(Outboxes):
    def __init__(self, name: str, network: Network) -> None:
        super().__init__(name, network.workers[name].kind == "thread", network)
        self._expected: dict[str, int] = {}
        self._decode = msgspec.msgpack.Decoder(Envelope).decode
        self.inbox = network.context.socket(zmq.PULL)
        self.inbox.rcvhwm = 0
        self._ipc_url: str | None = None
        try:
            self.inbox.bind(network.url(name, "inproc"))
            if address := network.workers[name].address:
                assert network.key
                bind_secure(self.inbox, address, network.key)
            elif network.folder:
                self._ipc_url = network.url(name, "ipc")
                self._bind_ipc(self._ipc_url)
        except BaseException:
            self.inbox.close()
            raise

    def keep_reachable(self) -> None:
        """A cleaner of temporary files may take the socket's path, which a restarted worker connects to."""
        if self._ipc_url and not _ipc_path(self._ipc_url).exists():
            self._bind_ipc(self._ipc_url)

    def _bind_ipc(self, url: str) -> None:
        restore_folder(_ipc_path(url).parent)
        try:
            self.inbox.bind(url)
        except zmq.ZMQError as error:
            raise TalkwireError(f"cannot listen on {url}: {zmq.strerror(error.errno or 0)}") from None

    def receive(self) -> Iterator[tuple[list[AnyMessage], bool]]:
        """The messages of each waiting envelope, and whether any went missing before it."""
        for _ in range(_ENVELOPES_PER_TURN):
            try:
                envelope = self._decode(self.inbox.recv(DONTWAIT))
            except zmq.Again:
                return
            expected = self._expected.get(envelope.sender, envelope.count)
            self._expected[envelope.sender] = envelope.count + 1
            yield envelope.messages, envelope.count not in (0, expected)

    def close(self) -> None:
        super().close()
        self.inbox.close()


def _ipc_path(url: str) -> Path:
    return Path(url.removeprefix("ipc://"))
