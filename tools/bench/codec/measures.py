"""The measures of coded speech, and the clips on which they are reported."""

import numpy as np
from pesq import pesq

from bench.report import CORPUS
from talkwire.frames import Floats
from talkwire_nodes.audio.files import read_audio

_SEGMENT = 200


def evaluation_clips(rate: int) -> list[Floats]:
    return [read_audio(file, rate) for file in sorted((CORPUS / "codec" / f"{rate // 1000}k").glob("*.flac"))]


def segment_snrs(clip: Floats, decoded: Floats) -> Floats:
    """In dB and unclamped, for each segment of 200 samples that is not all zeros."""
    length = len(clip) // _SEGMENT * _SEGMENT
    signal, error = (
        (part.astype(float) ** 2).reshape(-1, _SEGMENT).sum(1)
        for part in (clip[:length], clip[:length] - decoded[:length])
    )
    return 10 * np.log10(signal[signal > 0] / error[signal > 0])


def segsnr(clip: Floats, decoded: Floats) -> float:
    return float(segment_snrs(clip, decoded).mean())


def perceived(clip: Floats, decoded: Floats, rate: int) -> float:
    """PESQ: narrow-band at 8 kHz and wide-band at 16 kHz."""
    return pesq(rate, clip, decoded, "nb" if rate == 8000 else "wb")
