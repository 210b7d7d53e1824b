"""The same work on many files: in this process, in several, or on a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from talkwire.errors import TalkwireError
from talkwire.runtime.child_process import GRACE_S, exit_after
from talkwire_tools.signals import unwind_on_signals

Item = TypeVar("Item")
Result = TypeVar("Result")
_CONNECT_S = 5
_QUEUED_PER_THREAD = 4
_nodes_log = logging.getLogger("talkwire_nodes")


def reachable(files: Sequence[str], jobs: int, scheduler: str | None) -> list[str]:
    """The files by names that any worker can open, since a cluster's have working folders of their own."""
    if scheduler is None and jobs == 1:
        return list(files)
    if "-" in files:
        raise TalkwireError("standard input cannot be read with --jobs or --scheduler")
    return [str(Path(file).absolute()) for file in files]


def each(
    work: Callable[[Item], Result], items: Sequence[Item], jobs: int = 1, scheduler: str | None = None
) -> Iterator[Result | TalkwireError]:
    """What `work` returns for each item, in their order, or the TalkwireError that it raised.

    `work` must be picklable, such as a `functools.partial` of a module's function.
    """
    if scheduler is None and min(jobs, len(items)) <= 1:
        yield from (_attempt(work, item) for item in items)
        return
    with _cluster(scheduler) if scheduler else _processes(min(jobs, len(items))) as (executor, threads):
        pending: deque[Future[Any]] = deque()
        try:
            for item in items:
                pending.append(executor.submit(_attempt_in_worker, work, item))
                if len(pending) >= _QUEUED_PER_THREAD * threads:
                    yield _collect(pending.popleft())
            while pending:
                yield _collect(pending.popleft())
        finally:
            for future in pending:
                future.cancel()


def _attempt(work: Callable[[Item], Result], item: Item) -> Result | TalkwireError:
    try:
        return work(item)
    except TalkwireError as error:
        return TalkwireError(str(error))  # without its cause, which may not be picklable


class _Warnings(logging.Handler):
    """What this thread warns of, such as a file that may be cut off."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.lines.append(record.getMessage())


def _attempt_in_worker(
    work: Callable[[Item], Result], item: Item
) -> tuple[Result | TalkwireError, list[str]]:
    _nodes_log.addHandler(warnings := _Warnings())
    try:
        return _attempt(work, item), warnings.lines
    except SystemExit:
        pass
    finally:
        _nodes_log.removeHandler(warnings)
    os._exit(1)  # a signal has unwound the work; the pool would take that for a result, and begin the next


def _collect(future: Future[Any]) -> Any:
    """A worker's outcome, after logging its warnings in this process."""
    outcome, warnings = future.result()
    for line in warnings:
        _nodes_log.warning("%s", line)
    return outcome


@contextmanager
def _processes(count: int) -> Iterator[tuple[Executor, int]]:
    try:
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent) as pool:
            yield pool, count
    except BrokenExecutor as error:
        raise TalkwireError(
            "a worker process was killed, perhaps for want of memory; use fewer --jobs"
        ) from error


def _follow_parent() -> None:
    """Makes a worker unwind quietly on any stop signal, and when its parent is killed."""
    unwind_on_signals()
    signal.signal(signal.SIGINT, lambda number, frame: signal.raise_signal(signal.SIGTERM))

    def outlive_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_S)

    exit_after(outlive_parent)


@contextmanager
def _cluster(scheduler: str) -> Iterator[tuple[Executor, int]]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise TalkwireError("--scheduler needs Dask: pip install 'talkwire[cluster]'") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_S)
    except (OSError, ValueError) as error:
        raise TalkwireError(f"no Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_S)
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        except (TimeoutError, KilledWorker) as error:
            raise TalkwireError(f"the cluster at {scheduler} has no workers, or they die: {error}") from error
        except (ImportError, RuntimeError, CancelledError) as error:
            raise TalkwireError(
                f"the cluster at {scheduler} failed; check that it is up, and that the scheduler and every "
                f"worker have this release of Talkwire ({error!r:.200})"
            ) from error
