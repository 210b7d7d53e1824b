"""Audio as a program has it, turned into the mono samples at `RATE` that the front end takes."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire.samples import to_floats
from talkwire_nodes.audio.files import BLOCK_SAMPLES, AudioFile
from talkwire_nodes.audio.mixer import Mixer
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.resample import Resampler, check_rate

Chunk = ArrayLike | bytes
"""16-bit little-endian PCM, or an array of integers or floats, of shape [n] or [n, channels]."""
Audio = str | PathLike[str] | Chunk | Iterable[Chunk]
"""The path of a file, a chunk, or the chunks of one recording in order."""
BYTES = bytes | bytearray | memoryview
_MAX_LEVEL = 2.0**19  # some programs keep floats on the scale of 16-bit integers, and gain changes no verdict


class Converter:
    """One stream's chunks to samples, which do not depend on where the chunks are cut.

    `channels` is the number that bytes interleave. Arrays show their own.
    """

    def __init__(self, rate: int, channels: int = 1) -> None:
        check_rate(rate)
        if not isinstance(channels, int | np.integer) or channels < 1:
            raise TalkwireError(f"expected a whole number of channels, found {channels!r}")
        self.rate, self._channels = int(rate), int(channels)
        self._resampler = None if rate == RATE else Resampler(self.rate, RATE)
        self._mixer: Mixer | None = None
        self._odd_bytes, self._unmixed = b"", np.empty((0, 0), np.float32)
        self.received = 0
        """Frames so far, at `rate`."""

    def process(self, chunk: Chunk) -> Floats:
        frames = to_floats(self._frames_in(chunk) if isinstance(chunk, BYTES) else chunk, _MAX_LEVEL)
        if self.received and len(frames) and frames.shape[1] != self._unmixed.shape[1]:
            raise TalkwireError(
                f"the audio had {self._unmixed.shape[1]} channels, and now has {frames.shape[1]}"
            )
        if not self.received:
            self._mixer = Mixer(self.rate, frames.shape[1]) if frames.shape[1] > 1 else None
            self._unmixed = frames[:0]
        self.received += len(frames)
        samples = self._mix(self._mixer, frames) if self._mixer and len(frames) else frames.reshape(-1)
        return self._resampler.process(samples) if self._resampler else samples

    def flush(self) -> Floats:
        """What was held back, at the end of the stream."""
        rest = self._mixer.process(self._unmixed) if self._mixer else np.empty(0, np.float32)
        return (
            np.concatenate((self._resampler.process(rest), self._resampler.flush()))
            if self._resampler
            else rest
        )

    def _frames_in(self, pcm: bytes | bytearray | memoryview) -> np.ndarray:
        joined = self._odd_bytes + bytes(pcm)
        whole = len(joined) - len(joined) % (2 * self._channels)
        self._odd_bytes = joined[whole:]
        return np.frombuffer(joined, "<i2", whole // 2).reshape(-1, self._channels)

    def _mix(self, mixer: Mixer, frames: Floats) -> Floats:
        frames = np.concatenate((self._unmixed, frames))
        whole, self._unmixed = np.split(frames, [len(frames) - len(frames) % mixer.window])
        return mixer.process(whole)


def blocks(audio: Audio, rate: int = RATE) -> Iterator[Floats]:
    """Mono samples at `RATE`, a block at a time. `rate` is that of audio that is not a file."""
    if isinstance(audio, str | PathLike):
        with AudioFile(Path(audio)) as file:
            yield from file.blocks(BLOCK_SAMPLES, RATE)
        return
    converter = Converter(rate)
    yield from map(converter.process, chunks(audio))
    yield converter.flush()


def recording(audio: Audio, rate: int = RATE) -> Floats:
    """A whole recording as mono float32 samples at 16 kHz, with a full scale of 1.

    Args:
        audio: The path of an audio file; 16-bit little-endian mono PCM as bytes; an array of integers or
            floats, of shape [n] or [n, channels]; or any iterable of such bytes or arrays, in order.
        rate: The sample rate in Hz, unless `audio` is a file.
    """
    return np.concatenate([np.empty(0, np.float32), *blocks(audio, rate)])


def chunks(audio: Chunk | Iterable[Chunk]) -> Iterable[Chunk]:
    is_numbers = (
        isinstance(audio, list | tuple) and bool(audio) and isinstance(audio[0], int | float | np.number)
    )
    if (
        is_numbers
        or isinstance(audio, BYTES)
        or hasattr(audio, "__array__")
        or not isinstance(audio, Iterable)
    ):
        return [cast(Chunk, audio)]
    return audio
