"""The encoder and the decoder as nodes."""

import logging
from collections.abc import Callable, Mapping

import numpy as np

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, PACKETS, Batch, Format, Stream
from talkwire_nodes.codec.coding import MAX_BITRATE, MIN_BITRATE, RATES, Coding, EncoderSettings, Mode
from talkwire_nodes.codec.decoder import Decoder, Decoders
from talkwire_nodes.codec.encoder import Encoders
from talkwire_nodes.jit.state import with_row

_CONCEALED_PACKETS = 12
"""A concealment has faded out after so many. The rest of a gap is left missing."""
_log = logging.getLogger(__name__)


class EncoderNode(node.BatchNode):
    """Codes audio at 8 or 16 kHz into packets of 10 ms. A stream's own `bitrate` overrides the setting."""

    Settings = EncoderSettings
    inputs = {"audio": AUDIO}
    outputs = {"packets": PACKETS}

    @classmethod
    def formats(cls, settings: EncoderSettings, source: Format) -> Mapping[str, Format]:
        return {"packets": settings.coding(source.rate).format if source.rate else PACKETS}

    @classmethod
    def prepare(cls, settings: EncoderSettings) -> None:
        encoders = Encoders(settings)
        encoders.start(0, RATES[0])
        encoders.finish(0)

    def __init__(self, settings: EncoderSettings, emit: Callable[[str, Batch], None]) -> None:
        super().__init__(settings, emit)
        self._encoders = Encoders(settings)

    def start(self, stream: Stream) -> None:
        bitrate = stream.options.get("bitrate")
        if bitrate is not None and not (
            isinstance(bitrate, int | float) and MIN_BITRATE <= bitrate <= MAX_BITRATE
        ):
            _log.warning(
                "%s: ignored a bit rate that is not from %d to %d", stream.name, MIN_BITRATE, MAX_BITRATE
            )
            bitrate = None
        self._encoders.start(stream.id, stream.format.rate, stream.start, bitrate)

    def process(self, port: str, batch: Batch) -> None:
        self.emit("packets", self._encoders.step(batch))

    def recover(self, stream: int) -> None:
        self._encoders.recover(stream)

    def flush(self, stream: int) -> None:
        self.emit("packets", self._encoders.finish(stream))

    def gap(self, stream: Stream) -> None:
        self.emit("packets", self._encoders.finish(stream.id, stream.start))
        self.start(stream)


class DecoderNode(node.BatchNode):
    """Decodes packets of either mode. It conceals the start of a gap, and asks for a recovery point."""

    class Settings(node.Settings, frozen=True):
        modes: tuple[Mode, ...] = ("standard", "paper")
        """The modes that it accepts. The kernels of each are made ready before any stream starts."""

    inputs = {"packets": PACKETS}
    outputs = {"audio": AUDIO}

    @classmethod
    def formats(cls, settings: Settings, source: Format) -> Mapping[str, Format]:
        if source.rate and (mode := Coding.of(source).mode) not in settings.modes:
            raise TalkwireError(f"this decoder does not take mode `{mode}`; add that to its `modes`")
        return {"audio": AUDIO.at(source.rate)}

    @classmethod
    def prepare(cls, settings: Settings) -> None:
        for mode in settings.modes:
            Decoder(Coding(RATES[0], mode)).process([])

    def __init__(self, settings: Settings, emit: Callable[[str, Batch], None]) -> None:
        super().__init__(settings, emit)
        self._decoders: dict[str, Decoders] = {}
        self._codings: dict[int, Coding] = {}
        self._positions = np.zeros(1, np.int64)
        self._unsure: set[int] = set()
        """Streams whose next packet will show whether they need a recovery point."""

    def start(self, stream: Stream) -> None:
        coding = self._codings[stream.id] = Coding.of(stream.format)
        if coding.mode not in self._decoders:
            self._decoders[coding.mode] = Decoders(coding.mode)
        self._decoders[coding.mode].start(stream.id, coding)
        self._positions = with_row(self._positions, stream.id)
        self._positions[stream.id] = stream.start
        self._unsure.add(stream.id)

    def process(self, port: str, batch: Batch) -> None:
        for mode, decoders in self._decoders.items():
            part = batch if len(self._decoders) == 1 else self._select(batch, mode)
            if part is not None:
                self._emit(decoders.step(part))
                if self._unsure:
                    self._ask_if_inexact(part, decoders)

    def flush(self, stream: int) -> None:
        self._unsure.discard(stream)

    def gap(self, stream: Stream) -> None:
        coding, position = self._codings[stream.id], int(self._positions[stream.id])
        if missing := max(stream.start - position, 0) // coding.packet_samples:
            lost = [None] * min(missing, _CONCEALED_PACKETS)
            self._emit(self._decoders[coding.mode].step(Batch.one(stream.id, position, lost)))
        if not 0 < missing <= _CONCEALED_PACKETS or Coding.of(stream.format) != coding:
            self.start(stream)
        self._positions[stream.id] = stream.start
        self._unsure.add(stream.id)

    def _emit(self, audio: Batch) -> None:
        self._positions[audio.streams] = audio.positions + audio.bounds[1:] - audio.bounds[:-1]
        self.emit("audio", audio)

    def _select(self, batch: Batch, mode: str) -> Batch | None:
        chosen = {stream: block for stream, block in batch.blocks() if self._codings[stream].mode == mode}
        return Batch.join(list(chosen), list(chosen.values())) if chosen else None

    def _ask_if_inexact(self, batch: Batch, decoders: Decoders) -> None:
        bounds = batch.bounds.tolist()
        for i, stream in enumerate(batch.streams.tolist()):
            if stream in self._unsure and bounds[i] < bounds[i + 1]:
                self._unsure.remove(stream)
                if not decoders.states.array["exact"][stream]:
                    self.ask_recovery(stream)
