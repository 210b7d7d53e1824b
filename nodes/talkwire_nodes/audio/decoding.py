"""From the bytes of a recording to its samples, through PyAV."""

import io
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.audio import containers, wav
from talkwire_nodes.audio.byte_source import ByteSource
from talkwire_nodes.dsp.resample import check_rate

_TRIAL_BYTES = 1 << 13
"""Enough for several frames of any MP3."""
_MP3_TAGS = (b"ID3", b"TAG", b"APE")
_OGG_LEAST_GAP_S = 0.15
"""More than the longest packet."""
_MEND_LENGTH = "if its recorder was killed, `sox --ignore-length FILE new.wav` may save it"


class Header(NamedTuple):
    rate: int
    channels: int
    seconds: float | None
    """What the file says of its length."""


class Decoding:
    """Decodes all that can be. `warn` is told what is missing, and any other fault raises TalkwireError."""

    def __init__(self, source: ByteSource, raw_rate: int | None, warn: Callable[[str], None]) -> None:
        self._source, self._raw_rate, self._warn = source, raw_rate, warn
        self._header: Header | None = None
        self._decoded_s = 0.0
        self._missing: str | None = None
        self._demuxed_bytes = 0

    def items(self) -> Generator[Any, None, None]:
        """The Header, then samples at its rate with a column for each channel. Closes the source."""
        with self._source.file:
            try:
                frames = self._frames()
                first = next(frames, None)
                if self._header is None or (first is None and self._missing):
                    raise TalkwireError("cut off or damaged, and none of its audio is intact; copy it again")
                check_rate(self._header.rate)
                yield self._header
                if first is not None:
                    yield from _as_floats(itertools.chain([first], frames), self._header.rate)
            except av.FFmpegError as error:
                raise TalkwireError(self._why_unreadable(error)) from error
        if self._missing:
            self._warn(
                f"cut off or damaged: it lacks {self._missing}; read the other {self._decoded_s:.2f} s"
            )

    def _frames(self) -> Iterator[av.AudioFrame]:
        head = self._source.peek(wav.SIGNATURE_BYTES)
        if wav.SIGNATURE.match(head):
            return self._wav_frames()
        may_be_bare_frames = self._raw_rate is None or containers.FRAME_SYNC.match(head)
        if containers.SIGNATURE.match(head) or (
            may_be_bare_frames and containers.is_coded(self._source.peek(_TRIAL_BYTES))
        ):
            return self._container_frames()
        if self._raw_rate is not None:
            check_rate(self._raw_rate)
            return self._pcm_frames(wav.Pcm("pcm_s16le", self._raw_rate, 1, 2), self._source.pieces())
        if not head:
            raise TalkwireError("it is empty")
        raise TalkwireError("not audio in a format that can be read; if it is raw PCM, give its --rate")

    def _pcm_frames(
        self, pcm: wav.Pcm, pieces: Iterable[bytes], stated_bytes: int | None = None
    ) -> Iterator[av.AudioFrame]:
        check_rate(pcm.rate)
        codec: Any = av.CodecContext.create(pcm.codec, "r")
        codec.sample_rate, codec.layout = pcm.rate, f"{pcm.channels} channels"
        seconds = None
        if not self._source.piped:
            there = self._source.remaining()
            seconds = min(stated_bytes or there, there) // pcm.frame_bytes / pcm.rate
        blocks = _whole_blocks(pieces, pcm.frame_bytes)
        if pcm.low_24_bits:
            blocks = ((np.frombuffer(block, "<u4") << 8).tobytes() for block in blocks)
        return self._decode(codec, map(_packet, blocks), seconds)

    def _wav_frames(self) -> Iterator[av.AudioFrame]:
        while self._source.peek(1):  # `cat` joins files
            file = wav.Wav(self._source)
            if file.pcm:
                yield from self._pcm_frames(file.pcm, file.audio(), file.stated_bytes)
            else:
                yield from self._coded_wav_frames(file)
            if file.missing_bytes:
                self._missing = f"the last {file.missing_bytes:,} of its {file.stated_bytes:,} bytes of audio"

    def _coded_wav_frames(self, file: wav.Wav) -> Iterator[av.AudioFrame]:
        with containers.open_container(io.BytesIO(file.bare_header())) as container:
            codec = containers.audio_stream(container).codec_context
            packets: Iterable[av.Packet]
            if codec.name.startswith(("mp2", "mp3", "ac3")):  # their frames vary in size
                pieces = itertools.chain(file.audio(), [None])
                packets = (packet for piece in pieces for packet in codec.parse(piece))
            else:
                packets = map(_packet, _whole_blocks(file.audio(), max(file.block_bytes, 1)))
            yield from self._decode(codec, packets, None)

    def _container_frames(self) -> Iterator[av.AudioFrame]:
        if self._source.piped:
            containers.unbound_piped_aiff(self._source)
            with containers.open_container(self._source) as container:
                yield from self._demuxed_frames(container, None)
                if containers.kind_of(container) == "mov" and not self._decoded_s:
                    raise TalkwireError("an MP4 whose index is at its end cannot be piped; name the file")
            return
        # The file is handed over bare, so that no Python runs inside PyAV, where Ctrl-C would be lost.
        self._source.seek(0)
        with containers.open_container(self._source.file) as container:
            if containers.kind_of(container) == "ogg":
                yield from self._ogg_frames(container)
                return
            seconds = containers.stated_seconds(container)
            yield from self._demuxed_frames(container, seconds)
            self._check_length(containers.kind_of(container), seconds)

    def _ogg_frames(self, container: InputContainer) -> Iterator[av.AudioFrame]:
        """FFmpeg goes on from one joined file to the next only while they are coded alike."""
        file = self._source.file
        while True:
            try:
                with container:
                    yield from self._demuxed_frames(container, None)
                break
            except av.FFmpegError:
                if not (offset := containers.next_ogg_file(file, self._demuxed_bytes)):
                    raise
            self._source.seek(0)
            container, self._demuxed_bytes = containers.open_container(file, offset), offset
        if not containers.ends_in_last_ogg_page(file):
            self._missing = "its end"

    def _demuxed_frames(self, container: InputContainer, seconds: float | None) -> Iterator[av.AudioFrame]:
        stream = containers.audio_stream(container)
        return self._decode(stream.codec_context, self._packets(container, stream), seconds)

    def _packets(self, container: InputContainer, stream: av.AudioStream) -> Iterator[av.Packet]:
        is_ogg, last_s = containers.kind_of(container) == "ogg", float("inf")
        for packet in container.demux(stream):
            if packet.pos is not None:
                self._demuxed_bytes = packet.pos + (0 if is_ogg else packet.size)  # in Ogg, the page's place
            if is_ogg and packet.pts is not None:  # FFmpeg drops a damaged page without a word
                at_s = packet.pts / stream.codec_context.sample_rate
                if at_s - last_s > _OGG_LEAST_GAP_S:
                    self._note_damage()
                last_s = at_s
            yield packet

    def _check_length(self, kind: str, seconds: float | None) -> None:
        source = self._source
        if seconds and seconds - self._decoded_s > containers.LENGTH_TOLERANCE_S[kind]:
            self._missing = f"{seconds - self._decoded_s:.3f} s of its {seconds:.2f} s"
        elif kind == "w64" and (missing_bytes := containers.missing_w64_bytes(source)):
            self._missing = f"its last {missing_bytes:,} bytes"
        elif kind == "aiff" and containers.aiff_goes_on(source, self._demuxed_bytes):
            raise TalkwireError(f"it holds more audio than its header says; {_MEND_LENGTH}")

    def _decode(
        self, codec: av.AudioCodecContext, packets: Iterable[av.Packet], seconds: float | None
    ) -> Iterator[av.AudioFrame]:
        for packet in itertools.chain((packet for packet in packets if packet.size), [None]):
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                if packet is None or not bytes(packet).startswith(_MP3_TAGS):
                    self._note_damage()
                continue
            if self._header is None and (frames or packet is None):
                self._header = Header(containers.recorded_rate(codec), codec.channels, seconds)
            for frame in frames:
                self._decoded_s += frame.samples / frame.sample_rate
                yield frame

    def _note_damage(self) -> None:
        self._missing = self._missing or f"some audio, first at {self._decoded_s:.2f} s"

    def _why_unreadable(self, error: av.FFmpegError) -> str:
        advice = (
            "name the file instead of piping it"
            if self._source.piped
            else f"copy it again or, {_MEND_LENGTH}"
        )
        if self._header:
            return f"it cannot be read past {self._decoded_s:.2f} s ({error.strerror}); {advice}"
        return f"cut off, damaged or not audio ({error.strerror}); {advice}"


def _whole_blocks(pieces: Iterable[bytes], block_bytes: int) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        data = rest + piece
        whole = len(data) - len(data) % block_bytes
        rest = data[whole:]
        yield data[:whole]


def _packet(data: bytes) -> av.Packet:
    packet = av.Packet(len(data))  # a buffer of its own has the padding that decoders read into
    packet.update(data)
    return packet


def _from_pcm16(frame: av.AudioFrame) -> Floats:
    pcm = np.frombuffer(memoryview(frame.planes[0]), np.int16, frame.samples * frame.layout.nb_channels)
    return pcm.reshape(frame.samples, -1) * np.float32(1 / 32768)


def _as_floats(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[Floats]:
    """The parts of a joined file may differ in their rate, their channels and the type of their samples."""
    for key, part in itertools.groupby(frames, lambda f: (f.sample_rate, f.format.name, f.layout.name)):
        if key[:2] == (rate, "s16"):  # the usual case, in which FFmpeg's filter takes far longer
            yield from (_from_pcm16(frame) for frame in part if frame.samples)
            continue
        converter = av.AudioResampler("flt", rate=rate)
        for frame in itertools.chain(part, [None]):
            for floats in converter.resample(frame):
                yield np.asarray(floats.to_ndarray(), np.float32).reshape(floats.samples, -1)
