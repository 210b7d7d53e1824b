"""Samples to packets, for one stream or many."""

from importlib import import_module
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from talkwire.errors import TalkwireError
from talkwire.frames import Batch, Floats
from talkwire.samples import as_array
from talkwire_nodes.codec.coding import (
    MAX_BYTES,
    MAX_SAMPLES,
    EncoderSettings,
    Mode,
    Predictor,
    Tune,
    checked,
)
from talkwire_nodes.codec.compiled import Array, entry, f32, record
from talkwire_nodes.codec.states import States

_WAITING = record(samples=("f4", MAX_SAMPLES), count="i8", packet_samples="i8", position="i8")
_TINY = 2.0**-30


@entry
def _fill_packets(
    waiting: Array, streams: Array, bounds: Array, data: Array, whole: Array, positions: Array, packets: Array
) -> int:
    """Move whole packets of samples, clipped to full scale, into `whole`. Returns the samples moved."""
    written = 0
    for i in range(len(streams)):
        state = waiting[streams[i]]
        new = data[bounds[i] : bounds[i + 1]]
        for n in range(state.count):
            whole[written + n] = state.samples[n]
        joined = whole[written + state.count :]
        for n in range(len(new)):
            joined[n] = min(max(new[n], f32(-1)), f32(1)) if abs(new[n]) > _TINY else 0
        count, state.count = divmod(state.count + len(new), state.packet_samples)
        positions[i], packets[i + 1] = state.position, packets[i] + count
        state.position += count * state.packet_samples
        written += count * state.packet_samples
        for n in range(state.count):
            state.samples[n] = whole[written + n]
    return written


class Encoders:
    """Encodes any number of streams, each known by a small number."""

    def __init__(self, settings: EncoderSettings) -> None:
        self.settings = settings
        self._mode = import_module(f"talkwire_nodes.codec.{settings.mode}.encoding")
        self.constants = self._mode.constants()
        self.states, self._waiting = States(self._mode.ENCODER), States(_WAITING)
        self.reconstruction: Floats = np.empty(0, np.float32)
        """What a decoder makes of the packets from the last `step`."""

    def start(self, stream: int, rate: int, position: int = 0, bitrate: float | None = None) -> None:
        coding = self.settings.coding(rate)
        waiting = self._waiting.fresh(stream)
        waiting["packet_samples"], waiting["position"] = coding.packet_samples, position
        self._mode.start(self.states.fresh(stream), coding, self.settings, bitrate or self.settings.bitrate)
        self.recover(stream)

    def recover(self, stream: int) -> None:
        self.states.array["recover"][stream] = True

    def step(self, batch: Batch) -> Batch:
        streams = batch.streams
        whole = np.empty(len(batch.data) + MAX_SAMPLES * len(streams), np.float32)
        positions, bounds = np.empty(len(streams), np.int64), np.zeros(len(streams) + 1, np.int64)
        count = _fill_packets(
            self._waiting.array, streams, batch.bounds, batch.data, whole, positions, bounds
        )
        payload, ends = np.empty(bounds[-1] * MAX_BYTES, np.uint8), np.zeros(bounds[-1] + 1, np.int64)
        self._mode.encode_streams(self.states.array, streams, bounds, whole, payload, ends, *self.constants)
        self.reconstruction = whole[:count]
        joined = payload[: ends[-1]].tobytes()
        return Batch(
            streams, positions, bounds, [joined[start:end] for start, end in pairwise(ends.tolist())]
        )

    def finish(self, stream: int, limit: float = np.inf) -> Batch:
        """The last packet, filled up with silence, if there is one and it ends by position `limit`."""
        waiting = self._waiting.array[stream]
        fits = waiting["position"] + waiting["packet_samples"] <= limit
        padding = -waiting["count"] % waiting["packet_samples"] if fits else 0
        return self.step(Batch.one(stream, 0, np.zeros(padding, np.float32)))


class Encoder:
    """Turns mono floating-point samples into one packet of bytes for each 10 ms.

    The packets do not depend on how the samples are cut into calls.

    Args:
        rate: The sample rate, 8000 or 16000 Hz.
        bitrate: In kbit/s, from 12 to 64. By default 16 at 8 kHz, and 32 at 16 kHz.
        mode: `standard`, or `paper` for the coding paper's codec.
        tune: What the standard mode maximises: `perceived` quality or `snr`.
        effort: From 1 to 3: how many ways of coding each packet the standard mode searches.
        bits: Bits a sample in the paper's mode, from 2 to 5.
        predictor: The paper's predictor: `rbf1`, `rbf2`, `committee` or `lpc`.
        delta: Whether the paper's predictor is fed with deltas as well as samples.

    Raises:
        TalkwireError: If a setting is out of range, or belongs to the other mode.
    """

    def __init__(
        self,
        rate: int,
        bitrate: float | None = None,
        mode: Mode = "standard",
        tune: Tune = "perceived",
        effort: int = 1,
        bits: int = 4,
        predictor: Predictor = "committee",
        delta: bool = False,
    ) -> None:
        standard = {"bitrate": bitrate, "mode": mode, "tune": tune, "effort": effort}
        paper = {"bits": bits, "predictor": predictor, "delta": delta}
        settings = checked(EncoderSettings, "the encoder's settings", standard | paper)
        self.coding = settings.coding(rate)
        """What the decoder needs."""
        self.streams = Encoders(settings)
        self.streams.start(0, rate)

    def process(self, samples: ArrayLike) -> list[bytes]:
        """The packets that these samples complete. Samples beyond full scale, which is 1, are clipped."""
        array = as_array(samples)
        if array.ndim != 1 or (array.dtype.kind != "f" and array.size):
            raise TalkwireError(
                f"expected mono float samples with a full scale of 1, found {array.dtype} {array.shape}"
            )
        if array.dtype != np.float32 or not array.flags.carray:
            array = np.array(array, np.float32)
        if not np.isfinite(array).all():
            raise TalkwireError("the samples hold NaN or infinity; replace those with 0")
        return self.streams.step(Batch.one(0, 0, array)).data

    def flush(self) -> list[bytes]:
        """A packet for any samples that are waiting, filled up with silence."""
        return self.streams.finish(0).data

    def recover(self) -> None:
        """Make the next packet one from which a decoder is exact, whatever it has missed."""
        self.streams.recover(0)

    @property
    def reconstruction(self) -> Floats:
        """What a decoder makes of the packets from the last call."""
        return self.streams.reconstruction
