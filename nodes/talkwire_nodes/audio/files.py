"""Audio files and pipes, read and written by libsndfile."""

import functools
import logging
import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import soundfile
from numpy.typing import NDArray

from talkwire import protocol
from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.resample import Resampler, check_rate

BLOCK_SAMPLES = 1 << 17
_LOUDEST = 32768.0  # some programs save floats on the scale of 16-bit integers
_OPEN_ENDED_BYTES = 0x7E00_0000  # a header that claims more was written to a pipe, before the end was known
_CLAIMED_BYTES = re.compile(
    r"^\s*(?:data|SSND|Data Size|Riff size|riff)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_CUT_OGG = re.compile(r"lacks an end-of-stream bit.*Junk after the last page", re.DOTALL)
_NOT_FOR_PIPES = (
    "only WAV, AIFF, AU, MP3, Ogg, or raw PCM with its --rate, can be piped; name the file instead"
)
# NumPy turns integers into floats several times faster than libsndfile does.
_READ_AS = {"PCM_16": "int16", "PCM_24": "int32", "PCM_32": "int32"}
_WRITTEN_AS = {
    ".opus": ("OGG", "OPUS"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".aif": ("AIFF", "PCM_16"),
    **{f".{name.lower()}": (name, "PCM_16") for name in ("WAV", "FLAC", "AIFF", "AU", "CAF", "W64", "RF64")},
}
_WAV_MAX_SAMPLES = (2**32 - 64) // 2
_log = logging.getLogger(__name__)


def to_pcm16(samples: Floats) -> NDArray[np.int16]:
    return np.frombuffer(protocol.to_pcm16(samples), "<i2")


def from_pcm16(pcm: bytes) -> Floats:
    return protocol.to_samples(pcm, "pcm16")


class _Sequential(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile would seek after every read, and each seek garbles a frame of an MP3."""
        return False


class AudioFile:
    """A file in any format that libsndfile reads, or `-` for standard input, as mono samples.

    `channel` counts from 1; without it the channels are mixed. With `raw_rate` the input is 16-bit
    little-endian mono with no header. Whatever is wrong with the input raises a TalkwireError that names it.
    """

    def __init__(self, path: str | Path, channel: int | None = None, raw_rate: int | None = None) -> None:
        self.name = "standard input" if str(path) == "-" else str(path)
        self._channel = channel
        with self._named_errors():
            source = sys.stdin.fileno() if str(path) == "-" else path
            with open(source, "rb", buffering=0, closefd=str(path) != "-") as handle:
                self.piped = not handle.seekable()
                self._file = self._open(handle.fileno(), raw_rate)
            self.rate: int = self._file.samplerate
            self.channels: int = self._file.channels
            self.frames: int | None = None if self.piped or self._file.frames > 2**60 else self._file.frames
            self._check_header()

    def _open(self, descriptor: int, raw_rate: int | None) -> soundfile.SoundFile:
        if raw_rate is not None:
            check_rate(raw_rate)
            return _Sequential(os.dup(descriptor), "r", raw_rate, 1, "PCM_16", "LITTLE", "RAW")
        try:
            return _Sequential(os.dup(descriptor))
        except soundfile.LibsndfileError as error:
            if self.piped:
                raise TalkwireError(_NOT_FOR_PIPES) from error
            os.lseek(descriptor, 0, os.SEEK_SET)
            raise TalkwireError(_why_unreadable(os.read(descriptor, 12), error)) from error

    def _check_header(self) -> None:
        check_rate(self.rate)
        if self.piped and self._file.format in ("RF64", "CAF"):  # libsndfile opens these, then misreads them
            raise TalkwireError(_NOT_FOR_PIPES)
        if _CUT_OGG.search(self._file.extra_info):
            raise TalkwireError(_cut_off("its last page is incomplete"))
        if self._channel is not None and not 1 <= self._channel <= self.channels:
            raise TalkwireError(f"there is no channel {self._channel}: it has {self.channels}")
        for claimed, found in _CLAIMED_BYTES.findall(self._file.extra_info):
            if int(found) + 8 < int(claimed) < _OPEN_ENDED_BYTES:
                raise TalkwireError(_cut_off(f"it holds {found} of its {claimed} bytes"))

    def blocks(self, frames: int = BLOCK_SAMPLES, rate: int | None = None) -> Iterator[Floats]:
        """Finite mono samples, read `frames` at a time, and converted to `rate` if that is given."""
        if rate in (None, self.rate):
            yield from self._mono_blocks(frames)
            return
        resampler = Resampler(self.rate, rate)
        yield from map(resampler.process, self._mono_blocks(frames))
        yield resampler.flush()

    def _mono_blocks(self, frames: int) -> Iterator[Floats]:
        count, spoilt, energy, mixed_energy = 0, 0, 0.0, 0.0
        with self._named_errors():
            while len(block := self._read(frames, count)):
                count += len(block)
                if block.dtype.kind == "f" and not -_LOUDEST <= block.min() <= block.max() <= _LOUDEST:
                    good = np.abs(block) <= _LOUDEST
                    spoilt += block.size - int(good.sum())
                    block[~good] = 0
                scale = 1.0 if block.dtype.kind == "f" else -1 / np.iinfo(block.dtype).min
                block = block.astype(np.float32, copy=False)
                if self.channels == 1 or self._channel:
                    yield block[:, (self._channel or 1) - 1] * np.float32(scale)
                    continue
                mixed = functools.reduce(np.add, block.T)
                mixed *= np.float32(scale / self.channels)
                energy += float(np.vdot(block, block)) * scale**2 / self.channels
                mixed_energy += float(np.vdot(mixed, mixed))
                yield mixed
            self._check_end(count)
            if count > self.rate / 10 and mixed_energy * self.channels < energy / 20:
                raise TalkwireError("its channels cancel out when mixed; choose one with --channel 1")
        if spoilt:
            _log.warning("%s: %d samples are NaN or far out of range; read as silence", self.name, spoilt)

    def _check_end(self, count: int) -> None:
        if self.frames is None:
            return
        shortfall = f"it ends after {count / self.rate:.1f} s of {self.frames / self.rate:.1f} s"
        if self._file.format != "MP3":
            if count < self.frames:
                raise TalkwireError(_cut_off(shortfall))
            return
        # Where an MP3 does not state its length, libsndfile guesses it from the first frame and stops there.
        unread = os.read(self._file.name, 1024)
        if len(unread) == 1024 and unread.startswith((b"\xff", b"ID3")):
            raise TalkwireError(
                "the MP3 does not state its length; mend it with `ffmpeg -i FILE -c copy new.mp3`"
            )
        if count < 0.95 * self.frames:
            _log.warning("%s may be cut off: %s; if so, copy it again", self.name, shortfall)

    def _read(self, frames: int, done: int) -> NDArray[Any]:
        if self.frames is not None:  # libsndfile would decode past the end, and hide that from `_check_end`
            frames = min(frames, self.frames - done)
        try:
            return self._file.read(frames, _READ_AS.get(self._file.subtype, "float32"), always_2d=True)
        except soundfile.LibsndfileError as error:
            raise TalkwireError(
                _cut_off(f"it is damaged or ends early, past {done / self.rate:.1f} s")
            ) from error

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (TalkwireError, OSError) as error:
            raise TalkwireError(f"{self.name}: {getattr(error, 'strerror', error)}") from error

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _cut_off(sign: str) -> str:
    return f"cut off ({sign}); copy it again, or keep what is there with `ffmpeg -i FILE mended.wav`"


def _why_unreadable(head: bytes, error: soundfile.LibsndfileError) -> str:
    mend = "convert it with `ffmpeg -i FILE converted.wav`"
    if not head:
        return "the file is empty"
    if head[4:8] == b"ftyp":
        return f"M4A and MP4 (AAC) cannot be read; {mend}"
    if (
        head[:4] in (b"RIFF", b"RIFX", b"RF64", b"FORM", b"fLaC", b"OggS")
        and "unimpl" not in error.error_string
    ):
        return _cut_off(error.error_string.rstrip("."))
    return f"not audio in a format that can be read; {mend}, or give raw PCM its --rate"


def read_audio(
    path: str | Path, rate: int, channel: int | None = None, raw_rate: int | None = None
) -> Floats:
    """A whole file as mono samples at `rate`."""
    with AudioFile(path, channel, raw_rate) as file:
        return np.concatenate([np.empty(0, np.float32), *file.blocks(rate=rate)])


class AudioWriter:
    """Writes mono audio in the format that the path's extension names, or WAV to standard output for `-`.

    Without `force`, a file that exists raises FileExistsError. Only its owner can read a `private` file.
    """

    def __init__(self, path: str | Path, rate: int, force: bool = False, private: bool = False) -> None:
        self.path, self._file = Path(path), None
        if str(path) == "-":
            # libsndfile writes no WAV to a pipe. These lengths are the usual way to say "until the end".
            fields = (b"RIFF", 2**32 - 1, b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16, b"data", 2**32 - 1)
            sys.stdout.buffer.write(struct.pack("<4sI8sIHHIIHH4sI", *fields))
            return
        container, subtype = written_as(self.path)
        flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if force else os.O_EXCL) | getattr(os, "O_BINARY", 0)
        descriptor = os.open(path, flags, 0o600 if private else 0o666)
        with self._named_errors():
            self._file = _Sequential(descriptor, "w", rate, 1, subtype, format=container)

    def write(self, samples: Floats) -> None:
        pcm = to_pcm16(samples)
        if self._file is None:
            sys.stdout.buffer.write(pcm.tobytes())
            sys.stdout.buffer.flush()
            return
        if self._file.format in ("WAV", "AIFF") and self._file.frames + len(pcm) > _WAV_MAX_SAMPLES:
            raise TalkwireError(f"{self.path} has reached the 4 GB that its format allows; use .flac")
        with self._named_errors():
            for first in range(0, len(pcm), BLOCK_SAMPLES):  # libvorbis puts a whole write on the stack
                self._file.write(pcm[first : first + BLOCK_SAMPLES])

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts on a short write
            cause = getattr(error, "error_string", "System error")
            cause = "the disk is full or failing" if cause.startswith("System error") else cause
            raise TalkwireError(f"{self.path} cannot be written: {cause}") from error

    def close(self) -> None:
        if self._file is not None:
            with self._named_errors():
                self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def written_as(path: Path) -> tuple[str, str]:
    """The container and the coding that a file of this name gets."""
    if path.suffix.lower() not in _WRITTEN_AS:
        raise TalkwireError(f"{path}: the name must end in one of {', '.join(sorted(_WRITTEN_AS))}")
    return _WRITTEN_AS[path.suffix.lower()]
