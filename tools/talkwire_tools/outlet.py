"""Takes a remote stream's audio, coded or not, to a loudspeaker or a file."""

from pathlib import Path
from typing import Any, Self

import msgspec

from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, PACKETS, Batch, Block, Format, Stream
from talkwire.node import Node
from talkwire_nodes.codec.nodes import DecoderNode


class Outlet:
    """Drives a decoder node and a sink node on the caller's thread, which spares a live stream two hops."""

    def __init__(self, sink: type[Node], settings: Any) -> None:
        sink.formats(settings, AUDIO)
        sink.prepare(settings)
        DecoderNode.prepare(DecoderNode.Settings())
        self._sink_type, self._settings = sink, settings
        self._sink: Node | None = None
        self._decoder = DecoderNode(DecoderNode.Settings(), self._decoded)
        self._decoder.ask_recovery = lambda stream: None  # the daemon asks, as it knows of every gap
        self._stream: Stream | None = None
        self._position = 0

    @classmethod
    def to_file(cls, path: Path, force: bool) -> Self:
        from talkwire_nodes.audio.file_nodes import RecordNode

        return cls(RecordNode, RecordNode.Settings(str(path), force))

    @classmethod
    def to_device(cls, device: str | None) -> Self:
        from talkwire_nodes.audio.playback import PlaybackNode

        return cls(PlaybackNode, PlaybackNode.Settings(device))

    def take(self, item: Format | Block, name: str, live: bool) -> None:
        if isinstance(item, Format):
            if self._stream:
                raise TalkwireError(f"{name} has changed its format; listen to it again")
            self._stream = Stream(0, name, item, live=live)
            return
        assert self._stream
        form, coded = self._stream.format, self._stream.format.kind == PACKETS.kind
        if self._sink is None or item.position != self._position:
            stream = msgspec.structs.replace(self._stream, start=item.position)
            if coded:
                (self._decoder.gap if self._sink else self._decoder.start)(stream)
            audio = msgspec.structs.replace(stream, format=AUDIO.at(form.rate))
            if self._sink:
                self._sink.gap(audio)
            else:
                self._sink = self._sink_type(self._settings, audio, lambda port, block: None)
        self._position = item.position + len(item.data) * form.frame_samples
        if coded:
            self._decoder.process("packets", Batch.one(0, *item))
        else:
            self._sink.process("audio", item)

    def close(self) -> None:
        if self._sink:
            self._sink.flush()

    def _decoded(self, port: str, batch: Batch) -> None:
        assert self._sink
        for _, block in batch.blocks():
            self._sink.process(port, block)
