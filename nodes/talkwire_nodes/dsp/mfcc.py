"""Mel-frequency cepstral coefficients."""

import functools
from typing import Any, Literal

import numpy as np

from talkwire.frames import Batch
from talkwire_nodes.dsp.framing import Framer
from talkwire_nodes.dsp.spectrum import Filterbank, cosine_taper, mel_filters

Taper = Literal["hann", "hamming"]
_PEDESTALS = {"hann": 0.5, "hamming": 0.54}


@functools.lru_cache(maxsize=16)
def _filterbank(
    coefficients: int | None,
    first: int,
    window: int,
    taper: Taper,
    bands: int,
    low_hz: float,
    high_hz: float,
    rate: int,
) -> Filterbank:
    filters = mel_filters(bands, window, low_hz, high_hz, rate)
    dct = None
    if coefficients is not None:
        if not 0 <= first < first + coefficients <= bands:
            raise ValueError(f"{bands} mel bands cannot give {coefficients} coefficients from number {first}")
        order = np.arange(first, first + coefficients)[:, None]
        dct = np.cos(np.pi * order * (np.arange(bands) + 0.5) / bands) * np.sqrt((1 + (order > 0)) / bands)
    return Filterbank(cosine_taper(window, _PEDESTALS[taper]), filters, dct)


class Mfcc(Framer):
    """Marked audio to rows of the mark and `coefficients` MFCCs, from number `first` on.

    They are librosa's, uncentred: the orthonormal DCT-II of mel levels in dB. Coefficient 0 is the only one
    that gain changes. With `coefficients=None` the rows hold the mel levels themselves. Plain audio counts
    as speech throughout; where the mark is 0 nothing is computed and the row is zero.
    """

    frame_shape: tuple[int, ...] = (2,)

    def __init__(
        self,
        coefficients: int | None = 16,
        window: int = 512,
        hop: int = 256,
        *,
        bands: int = 40,
        low_hz: float = 0.0,
        high_hz: float | None = None,
        first: int = 1,
        taper: Taper = "hann",
        rate: int = 16_000,
    ) -> None:
        if taper not in _PEDESTALS:
            raise ValueError(f"taper must be {' or '.join(_PEDESTALS)}, found {taper!r}")
        super().__init__(window, hop)
        top_hz = rate / 2 if high_hz is None else high_hz
        self.filterbank = _filterbank(coefficients, first, window, taper, bands, low_hz, top_hz, rate)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        frames = self.cut(batch)
        return Batch(batch.streams, frames.positions, frames.bounds, self.filterbank(frames))

    def _checked(self, frames: Any) -> Batch:
        self.frame_shape = () if np.ndim(frames) == 1 else (2,)
        return super()._checked(frames)
