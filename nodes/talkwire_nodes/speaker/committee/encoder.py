"""A neural speaker encoder in an ONNX file."""

import functools
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.committee.extra import INSTALL, brief, require
from talkwire_nodes.speaker.committee.filterbanks import Filterbanks, framework
from talkwire_nodes.speaker.model import unit

_OLDEST_RUNTIME = 1, 29
"""Older ones average a last, short segment as if it were whole, which spoils CAM++'s embeddings."""
_LARGEST = 8192
_PROBES = RATE // 3, RATE
"""Lengths of noise with which a file is tried, so that it fails when it is opened and not in a stream."""


class SpeakerEncoder:
    """16 kHz samples of any length to an embedding of unit length. Any thread may call it."""

    def __init__(self, path: Path) -> None:
        self.path, content = path, path.read_bytes()
        self.checksum = zlib.crc32(content)
        self._session = _session(path, content)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._is_nemo = framework(self.metadata) == "nemo"
        self._inputs = [port.name for port in self._session.get_inputs()]
        # NeMo's first output is the logits of its training speakers.
        self._output = self._session.get_outputs()[-1 if self._is_nemo else 0].name
        try:
            self._filterbanks = self._front_end([port.shape for port in self._session.get_inputs()])
        except ValueError as error:
            raise TalkwireError(f"{path} cannot be used as a speaker encoder: {error}") from None
        noise = np.random.default_rng(0).normal(0, 0.03, max(_PROBES)).astype(np.float32)
        self.size, *others = {len(self(noise[:length])) for length in _PROBES}
        if others:
            raise TalkwireError(f"{path} gives more for longer audio; a speaker encoder gives [batch, size]")

    def __call__(self, samples: Floats) -> Floats:
        heard = self._filterbanks(samples) if self._filterbanks else samples
        values = [heard.T[None], np.array([len(heard)], np.int64)] if self._is_nemo else [heard[None]]
        try:
            (output,) = self._session.run([self._output], dict(zip(self._inputs, values, strict=True)))
        except Exception as error:  # onnxruntime's errors share no other base
            raise TalkwireError(f"{self.path} does not run as a speaker encoder: {brief(error)}") from None
        if np.ndim(output) < 2 or not 2 <= output.shape[-1] == output.size <= _LARGEST:
            raise TalkwireError(
                f"{self.path} gives {list(np.shape(output))}; a speaker encoder gives [batch, size]"
            )
        return unit(np.nan_to_num(output.ravel().astype(np.float32), posinf=0, neginf=0))

    def _front_end(self, shapes: list[list[Any]]) -> Filterbanks | None:
        """None for a model that takes the samples themselves."""
        if (rate := self.metadata.get("sample_rate", str(RATE))) != str(RATE):
            raise ValueError(f"its sample_rate is {rate}; expected {RATE}")
        ranks = [len(shape) for shape in shapes]
        if ranks == [2] and not self._is_nemo:
            return None
        if ranks == ([3, 1] if self._is_nemo else [3]):
            bands = self.metadata.get("feat_dim", shapes[0][1 if self._is_nemo else 2])
            if str(bands).isdecimal():
                return Filterbanks(self.metadata, int(bands))
        raise ValueError(
            f"it takes {shapes}; a speaker encoder takes [batch, samples], [batch, frames, bands], "
            "or with NeMo's metadata [batch, bands, frames] and [batch]"
        )


def open_encoder(path: Path) -> SpeakerEncoder:
    """Callers share it while the file is unchanged."""
    status = path.stat()
    return _opened(path.resolve(), status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=2)
def _opened(path: Path, size: int, changed_ns: int) -> SpeakerEncoder:
    return SpeakerEncoder(path)


def _session(path: Path, content: bytes) -> Any:
    runtime = require("onnxruntime")
    if tuple(map(int, runtime.__version__.split(".")[:2])) < _OLDEST_RUNTIME:
        raise TalkwireError(f"onnxruntime {runtime.__version__} computes wrong embeddings: {INSTALL}")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # its errors reach us as exceptions
    try:
        return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise TalkwireError(f"{path} is not a self-contained ONNX model: {brief(error)}") from None
