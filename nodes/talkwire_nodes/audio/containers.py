"""The containers that FFmpeg takes apart for us: which they are, and what they say of their length."""

import io
import mmap
import re
import struct
from contextlib import suppress
from typing import Any

import av
from av.container import InputContainer

from talkwire.errors import TalkwireError
from talkwire_nodes.audio.byte_source import ByteSource
from talkwire_nodes.audio.wav import MADE_UP_LENGTHS, audio_ends

# Only containers that hold their own audio, and no way to open anything else: playlists are not followed.
_CONFINED = {
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,ircam,matroska,mov,mp3,mpegts,"
    "nistsphere,ogg,voc,w64,wav,wv",
    "protocol_whitelist": "none",
}
SIGNATURE = re.compile(
    rb"RIFF|riff|FORM|\.snd|dns\.|caff|NIST_1A|fLaC|OggS|ID3[\2-\4]|#!AMR|wvpk|MAC |Creative Voi"
    rb"|....(ftyp|moov|mdat|wide)|\x1aE\xdf\xa3|0&\xb2u|d\xa3[\1-\4]\0",  # the last: Matroska, ASF, IRCAM
    re.DOTALL,
)
FRAME_SYNC = re.compile(rb"\xff[\xe0-\xfd]")
"""How MP3 and AAC begin when they have no tag, and now and then raw PCM."""
LENGTH_TOLERANCE_S = {
    **dict.fromkeys(("aiff", "au", "flac", "nistsphere", "w64", "wv"), 0.001),
    **dict.fromkeys(("caf", "matroska", "mov", "mp3"), 0.15),  # a lossy coder's padding may be counted
}
"""For each container that can state its length."""
_EMPTY_AIFF = b"FORM\0\0\0\0"
_AIFF_MOST_HEADER_BYTES = 1 << 13
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
# Ogg's pages are in RFC 3533, section 6.
_OGG_MOST_PAGE_BYTES = 65_307
_OGG_FIRST_PAGE = b"OggS\0\2"
_OGG_LAST_PAGE = re.compile(rb"OggS\0[\4-\7].{20}(?P<segments>.)", re.DOTALL)


def open_container(file: Any, offset: int = 0) -> InputContainer:
    options = {**_CONFINED, "skip_initial_bytes": str(offset)}
    return av.open(file, "r", container_options=options)


def kind_of(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


def audio_stream(container: InputContainer) -> av.AudioStream:
    if not container.streams.audio:
        raise TalkwireError("it holds no audio")
    stream = container.streams.audio[0]
    if stream.codec_context is None:
        raise TalkwireError("its audio is in a coding that cannot be decoded; save it as WAV or FLAC")
    return stream


def is_coded(head: bytes) -> bool:
    """Whether most of these bytes decode as frames. FFmpeg's own guess often takes raw PCM for MP3."""
    decoded_bytes = 0
    with suppress(av.FFmpegError, TalkwireError), open_container(io.BytesIO(head)) as container:
        for packet in container.demux(audio_stream(container)):
            with suppress(av.FFmpegError):
                decoded_bytes += packet.size * (len(packet.decode()) == 1)
    return decoded_bytes > len(head) / 2


def stated_seconds(container: InputContainer) -> float | None:
    """None where FFmpeg has only a guess, as for an MP3 with no first frame that gives the coder's delay."""
    kind, stream = kind_of(container), audio_stream(container)
    if kind not in LENGTH_TOLERANCE_S or (kind == "mp3" and not stream.start_time):
        return None
    if kind in ("aiff", "au", "w64") and not stream.codec_context.name.startswith("pcm_"):
        return None  # their counts of coded frames mean different things to different programs
    if stream.duration and stream.time_base:
        seconds = float(stream.duration * stream.time_base)
        size = round(seconds * (stream.codec_context.bit_rate or 0) / 8)
        if kind == "mp3" and size <= (container.size or 0):
            return None  # nothing is cut off, and it may be several files joined
        return None if size in MADE_UP_LENGTHS else seconds
    return container.duration / av.time_base if container.duration and len(container.streams) == 1 else None


def recorded_rate(codec: av.AudioCodecContext) -> int:
    """FFmpeg decodes all Opus at 48 kHz, but its header has the rate that went in (RFC 7845, 5.1)."""
    if codec.name == "opus" and codec.extradata:
        (recorded,) = struct.unpack_from("<12xI", codec.extradata)
        return next((rate for rate in _OPUS_RATES if 0 < recorded <= rate), codec.sample_rate)
    return codec.sample_rate


def missing_w64_bytes(source: ByteSource) -> int:
    """FFmpeg puts the length that it finds in place of the stated one."""
    source.seek(0)
    (stated,) = struct.unpack("<16xQ", source.peek(24))
    return max(stated - source.remaining(), 0)


def unbound_piped_aiff(source: ByteSource) -> None:
    """FFmpeg states lengths of 0 in an AIFF that it writes to a pipe, and refuses to read that."""
    if source.peek(len(_EMPTY_AIFF)) == _EMPTY_AIFF:
        header = source.take(_AIFF_MOST_HEADER_BYTES)
        for chunk in (b"FORM", b"SSND"):
            header = header.replace(chunk + bytes(4), chunk + MADE_UP_LENGTHS.start.to_bytes(4), 1)
        source.put_back(header)


def aiff_goes_on(source: ByteSource, audio_end: int) -> bool:
    """Whether more audio follows the stated end, which is 0 where the header says that there is none."""
    source.seek(audio_end)
    if not audio_end:
        return source.remaining() > _AIFF_MOST_HEADER_BYTES
    return not audio_ends(source, ">", offset=audio_end % 2)


def next_ogg_file(file: io.FileIO, after: int) -> int | None:
    """Where the next of several joined Ogg files begins."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        offset = content.find(_OGG_FIRST_PAGE, after + 1)
    return offset if offset > 0 else None


def ends_in_last_ogg_page(file: io.FileIO) -> bool:
    """Ogg states no length, but flags its last page."""
    file.seek(max(file.seek(0, io.SEEK_END) - _OGG_MOST_PAGE_BYTES, 0))
    tail = file.read()
    if not (page := _OGG_LAST_PAGE.match(tail, tail.rfind(b"OggS"))):
        return False
    body = page.end() + ord(page["segments"])
    return body + sum(tail[page.end() : body]) <= len(tail)
