"""The parts of a stream's interface that never wait, and so serve both clients."""

from typing import Any, Self

from talkwire.client.receiving import Receiving
from talkwire.client.sending import Sending


class View:
    _handle: Receiving

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    @property
    def live(self) -> bool:
        """The stream's source cannot wait."""
        return self._handle.live

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.close()


class SenderView(View):
    _handle: Sending

    @property
    def acknowledged(self) -> int:
        """The position up to which the daemon has dealt with the audio."""
        return self._handle.acknowledged

    @property
    def connected(self) -> bool:
        """False while the client is trying to reach the daemon again."""
        return self._handle.connection.is_up

    def take_recovery_request(self) -> bool:
        """True once for each time that a decoder has asked for the encoder's `recover`."""
        with self._handle.lock:
            wanted, self._handle.recovery_wanted = self._handle.recovery_wanted, False
        return wanted
