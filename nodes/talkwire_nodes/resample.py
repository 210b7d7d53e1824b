"""The node that converts sample rates."""

from collections.abc import Callable, Mapping

import numpy as np

from talkwire import node
from talkwire.frames import AUDIO, Batch, Format, Stream
from talkwire_nodes.dsp.resample import MAX_RATE, MIN_RATE, Resampler, check_rate
from talkwire_nodes.jit.state import with_row


class ResampleNode(node.BatchNode):
    """Converts each stream to a given sample rate. A stream that is already there passes untouched."""

    class Settings(node.Settings, frozen=True):
        rate: int | list[int] = 16_000
        """Hz. Given a list, a stream gets the lowest that is not below its own rate, or else the highest."""

        def __post_init__(self) -> None:
            if not self.rates or not all(MIN_RATE <= rate <= MAX_RATE for rate in self.rates):
                raise ValueError(f"expected a rate from {MIN_RATE} to {MAX_RATE} Hz, found {self.rate}")

        @property
        def rates(self) -> list[int]:
            return sorted(self.rate) if isinstance(self.rate, list) else [self.rate]

        def target(self, rate: int) -> int:
            return next((listed for listed in self.rates if listed >= rate), self.rates[-1])

    inputs = {"audio": AUDIO}
    outputs = {"audio": AUDIO}

    @classmethod
    def formats(cls, settings: Settings, source: Format) -> Mapping[str, Format]:
        if source.rate:
            check_rate(source.rate)
        elif len(settings.rates) > 1:
            return {"audio": AUDIO}
        return {"audio": AUDIO.at(settings.target(source.rate))}

    @classmethod
    def prepare(cls, settings: Settings) -> None:
        Resampler(8_000, 16_000).flush()

    def __init__(self, settings: Settings, emit: Callable[[str, Batch], None]) -> None:
        super().__init__(settings, emit)
        self._resamplers: dict[int, Resampler] = {}
        self._rates = np.zeros(1, np.int64)  # by stream; 0 for one that passes untouched

    def start(self, stream: Stream) -> None:
        self._rates = with_row(self._rates, stream.id)
        rate = stream.format.rate
        target = self.settings.target(rate)
        self._rates[stream.id] = 0 if rate == target else rate
        if rate != target:
            if rate not in self._resamplers:
                self._resamplers[rate] = Resampler(rate, target)
            self._resamplers[rate].reset(stream.id, stream.start)

    def process(self, port: str, batch: Batch) -> None:
        if not self._resamplers:
            self.emit("audio", batch)
            return
        rates = self._rates[batch.streams]
        present = set(rates.tolist())
        for rate in present:
            part = batch if len(present) == 1 else _select(batch, rates == rate)
            self.emit("audio", self._resamplers[rate].step(part) if rate else part)

    def flush(self, stream: int) -> None:
        if rate := int(self._rates[stream]):
            resampler = self._resamplers[rate]
            self._rates[stream] = 0
            if rate not in self._rates:
                del self._resamplers[rate]
            self.emit("audio", resampler.finish(stream))


def _select(batch: Batch, chosen: np.ndarray) -> Batch:
    sizes = np.diff(batch.bounds)
    bounds = np.concatenate(([0], np.cumsum(sizes[chosen])))
    samples = batch.data[batch.bounds[0] : batch.bounds[-1]][np.repeat(chosen, sizes)]
    return Batch(batch.streams[chosen], batch.positions[chosen], bounds, samples)
