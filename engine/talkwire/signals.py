"""The signals that ask a program to stop."""

import signal

HANGUP: signal.Signals | None = getattr(signal, "SIGHUP", None)
"""Windows has none."""
STOP_SIGNALS = [number for number in (signal.SIGINT, signal.SIGTERM, HANGUP) if number]
