"""A recording that can be read more than once, as a whole or a channel at a time."""

import functools
import itertools
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire.samples import as_array
from talkwire_nodes.audio import files, samples
from talkwire_nodes.audio.byte_source import ByteSource
from talkwire_nodes.dsp import RATE


class Recording(NamedTuple):
    blocks: Callable[[int | None], Iterator[Floats]]
    """Samples at `RATE` of one channel, from 1, or of the mix for None."""
    is_stereo: bool


@contextmanager
def opened(audio: samples.Audio | Recording, rate: int = RATE, again: bool = False) -> Iterator[Recording]:
    """Chunks that come only once are kept if they are stereo, or are to be read `again`."""
    if isinstance(audio, Recording):
        yield audio
    elif isinstance(audio, str | PathLike):
        with opened_file(Path(audio)) as recording:
            yield recording
    else:
        yield _in_memory(audio, rate, again)


@contextmanager
def opened_file(
    path: str | Path, channel: int | None = None, raw_rate: int | None = None
) -> Iterator[Recording]:
    """As `AudioFile`. What comes through a pipe is kept in a temporary file that only its owner can read."""
    name, said = "standard input" if str(path) == "-" else str(path), set()

    def is_new(record: logging.LogRecord) -> bool:
        record.msg, record.args = record.getMessage().replace(str(path), name), ()
        return record.msg not in said and not said.add(record.msg)  # type: ignore[func-returns-value]

    def blocks(only: int | None) -> Iterator[Floats]:
        with files.AudioFile(path, only or channel, raw_rate) as file:
            yield from file.blocks(rate=RATE)

    with ExitStack() as stack:
        if str(path) == "-" or Path(path).is_fifo():
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="talkwire-"))
            with ByteSource(path).file as pipe:
                shutil.copyfileobj(pipe, copy)
            copy.flush()
            path = copy.name
        log = logging.getLogger(files.__name__)
        log.addFilter(is_new)  # or each reading would warn of the same damage
        stack.callback(log.removeFilter, is_new)
        try:
            with files.AudioFile(path, channel, raw_rate) as file:
                is_stereo = channel is None and file.channels == 2
            yield Recording(blocks, is_stereo)
        except TalkwireError as error:
            raise TalkwireError(str(error).replace(str(path), name)) from error


def _in_memory(audio: Any, rate: int, again: bool) -> Recording:
    given = samples.chunks(audio)
    rest = iter(given)
    first = list(itertools.islice(rest, 1))
    is_stereo = any(_is_stereo(chunk) for chunk in first)
    chunks = given if isinstance(given, Sequence) else itertools.chain(first, rest)
    if chunks is not given and (again or is_stereo):  # copied, as the caller may reuse its buffer
        chunks = [bytes(one) if isinstance(one, samples.BYTES) else as_array(one).copy() for one in chunks]
    return Recording(functools.partial(_channel, chunks, rate), is_stereo)


def _is_stereo(chunk: samples.Chunk) -> bool:
    return not isinstance(chunk, samples.BYTES) and as_array(chunk).shape[1:] == (2,)


def _channel(chunks: Any, rate: int, channel: int | None) -> Iterator[Floats]:
    if channel is not None:
        if not all(map(_is_stereo, chunks)):
            raise TalkwireError("the audio began with 2 channels, and goes on with another number")
        chunks = (np.asarray(chunk)[:, channel - 1] for chunk in chunks)
    return samples.blocks(chunks, rate)
