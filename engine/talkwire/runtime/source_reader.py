"""Runs a `Source` on a thread of its own, and passes its blocks to the graph as credit allows."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from talkwire.errors import node_failure
from talkwire.frames import Block, Event, Format
from talkwire.graph.wiring import NodeSpec
from talkwire.node import Source
from talkwire.runtime.flow_control import Flow, FlowControl
from talkwire.text import describe_gap

log = logging.getLogger(__name__)
_BLOCKS_AHEAD = 8
"""How many of a file's blocks may wait, and how many more may be on their way."""
_STOP_PATIENCE_S = 1.0
"""A source that is stuck in a read is left behind after this."""


class SourceReader:
    def __init__(self, spec: NodeSpec, flow_control: FlowControl, wake: Callable[[], None]) -> None:
        self.name, self.flow_control, self._wake = spec.name, flow_control, wake
        try:
            spec.type.prepare(spec.settings)
            self._source: Source = spec.type(spec.settings)
        except Exception as error:
            raise node_failure(self.name, error) from error
        self._waiting: deque[Format | Block | Exception | None] = deque()
        """What the source has yielded or raised. None follows the last item."""
        self._changed = threading.Condition()
        self._dropped = False
        self._format: Format | None = None
        self._flow: Flow | None = None
        self._give_up_at = float("inf")
        self._thread = threading.Thread(target=self._read, name=f"talkwire-{self.name}", daemon=True)
        self._exhausted = False
        flow_control.on_gap = self._log_gap

    @property
    def finished(self) -> bool:
        return self._exhausted and not self.flow_control.flows

    def start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def stop(self) -> None:
        self._give_up_at = min(self._give_up_at, time.monotonic() + _STOP_PATIENCE_S)
        self._source.stopping.set()
        with self._changed:
            self._changed.notify()

    def close(self) -> None:
        self.stop()
        if self._thread.is_alive():
            self._thread.join(max(0.0, self._give_up_at - time.monotonic()))

    def step(self) -> bool:
        """Send one waiting item, if there is credit for it."""
        if self._exhausted or not self._has_credit():
            return False
        with self._changed:
            if not self._waiting and time.monotonic() < self._give_up_at:
                return False
            item = self._waiting.popleft() if self._waiting else None
            dropped, self._dropped = self._dropped, False
            if len(self._waiting) == 1:  # the thread then reads in bursts, as each switch to it is dear
                self._changed.notify()
        try:
            if isinstance(item, Exception):
                raise item
            if isinstance(item, Block):
                self._send(item, "overload" if dropped else "source")
            else:
                self._end_stream()
                self._format, self._exhausted = item, item is None
        except Exception as error:
            raise node_failure(self.name, error) from error
        self.flow_control.tick()
        return True

    def _has_credit(self) -> bool:
        flow, limit_s = self._flow, self._source.max_delay_s
        if flow and limit_s:
            return flow.position - flow.done < limit_s * flow.stream.format.rate
        return len(self.flow_control.in_flight) < _BLOCKS_AHEAD

    def _open(self, position: int) -> Flow:
        if self._format is None:
            raise ValueError("a source must yield its format before any block")
        self._flow = self.flow_control.open(
            self.name, self._format, position, bool(self._source.max_delay_s), {}
        )
        return self._flow

    def _send(self, block: Block, cause: str) -> None:
        flow = self._flow or self._open(0 if cause == "overload" else block.position)
        self.flow_control.push_block(flow, block, cause)

    def _end_stream(self) -> None:
        if self._format:
            flow = self._flow or self._open(0)
            self.flow_control.end(flow)
        self._flow = None

    def _log_gap(self, flow: Flow, gap: Event) -> None:
        log.warning("%s: %s", self.name, describe_gap(gap))

    def _read(self) -> None:
        rate, last = 0, None
        try:
            for item in self._source.read():
                rate = item.rate if isinstance(item, Format) else rate
                self._queue(item, rate)
                if self._source.stopping.is_set():
                    break
        except Exception as error:
            last = error
        self._waiting.append(last)
        self._wake()

    def _queue(self, item: Format | Block, rate: int) -> None:
        """A file waits for room. A live source cannot, so it drops the blocks that have waited too long."""
        waiting, limit_s = self._waiting, self._source.max_delay_s
        with self._changed:
            if limit_s is None:
                self._changed.wait_for(lambda: len(waiting) < _BLOCKS_AHEAD or self._source.stopping.is_set())
            elif isinstance(item, Block):
                first = next((i for i, old in enumerate(waiting) if isinstance(old, Block)), len(waiting))
                while first < len(waiting) and _too_old(waiting[first], item.position - limit_s * rate):
                    del waiting[first]
                    self._dropped = True
            waiting.append(item)
            if len(waiting) > 1:
                return
        self._wake()


def _too_old(item: object, oldest_position: float) -> bool:
    return isinstance(item, Block) and item.position < oldest_position
