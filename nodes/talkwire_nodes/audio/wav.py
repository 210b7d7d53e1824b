"""Where the audio of a WAV file begins and ends.

A recorder writes the lengths last, so one that is killed leaves them too small, and one that writes to a pipe
makes them up. FFmpeg either believes them or plays the tags after the audio as noise, and it waits for 64 KiB
of a live pipe. So it is given the format and the coded audio apart.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from talkwire.errors import TalkwireError
from talkwire_nodes.audio.byte_source import READ_BYTES, ByteSource

SIGNATURE = re.compile(rb"(RIFF|RIFX|RF64|BW64)....WAVE", re.DOTALL)
SIGNATURE_BYTES = 12
UNKNOWN_LENGTH = 2**32 - 1
MADE_UP_LENGTHS = range(0x7E00_0000, 2**32)
"""What programs claim when they write to a pipe."""
_CHUNK_HEADER_BYTES = 8
_MOST_FORMAT_BYTES = 1 << 16
_MOST_TAG_BYTES = 1 << 24
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_FOREIGN_TAG = re.compile(rb"ID3[\2-\4]\0|APETAGEX")
_ID3V1_BYTES = 128
_INTEGERS, _FLOATS, _EXTENSIBLE = 1, 3, 0xFFFE
_PCM_CODECS = {
    (_INTEGERS, 1): "pcm_u8",
    **{(_INTEGERS, width): f"pcm_s{8 * width}{{order}}" for width in (2, 3, 4, 8)},
    **{(_FLOATS, width): f"pcm_f{8 * width}{{order}}" for width in (4, 8)},
}
"""By the format's tag and the bytes of a sample. FFmpeg's choice misreads big-endian and padded samples."""


class Pcm(NamedTuple):
    codec: str
    rate: int
    channels: int
    frame_bytes: int
    low_24_bits: bool = False
    """Samples fill only the low three of their four bytes, as ALSA records them."""


class Wav:
    """Reads the header of the WAV file that comes next in `source`."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._big_endian = source.take(SIGNATURE_BYTES).startswith(b"RIFX")
        self._order = ">" if self._big_endian else "<"
        chunks, length = self._read_to_audio()
        try:
            self._format = chunks[b"fmt "]
            self.block_bytes, self.pcm = self._parse_format()
            if b"ds64" in chunks:  # RF64 keeps its lengths here, in 64 bits
                (length,) = struct.unpack_from("<8xQ", chunks[b"ds64"])
        except (KeyError, ZeroDivisionError, struct.error):
            raise TalkwireError("its header is damaged, and does not give the format of the audio") from None
        self._length = length
        self.stated_bytes = None if length in MADE_UP_LENGTHS else length or None
        self.missing_bytes = 0
        """Of those stated. Known when the audio has been read."""

    def bare_header(self) -> bytes:
        """A WAV file of this format, with no audio."""
        signature = b"RIFX" if self._big_endian else b"RIFF"
        size = len(self._format)
        fields = (signature, UNKNOWN_LENGTH, b"WAVEfmt ", size, self._format, b"data", UNKNOWN_LENGTH)
        return struct.pack(f"{self._order}4sI8sI{size + size % 2}s4sI", *fields)

    def audio(self) -> Iterator[bytes]:
        """The coded audio, with any beyond the stated length. Stops at the end, or at another WAV file."""
        source, left = self._source, self._length
        while left and (data := source.read(min(left, READ_BYTES))):
            left -= len(data)
            yield data
        self.missing_bytes = left if self.stated_bytes else 0
        if self._length % 2 and audio_ends(source, self._order, offset=1):
            source.skip(1)  # chunks are padded to an even length
        if not audio_ends(source, self._order):
            yield from source.pieces()
        while not SIGNATURE.match(source.peek(SIGNATURE_BYTES)) and (chunk := self._next_chunk()):
            _, size = chunk
            source.skip(size)
            if size % 2 and source.peek(1) == b"\0":
                source.skip(1)

    def _parse_format(self) -> tuple[int, Pcm | None]:
        """The bytes of a block and, unless the audio is coded, its layout."""
        tag, channels, rate, block_bytes, bits = struct.unpack_from(f"{self._order}HHI4xHH", self._format)
        low_24_bits = (tag, bits, block_bytes) == (_INTEGERS, 24, 4 * channels) and not self._big_endian
        if tag == _EXTENSIBLE:
            (tag,) = struct.unpack_from(f"{self._order}24xI", self._format)
        width = max(block_bytes // channels, (bits + 7) // 8)
        if (codec := _PCM_CODECS.get((tag, width))) is None:
            return block_bytes, None
        codec = codec.format(order="be" if self._big_endian else "le")
        return block_bytes, Pcm(codec, rate, channels, width * channels, low_24_bits)

    def _read_to_audio(self) -> tuple[dict[bytes, bytes], int]:
        """The chunks that describe the audio, and its stated length."""
        chunks: dict[bytes, bytes] = {}
        while chunk := self._next_chunk():
            name, size = chunk
            if name == b"data":
                return chunks, size
            if name in (b"fmt ", b"ds64") and size <= _MOST_FORMAT_BYTES:
                chunks[name] = self._source.peek(size)
            self._source.skip(size + size % 2)
        raise TalkwireError("cut off or damaged before its audio begins; copy it again")

    def _next_chunk(self) -> tuple[bytes, int] | None:
        header = self._source.take(_CHUNK_HEADER_BYTES)
        return struct.unpack(f"{self._order}4sI", header) if len(header) == _CHUNK_HEADER_BYTES else None


def audio_ends(source: ByteSource, order: str, offset: int = 0) -> bool:
    """Whether what comes next is a tag, another file or nothing, and not more audio. `order` is struct's."""
    ahead = source.peek(offset + _ID3V1_BYTES + 1)[offset:]
    if len(ahead) < _CHUNK_HEADER_BYTES or SIGNATURE.match(ahead) or _FOREIGN_TAG.match(ahead):
        return True
    if ahead.startswith(b"TAG") and len(ahead) == _ID3V1_BYTES:
        return True
    name, size = struct.unpack_from(f"{order}4sI", ahead)
    return bool(_CHUNK_NAME.fullmatch(name)) and size < _MOST_TAG_BYTES
