"""The codecs that ours is measured against: libopus through ctypes, and G.726 and G.722 through ffmpeg."""

import ctypes
import ctypes.util
import functools
import subprocess
from collections.abc import Sequence

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.audio.files import from_pcm16, to_pcm16

_VOIP, _SET_BITRATE, _GET_LOOKAHEAD = 2048, 4002, 4027
_G722_DELAY = 22


@functools.cache
def _libopus() -> ctypes.CDLL:
    name = ctypes.util.find_library("opus")
    if name is None:
        raise SystemExit("this benchmark needs libopus (Debian: libopus0)")
    opus, pointer, integer = ctypes.CDLL(name), ctypes.c_void_p, ctypes.c_int
    opus.opus_get_version_string.restype = ctypes.c_char_p
    opus.opus_encode_float.argtypes = (pointer, pointer, integer, pointer, integer)
    opus.opus_decode_float.argtypes = (pointer, ctypes.c_char_p, integer, pointer, integer, integer)
    return opus


def opus_version() -> str:
    return _libopus().opus_get_version_string().decode()


class Opus:
    """One stream in VoIP mode with libopus's defaults: variable bit rate, complexity 9, no FEC."""

    def __init__(self, rate: int, bitrate: float, frame_ms: int = 10) -> None:
        self._opus, self.frame = _libopus(), rate * frame_ms // 1000
        self._encoder = ctypes.create_string_buffer(self._opus.opus_encoder_get_size(1))
        self._decoder = ctypes.create_string_buffer(self._opus.opus_decoder_get_size(1))
        lookahead = ctypes.c_int()
        errors = (
            self._opus.opus_encoder_init(self._encoder, rate, 1, _VOIP),
            self._opus.opus_decoder_init(self._decoder, rate, 1),
            self._opus.opus_encoder_ctl(self._encoder, _SET_BITRATE, int(1000 * bitrate)),
            self._opus.opus_encoder_ctl(self._encoder, _GET_LOOKAHEAD, ctypes.byref(lookahead)),
        )
        if any(errors):
            raise RuntimeError(f"libopus refused its settings: {errors}")
        self.lookahead = lookahead.value

    def encode(self, samples: Floats) -> list[bytes]:
        """Whole frames only."""
        samples, packet = np.ascontiguousarray(samples, np.float32), ctypes.create_string_buffer(1500)
        encode, first = self._opus.opus_encode_float, samples.ctypes.data
        addresses = range(first, first + 4 * (len(samples) - self.frame + 1), 4 * self.frame)
        return [
            ctypes.string_at(packet, encode(self._encoder, at, self.frame, packet, 1500)) for at in addresses
        ]

    def decode(self, packets: Sequence[bytes | None]) -> Floats:
        """None is a lost packet. The samples are `lookahead` late."""
        samples = np.empty(len(packets) * self.frame, np.float32)
        decode, first = self._opus.opus_decode_float, samples.ctypes.data
        for i, packet in enumerate(packets):
            decode(self._decoder, packet, len(packet or b""), first + 4 * self.frame * i, self.frame, 0)
        return samples


def opus_round_trip(samples: Floats, rate: int = 8000, bitrate: float = 16, frame_ms: int = 10) -> Floats:
    """Encode and decode through libopus."""
    opus = Opus(rate, bitrate, frame_ms)
    return opus.decode(opus.encode(samples))


def _ffmpeg(data: bytes, arguments: str) -> bytes:
    command = ["ffmpeg", "-v", "error", *arguments.split(), "-"]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def g726(samples: Floats, bitrate: int) -> tuple[Floats, int]:
    """The decoded samples, at 8 kHz, and the bytes spent."""
    coded = _ffmpeg(to_pcm16(samples).tobytes(), f"-f s16le -ar 8000 -i - -b:a {bitrate}k -f g726")
    decoded = _ffmpeg(coded, f"-f g726 -code_size {bitrate // 8} -i - -f s16le")
    return from_pcm16(decoded)[: len(samples)], len(coded)


def g722(samples: Floats) -> tuple[Floats, int]:
    """The decoded samples, at 16 kHz and in time with the input, and the bytes spent."""
    coded = _ffmpeg(to_pcm16(np.pad(samples, (0, _G722_DELAY))).tobytes(), "-f s16le -ar 16000 -i - -f g722")
    decoded = from_pcm16(_ffmpeg(coded, "-f g722 -i - -f s16le"))
    return decoded[_G722_DELAY:][: len(samples)], len(coded) - _G722_DELAY // 2
