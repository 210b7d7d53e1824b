"""The speech on which the codec is trained and tuned: `background/`, and nothing else."""

import functools

import numpy as np
import scipy.signal
import soundfile

from bench.report import CORPUS
from talkwire.frames import Floats

_CLIP_SECONDS = 8


@functools.cache
def clips(rate: int, held_out: bool = False) -> list[Floats]:
    """Up to 8 s of each speaker, in a fixed random order and at random levels. Every fifth is held out."""
    rng, found = np.random.default_rng(0), []
    for i, folder in enumerate(rng.permutation(np.array(sorted((CORPUS / "background").iterdir())))):
        peak = 2 ** rng.uniform(-2.5, -0.1)
        if (i % 5 == 4) == held_out:
            speech = np.concatenate([soundfile.read(file)[0] for file in sorted(folder.glob("*.flac"))])
            speech = scipy.signal.resample_poly(speech[: _CLIP_SECONDS * 16000], rate, 16000)
            speech = speech[: len(speech) - len(speech) % (rate // 100)]
            found.append(np.rint(speech * (32767 * peak / np.abs(speech).max())).astype(np.float32) / 32768)
    return found
