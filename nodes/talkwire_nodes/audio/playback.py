"""A loudspeaker as the sink of a graph."""

import logging
import time
from typing import Annotated

import numpy as np
from msgspec import Meta

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, Block, Floats, Stream
from talkwire_nodes.audio import devices, echo_reference
from talkwire_nodes.audio.jitter import JitterBuffer
from talkwire_nodes.dsp.resample import Resampler

_AHEAD_S = 0.3
"""How far audio that can wait is let ahead of the device."""
_REPORT_EVERY_S = 5.0
_log = logging.getLogger(__name__)


class PlaybackNode(node.Node):
    """Plays each stream. Live audio goes through a jitter buffer; other audio is made to wait."""

    class Settings(node.Settings, frozen=True):
        device: str | int | None = None
        """A number, a name or part of a name from `talkwire devices`. Default: the system's."""
        buffer_ms: Annotated[float, Meta(ge=1, le=1000)] = 30.0
        """The buffer to ask the device for. Raise it if the sound crackles on a busy machine."""
        margin_ms: Annotated[float, Meta(ge=0, le=2000)] = 10.0
        """Live audio is held this much longer than its recent jitter calls for."""

    inputs = {"audio": AUDIO}

    @classmethod
    def prepare(cls, settings: Settings) -> None:
        devices.find_device(settings.device, "output")
        Resampler(8_000, 16_000).flush()

    def start(self) -> None:
        self._device = devices.find_device(self.settings.device, "output")
        self._lost = False
        self._next_report_s = 0.0
        self._open()

    def process(self, port: str, block: Block) -> None:
        if self.stream.live:
            self._revive()
            if not self._lost:
                self._buffer.push(*block)
                self._report_skips()
            return
        step = round(_AHEAD_S * self.stream.format.rate)
        for first in range(0, len(block.data), step):
            self._wait_until_held(_AHEAD_S)
            self._buffer.push(block.position + first, block.data[first : first + step])

    def gap(self, stream: Stream) -> None:
        """The device stays open, and the buffer sees the jump in position."""

    def flush(self) -> None:
        try:
            if not self._lost:
                self._buffer.finish()
                self._wait_until_held(0)
                time.sleep(self._connection.buffer_s + 2 * devices.BLOCK_S)
        finally:
            self._connection.close()

    def _open(self) -> None:
        settings, stream = self.settings, self.stream
        self._connection = devices.Connection(self._device, "output", self._fill, settings.buffer_ms / 1000)
        self._buffer = JitterBuffer(
            stream.format.rate, self._connection.rate, stream.live, settings.margin_ms / 1000
        )
        self._reported_s = 0.0
        self._connection.start()
        self._called_s = time.monotonic()

    def _fill(self, frames: Floats, _: bool) -> None:
        samples = np.clip(self._buffer.pull(len(frames)), -1, 1)
        frames[:] = samples[:, None]
        echo_reference.announce(self._connection, samples)
        self._called_s = time.monotonic()

    def _has_stopped(self) -> bool:
        if time.monotonic() - self._called_s < devices.STALL_S:
            return False
        if not self._lost:
            time.sleep(5 * devices.BLOCK_S)  # it may be this whole process that was paused
        return time.monotonic() - self._called_s >= devices.STALL_S

    def _wait_until_held(self, most_s: float) -> None:
        while self._buffer.held_s > most_s:
            if self._has_stopped():
                self._lost = True
                if self.stream.live:
                    return
                raise TalkwireError(f"'{self._device.name}' has stopped playing; is it still connected?")
            time.sleep(devices.BLOCK_S)

    def _revive(self) -> None:
        """Reopen a device that has stopped, at most once in `STALL_S`."""
        if not self._has_stopped():
            return
        if not self._lost:
            _log.warning("'%s' has stopped; audio is dropped until it can be reopened", self._device.name)
        self._connection.close()
        self._lost, self._called_s = True, time.monotonic()
        try:
            self._device = devices.find_again(self._device)
            self._open()
        except TalkwireError:
            return
        self._lost = False
        _log.info("'%s' is open again", self._device.name)

    def _report_skips(self) -> None:
        skipped_s = self._buffer.skipped_s - self._reported_s
        if skipped_s and time.monotonic() >= self._next_report_s:
            _log.warning("%s: %.2f s of audio came too late to be played", self.stream.name, skipped_s)
            self._reported_s, self._next_report_s = self._buffer.skipped_s, time.monotonic() + _REPORT_EVERY_S
