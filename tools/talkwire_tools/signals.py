"""What Ctrl-C, SIGTERM and SIGHUP do to a command. None ends it without unwinding its stack."""

import math
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from talkwire.signals import HANGUP, STOP_SIGNALS

_REPEAT_S = 0.5
"""A closing terminal and `timeout` both signal twice. Signals this close together are one request."""
_SIGNALLED_STATUS = 128
"""Plus the signal's number, as a shell reports it."""


class _StopHandler:
    """Calls `finish` at the first request, if there is one. Any other request raises in the main thread."""

    def __init__(self, finish: Callable[[], None] | None = None) -> None:
        self._finish, self._asked_at = finish, -math.inf

    def __call__(self, number: int, frame: object) -> None:
        if time.monotonic() - self._asked_at < _REPEAT_S:
            return
        self._asked_at = time.monotonic()
        finish, self._finish = self._finish, None
        if finish:
            finish()
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
        else:
            raise SystemExit(_SIGNALLED_STATUS + number)


def unwind_on_signals() -> None:
    """From now on SIGTERM and SIGHUP run `finally` and `with` blocks, as Ctrl-C does."""
    handler = _StopHandler()
    for number in _heeded():
        if number != signal.SIGINT:
            signal.signal(number, handler)


def hold_hangup() -> None:
    """Keep a SIGHUP waiting until `on_stop` or `on_hangup` has said what it means."""
    if HANGUP:
        signal.pthread_sigmask(signal.SIG_BLOCK, [HANGUP])


def on_stop(finish: Callable[[], None] | None = None, hangup: bool = True) -> AbstractContextManager[None]:
    """The first signal calls `finish`, which makes the block end in its own way. The next one unwinds."""
    return _handling([number for number in _heeded() if hangup or number != HANGUP], _StopHandler(finish))


def on_hangup(action: Callable[[], None]) -> AbstractContextManager[None]:
    return _handling([HANGUP] if HANGUP else [], lambda number, frame: action())


def _heeded() -> list[signal.Signals]:
    """Under `nohup`, SIGHUP stays ignored."""
    return [n for n in STOP_SIGNALS if n != HANGUP or signal.getsignal(n) != signal.SIG_IGN]


@contextmanager
def _handling(numbers: Iterable[signal.Signals], handler: Callable[[int, object], None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        if HANGUP and HANGUP in before:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [HANGUP])
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
