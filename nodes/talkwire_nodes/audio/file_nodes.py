"""Audio files as the source or the sink of a graph."""

import itertools
import logging
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import AUDIO, Block, Format, Stream
from talkwire_nodes.audio.files import BLOCK_SAMPLES, AudioFile, AudioWriter, written_as
from talkwire_nodes.outputs import identity, refuse_input, refuse_store

_LIVE_BLOCK_S = 0.02
_PIPE_BLOCK_S = 0.1
_log = logging.getLogger(__name__)


class FileNode(node.Source):
    """Reads an audio file or standard input, as mono at its own rate."""

    class Settings(node.Settings, frozen=True):
        path: str = "-"
        """The file, or `-` for standard input."""
        channel: Annotated[int, Meta(ge=1)] | None = None
        """Use only this channel, from 1. Default: mix them."""
        raw_rate: int | None = None
        """Input that has no header is 16-bit little-endian mono at this rate."""
        block_samples: Annotated[int, Meta(ge=1, le=1 << 24)] | None = None
        """Samples a block. Default: 20 ms in real time, 100 ms from a pipe, or else 131,072."""
        realtime: bool = False
        """Hand on each block when a microphone would have."""

    outputs = {"audio": AUDIO}

    def read(self) -> Iterator[Format | Block]:
        settings = self.settings
        with AudioFile(settings.path, settings.channel, settings.raw_rate) as file:
            block_s = _LIVE_BLOCK_S if settings.realtime else _PIPE_BLOCK_S if file.piped else 0
            yield AUDIO.at(file.rate)
            position, began = 0, time.monotonic()
            for samples in file.blocks(settings.block_samples or round(block_s * file.rate) or BLOCK_SAMPLES):
                end = position + len(samples)
                if settings.realtime:
                    self.stopping.wait(began + end / file.rate - time.monotonic())
                if self.stopping.is_set():
                    return
                yield Block(position, samples)
                position = end


class RecordNode(node.Node):
    """Writes each stream to an audio file that only its owner can read. A gap becomes silence."""

    class Settings(node.Settings, frozen=True):
        path: str
        """The file, or `-` for standard output. `{name}` is the stream's name, numbered if it is taken."""
        force: bool = False
        """Replace a file that exists, unless the path has `{name}`."""
        max_gap_s: Annotated[float, Meta(ge=0)] = 600.0
        """A longer gap is shortened to this, so that one jump in position cannot fill the disk."""

    inputs = {"audio": AUDIO}

    @classmethod
    def formats(cls, settings: Settings, source: Format) -> Mapping[str, Format]:
        if settings.path != "-":
            written_as(Path(settings.path))
        return {}

    @classmethod
    def check(cls, settings: Settings, context: node.Context) -> None:
        if settings.path == "-" or not (path := Path(settings.path)).exists():
            return
        refuse_store(path)
        read = [feeder.path for feeder in context.upstream if isinstance(feeder, FileNode.Settings)]
        refuse_input(path, {identity(Path(file)) for file in read})

    def start(self) -> None:
        self._position = self.stream.start
        try:
            self._writer = self._create()
        except FileExistsError as error:
            raise TalkwireError(f"{error.filename} exists; choose another name, or set force") from error
        except OSError as error:
            raise TalkwireError(f"{error.filename}: {error.strerror}") from error

    def _create(self) -> AudioWriter:
        path, rate = self.settings.path, self.stream.format.rate
        if "{name}" not in path:
            return AudioWriter(path, rate, self.settings.force, private=True)
        name = re.sub(r"[^\w-]+", "_", self.stream.name).strip("_-")[:48] or "stream"
        numbered = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        paths = (Path(path.replace("{name}", choice)) for choice in numbered)
        free = next(choice for choice in paths if not choice.exists())
        free.parent.mkdir(parents=True, exist_ok=True)
        return AudioWriter(free, rate, private=True)

    def process(self, port: str, block: Block) -> None:
        self._skip_to(block.position)
        self._writer.write(block.data)
        self._position += len(block.data)

    def gap(self, stream: Stream) -> None:
        self._skip_to(stream.start)

    def _skip_to(self, position: int) -> None:
        missing, most = position - self._position, round(self.settings.max_gap_s * self.stream.format.rate)
        if missing > most:
            _log.warning("%s: a long gap is shortened to %g s", self._writer.path, self.settings.max_gap_s)
        for left in range(min(missing, most), 0, -BLOCK_SAMPLES):
            self._writer.write(np.zeros(min(left, BLOCK_SAMPLES), np.float32))
        self._position = max(position, self._position)

    def flush(self) -> None:
        self._writer.close()
