"""The telephone network's one byte a sample."""

import functools
from typing import Any, Literal

import av
import numpy as np
from numpy.typing import NDArray

Law = Literal["mulaw", "alaw"]


def to_pcm16(data: bytes, law: Law) -> bytes:
    return _samples(law).take(np.frombuffer(data, np.uint8)).tobytes()


@functools.cache
def _samples(law: Law) -> NDArray[np.int16]:
    """FFmpeg's sample for each byte."""
    codec: Any = av.CodecContext.create(f"pcm_{law}", "r")
    codec.sample_rate, codec.layout = 8000, "mono"
    return codec.decode(av.Packet(bytes(range(256))))[0].to_ndarray()[0].astype("<i2")
