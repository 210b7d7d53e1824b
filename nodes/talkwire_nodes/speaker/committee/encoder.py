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
from talkwire_nodes.dsp import RATE

KIND_KEY = "talkwire.encoder"
RESEMBLYZER = "resemblyzer-1"
"""The value of `KIND_KEY` in the metadata of a file from `talkwire convert-resemblyzer`."""
WINDOW = 25_600
"""Samples that an encoder hears at once."""
_BATCH, _MOST_WINDOWS, _LARGEST = 16, 48, 8192
_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+(?<!\.onnx))(?:/(.+\.onnx))?")
_KALDI_WINDOW, _KALDI_HOP, _KALDI_FFT = 400, 160, 512


class Encoder:
    """A model of 16 kHz samples [batch, n], or of Kaldi filterbanks [batch, frames, bands]."""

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
        self._batch = 1 if isinstance(shape[0], int) else _BATCH
        self.size = self(np.random.default_rng(0).normal(0, 0.03, (1, WINDOW)).astype(np.float32)).shape[1]

    def __call__(self, windows: Floats) -> Floats:
        """[n, size] from [n, WINDOW]."""
        if self._bands:
            windows = np.stack([kaldi_filterbanks(samples, self._bands) for samples in windows])
        batches = np.split(windows, range(self._batch, len(windows), self._batch))
        try:
            outputs = [self._session.run(None, {self._input: batch})[0] for batch in batches]
        except Exception as error:
            raise TalkwireError(f"{self.path} does not run as a speaker encoder: {_brief(error)}") from None
        shape = np.shape(outputs[0])
        if (
            len(shape) < 2
            or shape[0] != len(batches[0])
            or not 2 <= shape[-1] == np.prod(shape[1:]) <= _LARGEST
        ):
            raise TalkwireError(f"{self.path} gives {list(shape)}; a speaker encoder gives [batch, size]")
        embeddings = np.concatenate(outputs).astype(np.float32).reshape(len(windows), -1)
        return np.nan_to_num(embeddings, posinf=0, neginf=0)


def windows(speech: Floats) -> Floats:
    """[n, WINDOW]: spread evenly over the speech, overlapping by about half. Less than one is repeated."""
    if len(speech) <= WINDOW:
        return np.resize(speech, (1, WINDOW))
    count = min(-(-2 * len(speech) // WINDOW) - 1, _MOST_WINDOWS)
    starts = np.linspace(0, len(speech) - WINDOW, count).astype(np.int64)
    return np.lib.stride_tricks.sliding_window_view(speech, WINDOW)[starts]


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
