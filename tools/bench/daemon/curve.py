"""The client's end of a CurveZMQ connection (ZeroMQ RFCs 23 and 26) on a plain socket.

With a thousand connections libzmq costs a load generator as much as it costs the daemon, and the two share
the machine. This does the same on the wire with one system call for each message, and no second thread.
"""

import secrets
import socket
import struct

from nacl._sodium import ffi, lib  # `nacl.bindings` takes longer to check its arguments than to encrypt
from nacl.public import Box, PrivateKey, PublicKey
from zmq.utils import z85

from talkwire.protocol import MAX_MESSAGE_BYTES
from talkwire.protocol.keys import KeyPair

_GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"CURVE".ljust(52, b"\0")
_LONG, _COMMAND = 2, 4
"""Flags of a frame."""
_MAC_BYTES = 16
_message_head = struct.Struct(">BQ8sQ").pack
_scratch = ffi.new("unsigned char[]", 4 * MAX_MESSAGE_BYTES)
_scratch_bytes = ffi.buffer(_scratch)
_seal, _unseal = lib.crypto_box_easy_afternm, lib.crypto_box_open_easy_afternm


class CurveClient:
    """A DEALER, connected to a daemon that has the same `key`."""

    def __init__(self, url: str, key: KeyPair) -> None:
        host, _, port = url.removeprefix("tcp://").rpartition(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._key = self._shake_hands(PrivateKey(z85.decode(key.secret)))
        self._count = 2
        """The latest nonce. The handshake took two."""
        self._unread = b""

    def send(self, message: bytes) -> None:
        self._count += 1
        size = len(message) + 1
        head = _message_head(_LONG, 16 + _MAC_BYTES + size, b"\7MESSAGE", self._count)
        _seal(_scratch, b"\0" + message, size, b"CurveZMQMESSAGEC" + head[-8:], self._key)
        self.socket.sendall(head + _scratch_bytes[: _MAC_BYTES + size])

    def receive(self) -> list[bytes]:
        """The messages that the next read completes. It waits if the socket has nothing."""
        if not (data := self.socket.recv(1 << 16)):
            raise SystemExit("the daemon dropped a connection")
        data, messages = self._unread + data, []
        while len(data) > 9:
            start, size = (9, int.from_bytes(data[1:9])) if data[0] & _LONG else (2, data[1])
            if len(data) < start + size:
                break
            nonce = b"CurveZMQMESSAGES" + data[start + 8 : start + 16]
            if _unseal(_scratch, data[start + 16 : start + size], size - 16, nonce, self._key):
                raise SystemExit("the daemon sent a message that does not decrypt")
            messages.append(_scratch_bytes[1 : size - 16 - _MAC_BYTES])
            data = data[start + size :]
        self._unread = data
        return messages

    def _shake_hands(self, own: PrivateKey) -> bytes:
        """Returns the session's key."""
        daemon, transient = own.public_key, PrivateKey.generate()
        public, first, second = bytes(transient.public_key), (1).to_bytes(8), (2).to_bytes(8)
        self.socket.sendall(_GREETING)
        self._read(len(_GREETING))
        signature = Box(transient, daemon).encrypt(bytes(64), b"CurveZMQHELLO---" + first).ciphertext
        welcome = self._ask(b"\5HELLO\1\0" + bytes(72) + public + first + signature)
        offer = Box(transient, daemon).decrypt(welcome[24:], b"WELCOME-" + welcome[8:24])
        peer, cookie, nonce = PublicKey(offer[:32]), offer[32:], secrets.token_bytes(16)
        vouch = Box(own, peer).encrypt(public + bytes(daemon), b"VOUCH---" + nonce).ciphertext
        properties = {b"Socket-Type": b"DEALER", b"Identity": secrets.token_hex(8).encode()}
        metadata = b"".join(bytes([len(k)]) + k + len(v).to_bytes(4) + v for k, v in properties.items())
        session, credentials = Box(transient, peer), bytes(own.public_key) + nonce + vouch + metadata
        sealed = session.encrypt(credentials, b"CurveZMQINITIATE" + second).ciphertext
        if not self._ask(b"\x08INITIATE" + cookie + second + sealed).startswith(b"\5READY"):
            raise SystemExit("the daemon refused the key")
        return session.shared_key()

    def _ask(self, command: bytes) -> bytes:
        self.socket.sendall(bytes([_COMMAND | _LONG]) + len(command).to_bytes(8) + command)
        return self._read(self._read(2)[1])

    def _read(self, size: int) -> bytes:
        return self.socket.recv(size, socket.MSG_WAITALL)
