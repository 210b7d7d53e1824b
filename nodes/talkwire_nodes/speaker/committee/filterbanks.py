"""Log mel filterbanks as each toolkit makes them, chosen by the metadata of sherpa-onnx's exports."""

from collections.abc import Mapping

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.committee.extra import require

_WINDOWS = {"3d-speaker": "povey", "wespeaker": "hamming", "nemo": "povey"}
"""Each toolkit's window, unless the metadata names one."""
_KALDI_WINDOWS = "povey", "hamming", "hann", "hanning", "blackman", "rectangular", "sine"
_LEAST_DEVIATION = 1e-5  # NeMo's


def framework(metadata: Mapping[str, str]) -> str:
    """Models without metadata are taken for WeSpeaker's, whose own ONNX files have none."""
    return metadata.get("framework", "wespeaker")


class Filterbanks:
    """Samples to [frames, bands]. Raises ValueError for metadata that it cannot follow."""

    def __init__(self, metadata: Mapping[str, str], bands: int) -> None:
        if (toolkit := framework(metadata)) not in _WINDOWS:
            raise ValueError(f"its framework is {toolkit}; expected one of {', '.join(_WINDOWS)}")
        self._kaldi = require("kaldi_native_fbank")
        self._options = self._kaldi.FbankOptions()
        frames, mels = self._options.frame_opts, self._options.mel_opts
        frames.dither, mels.num_bins = 0, bands
        frames.window_type = metadata.get("window_type", _WINDOWS[toolkit])
        frames.frame_length_ms = int(metadata.get("window_size_ms", 25))
        frames.frame_shift_ms = int(metadata.get("window_stride_ms", 10))
        # The library ends the process at settings that it cannot use.
        if frames.window_type not in _KALDI_WINDOWS:
            raise ValueError(f"its window_type is {frames.window_type}; expected one of {_KALDI_WINDOWS}")
        if not (0 < frames.frame_shift_ms <= frames.frame_length_ms <= 100 and bands >= 3):
            raise ValueError("its frames or bands are not those of a filterbank for speech")
        if toolkit == "nemo":
            frames.remove_dc_offset, mels.low_freq, mels.is_librosa = False, 0, True
        as_integers = metadata.get("normalize_samples", "0" if toolkit == "wespeaker" else "1") == "0"
        self._scale = 32768 if as_integers else 1
        # WeSpeaker always subtracts the mean, although the metadata of its exports does not say so.
        usual = "" if toolkit == "nemo" else "global-mean"
        self._normalisation = metadata.get("feature_normalize_type") or usual
        if self._normalisation not in ("", "global-mean", "per_feature"):
            raise ValueError(
                f"its feature_normalize_type is {self._normalisation}; expected global-mean or per_feature"
            )

    def __call__(self, samples: Floats) -> Floats:
        bank = self._kaldi.OnlineFbank(self._options)
        bank.accept_waveform(RATE, (samples * self._scale).tolist())
        levels = np.array([bank.get_frame(i) for i in range(bank.num_frames_ready)], np.float32)
        if self._normalisation:
            levels -= levels.mean(0)
        if self._normalisation == "per_feature":
            levels /= levels.std(0, ddof=1) + _LEAST_DEVIATION
        return levels
