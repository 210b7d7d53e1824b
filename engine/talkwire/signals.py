"""The signals that ask a program to stop, and child processes that leave them to their parent."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

HANGUP: signal.Signals | None = getattr(signal, "SIGHUP", None)
"""Windows has none."""
STOP_SIGNALS = [number for number in (signal.SIGINT, signal.SIGTERM, HANGUP) if number]


@contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """A child that is started inside this block is safe from them until it calls `ignore_stop_signals`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def ignore_stop_signals() -> None:
    """A terminal or systemd signals the whole group. The parent answers for all, so that streams drain."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
