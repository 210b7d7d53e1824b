"""A microphone as the source of a graph."""

import logging
import math
import queue
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, Block, Floats, Format
from talkwire_nodes.audio import devices
from talkwire_nodes.audio.echo import LOWEST_RATE
from talkwire_nodes.audio.echo_reference import EchoControl, listening
from talkwire_nodes.audio.mixer import Mixer
from talkwire_nodes.dsp.resample import MAX_RATE, MIN_RATE, Resampler

_MUTED_S = 5
_MOST_DRIFT = 1e-3
"""The share by which a device's clock may run slower than the system's."""
_POLL_S = 0.1
_LOOPBACK_HOLD_S = 0.04
_log = logging.getLogger(__name__)


class _Heard(NamedTuple):
    frames: Floats
    at_s: float
    after_loss: bool


def _finite(frames: Floats) -> Floats:
    return frames if np.isfinite(frames).all() else np.nan_to_num(frames, posinf=0, neginf=0)


class _Microphone:
    """One spell of a device being open: its blocks, queued until they are read, and its echo canceller."""

    def __init__(
        self,
        device: devices.Device,
        loopback: devices.Device | None,
        settings: "CaptureNode.Settings",
        rate: int | None,
    ) -> None:
        channel, buffer_s = settings.channel or 1, settings.buffer_ms / 1000
        if channel > device.inputs:
            raise TalkwireError(f"'{device.name}' has no channel {channel}; choose 1 to {device.inputs}")
        self.heard: queue.SimpleQueue[_Heard] = queue.SimpleQueue()
        self._most_blocks = math.ceil(settings.max_delay_s / devices.BLOCK_S)
        self._lost = False
        with ExitStack() as stack:
            self.connection = devices.Connection(
                device, "input", self._take, buffer_s, rate and max(rate, LOWEST_RATE), channel
            )
            stack.callback(self.connection.close)
            hold_s = _LOOPBACK_HOLD_S if loopback else 0.0
            self.echo = EchoControl(self.connection, settings.max_delay_s, hold_s)
            self.loopback_s = math.inf
            """When the loopback device last called."""
            if loopback:
                self._loopback = devices.Connection(loopback, "input", self._take_played, buffer_s)
                stack.callback(self._loopback.close)
                self._loopback.start()
                self.loopback_s = time.monotonic()
            elif settings.cancel_echo:
                listening.add(self.echo)
                stack.callback(listening.discard, self.echo)
            self.connection.start()
            self.close = stack.pop_all().close

    def _take_played(self, frames: Floats, _: bool) -> None:
        self.loopback_s = time.monotonic()
        self.echo.played(self._loopback, _finite(frames).mean(axis=1), self.loopback_s)

    def _take(self, frames: Floats, overflowed: bool) -> None:
        if self.heard.qsize() >= self._most_blocks:
            self._lost = True
        else:
            self.heard.put(_Heard(frames.copy(), time.monotonic(), self._lost or overflowed))
            self._lost = False


class _Timeline:
    """Gives blocks their positions. A device never says how much it lost, so that is read off the clock."""

    def __init__(self, rate: int) -> None:
        self._rate, self._position = rate, 0
        self._began_s = math.inf

    def resume(self, block_start_s: float) -> None:
        """Samples were lost before the block that starts at this time."""
        if self._position:
            self._position = max(self._position + 1, round((block_start_s - self._began_s) * self._rate))

    def place(self, samples: Floats, at_s: float) -> Block:
        block = Block(self._position, samples)
        self._position += len(samples)
        # A block can be late but never early, so the earliest are the truest.
        drift_s = _MOST_DRIFT * len(samples) / self._rate
        self._began_s = min(self._began_s + drift_s, at_s - self._position / self._rate)
        return block


class CaptureNode(node.Source):
    """Records a microphone as mono, in 10 ms blocks. A device that is lost is reopened, after a gap."""

    class Settings(node.Settings, frozen=True):
        device: str | int | None = None
        """A number, a name or part of a name from `talkwire devices`. Default: the system's."""
        channel: Annotated[int, Meta(ge=1)] | None = None
        """Use only this channel, from 1. Default: mix the first two."""
        rate: Annotated[int, Meta(ge=MIN_RATE, le=MAX_RATE)] | None = None
        """Hz. A device that refuses it is resampled. Default: the device's own."""
        buffer_ms: Annotated[float, Meta(ge=1, le=1000)] = 30.0
        """The buffer to ask the device for. Raise it if there are gaps on a busy machine."""
        max_delay_s: Annotated[float, Meta(ge=0.02, le=60)] = 1.0
        """Audio that has to wait longer than this for the graph becomes a gap."""
        cancel_echo: bool = True
        """Remove the sound of the `playback` nodes in this process. Turn it off with headphones."""
        loopback: str | int | None = None
        """An input device that records all that the loudspeaker plays, to remove other programs' sound."""

        def __post_init__(self) -> None:
            if self.loopback is not None and not self.cancel_echo:
                raise ValueError("loopback is for cancelling echo, and cancel_echo is false")

    outputs = {"audio": AUDIO}

    @classmethod
    def formats(cls, settings: Settings, source: Format) -> Mapping[str, Format]:
        return {"audio": AUDIO.at(settings.rate or 0)}

    @classmethod
    def prepare(cls, settings: Settings) -> None:
        devices.find_device(settings.device, "input")
        if settings.rate or settings.loopback is not None:
            Resampler(8_000, 16_000).flush()

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.max_delay_s = settings.max_delay_s
        self._zeros_s = 0.0

    def read(self) -> Generator[Format | Block, None, None]:
        """Closing the generator releases the device."""
        self._device = devices.find_device(self.settings.device, "input")
        loopback = self.settings.loopback
        self._loopback = None if loopback is None else devices.find_device(loopback, "input")
        if self._loopback == self._device:
            raise TalkwireError(f"'{self._device.name}' is the microphone, and cannot also be the loopback")
        Mixer(MIN_RATE, 2).process(np.zeros((1, 2), np.float32))  # compiles before the device opens
        first = _Microphone(self._device, self._loopback, self.settings, self.settings.rate)
        rate = self.settings.rate or first.connection.rate
        timeline = _Timeline(rate)
        microphone: _Microphone | None = first
        try:
            yield AUDIO.at(rate)
            while microphone:
                yield from self._blocks(microphone, timeline, rate)
                microphone.close()
                microphone = self._reopen(rate)
        finally:
            if microphone:
                microphone.close()

    def _blocks(self, microphone: _Microphone, timeline: _Timeline, rate: int) -> Iterator[Block]:
        """Until the device stops calling, or the node is stopped."""
        resampler, waited_s = Resampler(microphone.connection.rate, rate), 0.0
        mixer = Mixer(microphone.connection.rate, microphone.connection.channels)
        channel, fresh = self.settings.channel, True
        while not self.stopping.is_set():
            try:
                frames, at_s, after_loss = microphone.heard.get(timeout=_POLL_S)
            except queue.Empty:
                # Counted in polls, so that a pause of this whole process is not blamed on the device.
                waited_s += _POLL_S
                if waited_s < devices.STALL_S:
                    continue
                _log.warning("'%s' has stopped; trying to reopen it", self._device.name)
                return
            if self._loopback and at_s - microphone.loopback_s > devices.STALL_S:
                _log.warning("'%s' has stopped; trying to reopen it", self._loopback.name)
                return
            if after_loss or fresh:
                resampler.reset()
                timeline.resume(at_s - devices.BLOCK_S)
            waited_s, fresh = 0.0, False
            frames = _finite(frames)
            samples = frames[:, channel - 1].copy() if channel else mixer.process(frames)
            self._notice_muting(samples)
            yield timeline.place(resampler.process(microphone.echo.process(samples, at_s)), at_s)

    def _reopen(self, rate: int) -> _Microphone | None:
        while not self.stopping.wait(devices.RETRY_S):
            try:
                self._device = devices.find_again(self._device)
                self._loopback = self._loopback and devices.find_again(self._loopback)
                microphone = _Microphone(self._device, self._loopback, self.settings, rate)
            except TalkwireError:
                continue
            try:
                microphone.heard.get(timeout=devices.STALL_S)  # a device can open and still not run
            except queue.Empty:
                microphone.close()
                continue
            _log.info("'%s' is back", self._device.name)
            return microphone
        return None

    def _notice_muting(self, samples: Floats) -> None:
        if samples.any():
            self._zeros_s = -math.inf  # it works, and a noise gate may give zeros later
        self._zeros_s += devices.BLOCK_S
        if self._zeros_s >= _MUTED_S:
            self._zeros_s = -math.inf  # so that it warns only once
            _log.warning("'%s' gives only silence; is it muted, or is access denied?", self._device.name)
