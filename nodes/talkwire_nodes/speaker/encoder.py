"""A neural speaker encoder, from an ONNX file or the Hugging Face hub."""

import functools
import re
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.speaker.model import RATE

KIND_KEY = "talkwire.encoder"
RESEMBLYZER = "resemblyzer-1"
"""The value of `KIND_KEY` in the metadata of a file from `talkwire convert-resemblyzer`."""
_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+(?<!\.onnx))(?:/(.+\.onnx))?")
_KALDI_WINDOW, _KALDI_HOP, _KALDI_FFT = 400, 160, 512


class Encoder:
    """Takes 16 kHz samples [1, n], or Kaldi filterbanks [1, frames, bands]; its first output is [1, size]."""

    def __init__(self, path: Path) -> None:
        runtime = require_extra("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # its errors reach us as exceptions
        self.path, content = path, path.read_bytes()
        self.checksum = zlib.crc32(content)
        try:
            self._session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base
            raise TalkwireError(f"{path} is not a self-contained ONNX model: {_brief(error)}") from None
        self.kind: str | None = self._session.get_modelmeta().custom_metadata_map.get(KIND_KEY)
        shapes = [port.shape for port in self._session.get_inputs()]
        shape = shapes[0] if len(shapes) == 1 else []
        if len(shape) != 2 and not (len(shape) == 3 and isinstance(shape[2], int)):
            raise TalkwireError(
                f"{path} takes {shapes}; a speaker encoder takes [batch, samples] or [batch, frames, bands]"
            )
        self._input, self._bands = self._session.get_inputs()[0].name, shape[2] if len(shape) == 3 else 0
        probe = np.random.default_rng(0).normal(0, 0.03, RATE).astype(np.float32)
        self.size = len(self(probe))
        if len(self(probe[: RATE // 4])) != self.size:
            raise TalkwireError(f"{path} gives no embedding of a fixed size; it is not a speaker encoder")

    def __call__(self, samples: Floats) -> Floats:
        """The embedding of a quarter of a second or more."""
        features = kaldi_filterbanks(samples, self._bands) if self._bands else samples
        try:
            embedding = self._session.run(None, {self._input: features[None]})[0]
        except Exception as error:
            raise TalkwireError(f"{self.path} does not run as a speaker encoder: {_brief(error)}") from None
        return np.nan_to_num(np.asarray(embedding, np.float32).ravel(), posinf=0, neginf=0)


def open_encoder(name: str) -> Encoder:
    """From a file, or from the hub by `OWNER/MODEL` or `OWNER/MODEL/FILE.onnx`."""
    path = Path(name).expanduser()
    if not path.is_file():
        if not (match := _HUB_NAME.fullmatch(name)):
            raise TalkwireError(
                f"there is no encoder file {name}; give one with --encoder "
                "(`talkwire convert-resemblyzer` makes one)"
            )
        path = _from_hub(match[1], match[2])
    status = path.stat()
    return _opened(path.resolve(), status.st_size, status.st_mtime_ns)


def require_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise TalkwireError(
            f"the committee profile needs {module}: pip install 'talkwire[committee]'"
        ) from None


def kaldi_filterbanks(samples: Floats, bands: int) -> Floats:
    """Log mel energies as Kaldi makes them with a Hamming window and no dither, less their mean over time."""
    frames = np.lib.stride_tricks.sliding_window_view(samples * 32768.0, _KALDI_WINDOW)[::_KALDI_HOP]
    frames = frames - frames.mean(1, keepdims=True)
    frames -= 0.97 * np.concatenate((frames[:, :1], frames[:, :-1]), 1)
    power = np.abs(np.fft.rfft(frames * np.hamming(_KALDI_WINDOW), _KALDI_FFT)) ** 2
    mels = np.log1p(np.fft.rfftfreq(_KALDI_FFT, 1 / RATE) / 700)
    edges, spacing = np.linspace(np.log1p(20 / 700), mels[-1], bands + 2, retstep=True)
    filters = np.maximum(0, 1 - np.abs(mels[:, None] - edges[1:-1]) / spacing)
    levels = np.log(np.maximum(power @ filters, np.finfo(np.float32).eps))
    return (levels - levels.mean(0)).astype(np.float32)


@functools.lru_cache(maxsize=2)
def _opened(path: Path, size: int, changed_ns: int) -> Encoder:
    return Encoder(path)


def _from_hub(repository: str, file: str | None) -> Path:
    """A copy that is already on this machine is used as it is, so only the first use needs the network."""
    hub = require_extra("huggingface_hub")
    for offline in (True, False):
        try:
            if file:
                return Path(hub.hf_hub_download(repository, file, local_files_only=offline))
            if offline:
                folder = Path(
                    hub.snapshot_download(repository, allow_patterns="*.onnx", local_files_only=True)
                )
                files = [path.relative_to(folder).as_posix() for path in folder.rglob("*.onnx")]
            else:
                files = [name for name in hub.list_repo_files(repository) if name.endswith(".onnx")]
            if len(files) == 1:
                return Path(hub.hf_hub_download(repository, files[0], local_files_only=offline))
            problem = f"it has {len(files)} ONNX files; name one as {repository}/FILE.onnx"
        except Exception as error:  # the hub's, its HTTP library's or the disk's
            problem = _brief(error)
    raise TalkwireError(f"the encoder {repository} is not a file, and the hub did not give it: {problem}")


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
