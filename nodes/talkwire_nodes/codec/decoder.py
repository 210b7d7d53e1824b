"""Packets to samples, for one stream or many."""

import functools
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from talkwire.errors import TalkwireError
from talkwire.frames import Batch, Floats
from talkwire_nodes.codec.coding import MAX_BYTES, Coding, check_rate
from talkwire_nodes.codec.states import States


def is_recovery_point(coding: Coding, packet: bytes) -> bool:
    """Whether a decoder is exact from this packet on, whatever came before."""
    return _module(coding.mode).is_recovery_point(coding, packet)


@functools.cache
def _module(mode: str) -> ModuleType:
    return import_module(f"talkwire_nodes.codec.{mode}.decoding")


class Decoders:
    """Decodes any number of streams of one mode, each known by a small number."""

    def __init__(self, mode: str) -> None:
        self._mode = _module(mode)
        self.constants = self._mode.constants()
        self.states = States(self._mode.DECODER)
        self._widest = 0
        self.flags: NDArray[np.uint8] = np.empty(0, np.uint8)
        """`EXACT`, `CONVERGING` or `CONCEALED` for each packet of the last `step`."""

    def start(self, stream: int, coding: Coding) -> None:
        self._widest = max(self._widest, coding.packet_samples)
        self._mode.start(self.states.fresh(stream), coding)

    def step(self, batch: Batch) -> Batch:
        """A packet that is None, or too long to be one, is lost."""
        packets = batch.data[batch.bounds[0] : batch.bounds[-1]]
        sizes = np.array([-1 if p is None or len(p) > MAX_BYTES else len(p) for p in packets], np.int64)
        payload = np.frombuffer(bytearray().join([p for p in packets if p and len(p) <= MAX_BYTES]), np.uint8)
        samples, self.flags = np.empty(len(sizes) * self._widest, np.float32), np.empty(len(sizes), np.uint8)
        bounds = np.zeros(len(batch.bounds), np.int64)
        self._mode.decode_streams(
            self.states.array,
            batch.streams,
            batch.bounds,
            payload,
            sizes,
            samples,
            bounds,
            self.flags,
            *self.constants,
        )
        return Batch(batch.streams, batch.positions, bounds, samples[: bounds[-1]])


class Decoder:
    """Turns packets into float32 samples. It may begin anywhere in a stream, and takes any bytes.

    Args:
        coding: The encoder's `coding`; or a sample rate, which stands for the standard mode at that rate.
    """

    def __init__(self, coding: Coding | int) -> None:
        if not isinstance(coding, Coding):
            check_rate(coding)
            coding = Coding(int(coding))
        self.coding = Coding.of(coding.format)
        self.streams = Decoders(self.coding.mode)
        self.streams.start(0, self.coding)

    def process(self, packets: Iterable[bytes | None]) -> Floats:
        """10 ms of samples for each packet. None stands for a lost one, which is concealed."""
        if isinstance(packets, bytes | bytearray):
            raise TalkwireError("expected a list of packets, found bytes; give one packet as [packet]")
        listed = list(packets) if isinstance(packets, Iterable) else [packets]
        if not all(packet is None or isinstance(packet, bytes | bytearray | memoryview) for packet in listed):
            raise TalkwireError("expected a list of packets, each of them bytes or None")
        return self.streams.step(Batch.one(0, 0, listed)).data

    @property
    def flags(self) -> NDArray[np.uint8]:
        """`EXACT`, `CONVERGING` or `CONCEALED` for each packet of the last call."""
        return self.streams.flags
