"""A child process that leaves stop signals to its parent, and never outlives it.

The two hold the ends of a lifeline: a connection over which they may talk, and which the system closes when
the parent dies, however it does. The child leaves when its lifeline closes.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe

from talkwire.signals import STOP_SIGNALS

GRACE_S = 3.0
"""How long a child has for finalising its files, once its parent has gone."""


class ChildProcess:
    """Runs `python -m MODULE ARGUMENT...`. That module begins by calling `open_lifeline`."""

    def __init__(self, module: str, *arguments: str) -> None:
        self.lifeline, far_end = Pipe()
        command = [sys.executable, "-P", "-m", module, *arguments, str(far_end.fileno())]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # the child inherits this
        try:
            self.process = subprocess.Popen(command, pass_fds=[far_end.fileno()], env=environment)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            far_end.close()

    def quit(self) -> None:
        self.lifeline.close()

    def wait(self, timeout_s: float | None = None) -> bool:
        """After `quit`. A child that takes longer is killed, so the answer is always that it has ended."""
        try:
            self.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        return True


def open_lifeline() -> Connection:
    """In the child, which from now on ignores the signals that a terminal or systemd sends to the group."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    return Connection(int(sys.argv.pop()))


def exit_after(wait: Callable[[], object]) -> threading.Thread:
    """In a child that is busy with other things: a thread ends the process as soon as `wait` returns."""

    def watch() -> None:
        wait()
        os._exit(0)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    return thread
