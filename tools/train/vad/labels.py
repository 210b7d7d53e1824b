"""Which parts of a clean recording are speech, for training the detector."""

from collections.abc import Iterator

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.signal

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.vad.marker import Flags
from talkwire_nodes.vad.neural import HOP

_SPEECH_BAND = scipy.signal.butter(2, 120, "highpass", fs=RATE, output="sos")
_PERIODS = slice(RATE // 500, RATE // 60)


def label(clean: Floats) -> Flags:
    """For each hop: loud stretches that hold a voice. Breaths and knocks are out, stop closures in."""
    samples = scipy.signal.sosfilt(_SPEECH_BAND, clean)[: len(clean) // HOP * HOP]
    level_db = 10 * np.log10(np.mean(samples.reshape(-1, HOP) ** 2, axis=1) + 1e-10)
    floor_db, loud_db = np.percentile(level_db, (4, 95))
    loud = level_db > np.clip(floor_db + 10, loud_db - 35, loud_db - 16)
    voiced = (level_db > max(loud_db - 22, min(floor_db + 18, loud_db - 10))) & (_periodicity(samples) > 0.6)
    runs, _ = scipy.ndimage.label(loud | scipy.ndimage.binary_closing(loud, np.ones(4)))
    speech = (np.bincount(runs, voiced) >= 2)[runs] & (runs > 0)
    speech &= scipy.ndimage.maximum_filter1d(voiced, 31)
    return speech | scipy.ndimage.binary_closing(speech, np.ones(12))


def asides(clip: Floats, speech: Flags) -> Iterator[Floats]:
    """What lies between the words: real breaths, lip noises, handling and room tone."""
    runs, _ = scipy.ndimage.label(~scipy.ndimage.maximum_filter1d(speech, 13))
    for (hops,) in scipy.ndimage.find_objects(runs):
        sound = clip[hops.start * HOP : hops.stop * HOP]
        if len(sound) >= 10 * HOP and sound.any():
            yield sound * scipy.signal.windows.tukey(len(sound), 0.2).astype(np.float32)


def _periodicity(samples: Floats) -> Floats:
    """For each hop, the highest autocorrelation at a pitch period: near 1 in a vowel."""
    taper = np.hanning(3 * HOP)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, HOP), len(taper))[::HOP] * taper
    own, tapers = (scipy.fft.irfft(np.abs(scipy.fft.rfft(x, 6 * HOP)) ** 2) for x in (frames, taper))
    return (own[:, _PERIODS] / (own[:, :1] + 1e-20) * tapers[0] / tapers[_PERIODS]).max(1)
