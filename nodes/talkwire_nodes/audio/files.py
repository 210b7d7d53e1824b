"""Audio files and pipes, read and written through PyAV."""

import itertools
import logging
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from talkwire import protocol
from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.audio.byte_source import ByteSource, in_background
from talkwire_nodes.audio.mixer import Mixer
from talkwire_nodes.audio.wav import UNKNOWN_LENGTH
from talkwire_nodes.dsp.resample import Resampler, check_rate
from talkwire_nodes.outputs import named_write_errors, refuse_store

BLOCK_SAMPLES = 1 << 17
_LOUDEST = 32768.0  # some programs save floats on the scale of 16-bit integers
_WAV_MAX_SAMPLES = (2**32 - 64) // 2
_log = logging.getLogger(__name__)


class FileType(NamedTuple):
    """By FFmpeg's names."""

    container: str
    codec: str
    options: dict[str, str] = {}
    most_samples: float = float("inf")


_WRITTEN_AS = {
    ".wav": FileType("wav", "pcm_s16le", most_samples=_WAV_MAX_SAMPLES),
    ".rf64": FileType("wav", "pcm_s16le", {"rf64": "always"}),
    ".w64": FileType("w64", "pcm_s16le"),
    **dict.fromkeys((".aif", ".aiff"), FileType("aiff", "pcm_s16be", most_samples=_WAV_MAX_SAMPLES)),
    ".au": FileType("au", "pcm_s16be"),
    ".caf": FileType("caf", "pcm_s16be"),
    ".flac": FileType("flac", "flac"),
    ".mp3": FileType("mp3", "libmp3lame"),
    **dict.fromkeys((".ogg", ".opus"), FileType("ogg", "libopus")),
}
_LOSSY_BITS_PER_SAMPLE = 2


def to_pcm16(samples: Floats) -> NDArray[np.int16]:
    return np.frombuffer(protocol.to_pcm16(samples), "<i2")


def from_pcm16(pcm: bytes) -> Floats:
    return protocol.to_samples(pcm, "pcm16")


class AudioFile:
    """The audio of a file, or of `-` for standard input, as mono samples.

    `channel` counts from 1; without it the channels are mixed. With `raw_rate`, input that has no header is
    16-bit little-endian mono. Of a cut-off or damaged file, what is intact is read and the rest is logged.
    Whatever else is wrong with the input raises a TalkwireError that names it.
    """

    def __init__(self, path: str | Path, channel: int | None = None, raw_rate: int | None = None) -> None:
        # Here, because PyAV is slow to import and live audio does not need it.
        from talkwire_nodes.audio.decoding import Decoding

        self.name = "standard input" if str(path) == "-" else str(path)
        self._channel = channel
        with self._named_errors():
            source = ByteSource(path)
            self.piped = source.piped
            items = Decoding(source, raw_rate, self._warn).items()
            self._decoded = in_background(items) if self.piped else items
            header = next(self._decoded)
            self.rate: int = header.rate
            self.channels: int = header.channels
            self.frames: int | None = None if header.seconds is None else round(header.seconds * self.rate)
            """The length that the file states, which may be wrong."""
            if channel is not None and not 1 <= channel <= self.channels:
                self.close()
                raise TalkwireError(f"there is no channel {channel}: it has {self.channels}")
        if raw_rate not in (None, self.rate):
            self._warn(f"read at the {self.rate} Hz that its header gives; --rate is only for raw PCM")

    def blocks(self, frames: int = BLOCK_SAMPLES, rate: int | None = None) -> Iterator[Floats]:
        """Finite mono samples, read `frames` at a time, and converted to `rate` if that is given."""
        blocks = (
            run[first : first + frames]
            for run in _in_multiples(self._mono(), frames)
            for first in range(0, len(run), frames)
        )
        if rate in (None, self.rate):
            yield from blocks
            return
        resampler = Resampler(self.rate, rate)
        yield from map(resampler.process, blocks)
        yield resampler.flush()

    def _mono(self) -> Iterator[Floats]:
        for channels, part in itertools.groupby(self._finite(), lambda block: block.shape[1]):
            if self._channel or channels == 1:  # a mono part of a joined file stands for every channel
                column = min(self._channel or 1, channels) - 1
                yield from (np.ascontiguousarray(block[:, column]) for block in part)
            else:
                mixer = Mixer(self.rate, channels)
                yield from map(mixer.process, _in_multiples(part, mixer.window))

    def _finite(self) -> Iterator[Floats]:
        spoilt = 0
        with self._named_errors():
            for block in self._decoded:
                if not -_LOUDEST <= block.min() <= block.max() <= _LOUDEST:
                    good = np.abs(block) <= _LOUDEST
                    spoilt += block.size - int(good.sum())
                    block = np.where(good, block, np.float32(0))
                yield block
        if spoilt:
            self._warn(f"{spoilt} samples are NaN or far out of range; read as silence")

    def _warn(self, fault: str) -> None:
        _log.warning("%s: %s", self.name, fault)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (TalkwireError, OSError) as error:
            raise TalkwireError(f"{self.name}: {getattr(error, 'strerror', error)}") from error

    def close(self) -> None:
        self._decoded.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _in_multiples(blocks: Iterable[Floats], size: int) -> Iterator[Floats]:
    """The same frames in new arrays, all but the last of which are a multiple of `size` long."""
    held, count = [], 0
    for block in blocks:
        held.append(block)
        count += len(block)
        if count >= size:
            joined, whole = np.concatenate(held), count - count % size
            held, count = [joined[whole:]], count - whole
            yield joined[:whole]
    if count:
        yield np.concatenate(held)


def read_audio(
    path: str | Path, rate: int, channel: int | None = None, raw_rate: int | None = None
) -> Floats:
    """A whole file as mono float32 samples, with a full scale of 1.

    Args:
        path: A file in any common format, or `-` for standard input.
        rate: The sample rate of the result, in Hz.
        channel: The one channel to read, from 1. By default all are mixed.
        raw_rate: The sample rate of a file with no header, which is then 16-bit little-endian mono.

    Raises:
        TalkwireError: If the file cannot be read as audio, or an argument is not as described.
    """
    if not isinstance(path, str | os.PathLike):
        raise TalkwireError(f"expected the path of an audio file, found {type(path).__name__}")
    check_rate(rate)
    with AudioFile(path, channel, raw_rate) as file:
        return np.concatenate([np.empty(0, np.float32), *file.blocks(rate=rate)])


class AudioWriter:
    """Writes mono audio in the format that the path's extension names, or WAV to standard output for `-`.

    Without `force`, a file that exists raises FileExistsError. A speaker store is never replaced. Only its
    owner can read a `private` file.
    """

    def __init__(self, path: str | Path, rate: int, force: bool = False, private: bool = False) -> None:
        self.path, self._rate, self._written = Path(path), rate, 0
        self._container: Any = None
        self._to_stdout = str(path) == "-"
        if self._to_stdout:  # not through PyAV, which would swallow Ctrl-C while a pipe is full
            pcm_format = (1, 1, rate, 2 * rate, 2, 16)  # coding, channels, Hz, bytes a second and frame, bits
            fields = (b"RIFF", UNKNOWN_LENGTH, b"WAVEfmt ", 16, *pcm_format, b"data", UNKNOWN_LENGTH)
            self._print(struct.pack("<4sI8sIHHIIHH4sI", *fields))
            return
        self._type = written_as(self.path)
        refuse_store(self.path)
        mode = 0o600 if private else 0o666
        self._file = open(  # noqa: SIM115
            path, "wb" if force else "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, mode)
        )
        with self._named_errors():
            self._start()

    def _start(self) -> None:
        import av

        # Each packet goes to the file at once, so that a killed recorder loses little.
        options = {"fflags": "+bitexact", "flush_packets": "1", **self._type.options}
        self._container = av.open(self._file, "w", self._type.container, container_options=options)
        rates = av.Codec(self._type.codec, "w").audio_rates or [self._rate]
        coded_rate = min((rate for rate in rates if rate >= self._rate), default=max(rates))
        self._stream = self._container.add_stream(self._type.codec, coded_rate, layout="mono")
        self._stream.codec_context.bit_rate = _LOSSY_BITS_PER_SAMPLE * coded_rate
        self._container.start_encoding()

    def write(self, samples: Floats) -> None:
        pcm = to_pcm16(samples)
        if self._to_stdout:
            self._print(pcm.tobytes())
            return
        if self._written + len(pcm) > self._type.most_samples:
            raise TalkwireError(f"{self.path} has reached the 4 GB that its format allows; use .flac")
        if len(pcm):
            import av

            frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
            frame.sample_rate, frame.pts = self._rate, self._written
            self._written += len(pcm)
            with self._named_errors():
                self._encode(frame)

    def _encode(self, frame: Any) -> None:
        delay = self._stream.codec_context.initial_padding
        for packet in self._stream.encode(frame):
            # Below 32 kHz the MP3 coder spreads its delay over two packets, but the header takes the first's.
            if packet.pts == -delay and packet.has_sidedata("skip_samples"):
                skipped = packet.get_sidedata("skip_samples")
                skipped.update(struct.pack("<I", delay) + bytes(skipped)[4:])
                packet.set_sidedata(skipped)
            self._container.mux(packet)

    def _print(self, data: bytes) -> None:
        with named_write_errors("standard output"):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        """After a failure the file is finished as far as it can be, and closed."""
        import av

        try:
            with named_write_errors(self.path):
                yield
        except (TalkwireError, av.FFmpegError) as error:
            container, self._container = self._container, None
            with self._file, suppress(OSError, av.FFmpegError):
                container.close()
            if isinstance(error, TalkwireError):
                raise
            raise TalkwireError(f"{self.path} cannot be written: {error.strerror}") from error

    def close(self) -> None:
        if self._container is not None:
            with self._named_errors():
                self._encode(None)
                self._container.close()
                self._file.close()
            self._container = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def written_as(path: Path) -> FileType:
    """The container and the coding that a file of this name gets."""
    if path.suffix.lower() not in _WRITTEN_AS:
        raise TalkwireError(f"{path}: the name must end in one of {', '.join(sorted(_WRITTEN_AS))}")
    return _WRITTEN_AS[path.suffix.lower()]
