"""Rebuilds Resemblyzer's speaker encoder, with its mel front end, as an ONNX file that takes plain audio."""

import hashlib
import importlib.util
import math
from pathlib import Path
from typing import Any

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.spectrum import cosine_taper, fft_size, mel_filters
from talkwire_nodes.outputs import whole_file
from talkwire_nodes.speaker.committee.encoder import KIND_KEY, RESEMBLYZER, require_extra

# The checkpoint is a pickle. It is never run as one: the checksum fixes where each tensor's bytes lie.
_SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"
_BYTES = 17_090_379
_LINEAR_BIAS_AT, _LINEAR_WEIGHT_AT, _LSTM_AT = 6699, 7731, 269_883
_WINDOW, _HOP, _BANDS, _UNITS, _LAYERS = 400, 160, 40, 256, 3
_OUTPUTS = (1 + _LAYERS) * _UNITS
LEVEL_DBFS = -23
_USUAL_SPECTRUM = np.array((-5.65, 3.06, -0.13, 0.50, -0.30))
"""The mean log mel spectrum of the corpus's background speakers at that level, as a cosine series."""
_EQUALISING, _EVENING = 0.75, 0.4
"""The shares that the second view takes out: of a window's colouring, and of each frame's level in dB."""


def convert(weights: Path | None, output: Path) -> None:
    """Write the encoder to `output`, from `pretrained.pt` or, given None, from the installed package's.

    For each of two views of the audio it gives Resemblyzer's embedding, then each LSTM layer's mean output.
    """
    onnx = require_extra("onnx")
    graph = _Graph(onnx)
    checkpoint = _read(weights or installed_weights())
    states, means = _two_views(graph, _mel_power(graph)), []
    for matrices in _lstm_layers(checkpoint):
        outputs = graph.add("LSTM", states, *matrices, hidden_size=_UNITS)
        states = graph.add("Squeeze", outputs, np.array([1]))
        means.append(graph.add("ReduceMean", states, axes=[0], keepdims=0))
    last = graph.add("Gather", states, np.array(-1), axis=0)
    weight = _tensor(checkpoint, _LINEAR_WEIGHT_AT, _UNITS, _UNITS)
    linear = graph.add("Gemm", last, weight, _tensor(checkpoint, _LINEAR_BIAS_AT, _UNITS), transB=1)
    embedding = graph.add("LpNormalization", graph.add("Relu", linear), axis=1)
    views = graph.add("Reshape", graph.add("Concat", embedding, *means, axis=1), np.array([2, -1, _OUTPUTS]))
    with whole_file(output) as file:
        file.write(graph.serialised(graph.add("Flatten", graph.add("Transpose", views, perm=[1, 0, 2]))))


def installed_weights() -> Path:
    package = importlib.util.find_spec("resemblyzer")  # found, not imported
    if package is None or package.origin is None:
        raise TalkwireError(
            "Resemblyzer's weights are not here; run `pip install --no-deps resemblyzer==0.1.4`, "
            "or give its pretrained.pt with --weights"
        )
    return Path(package.origin).with_name("pretrained.pt")


def _read(weights: Path) -> bytes:
    with weights.open("rb") as file:
        checkpoint = file.read(_BYTES + 1)
    if hashlib.sha256(checkpoint).hexdigest() != _SHA256:
        raise TalkwireError(f"{weights} is not the pretrained.pt of Resemblyzer 0.1.4, or it is damaged")
    return checkpoint


def _tensor(checkpoint: bytes, offset: int, *shape: int) -> Floats:
    return np.frombuffer(checkpoint, "<f4", math.prod(shape), offset).reshape(shape)


def _lstm_layers(checkpoint: bytes) -> list[tuple[Floats, Floats, Floats]]:
    """Each layer's W, R and B for ONNX. The checkpoint has every matrix end to end, then every bias."""
    offset, tensors = _LSTM_AT, []
    for columns in [_BANDS] + [_UNITS] * (2 * _LAYERS - 1) + [1] * (2 * _LAYERS):
        gates = _tensor(checkpoint, offset, 4, _UNITS, columns)
        tensors.append(gates[[0, 3, 1, 2]].reshape(1, 4 * _UNITS, columns))  # i f c o becomes i o f c
        offset += gates.nbytes
    matrices, biases = tensors[: 2 * _LAYERS], tensors[2 * _LAYERS :]
    return [
        (matrices[i], matrices[i + 1], np.concatenate(biases[i : i + 2], 1)[..., 0])
        for i in range(0, 2 * _LAYERS, 2)
    ]


def _mel_power(graph: "_Graph") -> str:
    """[frames, batch, bands], at a fixed level. The DFT is a strided convolution."""
    power = graph.add("ReduceMean", graph.add("Mul", "samples", "samples"), axes=[1])
    level = graph.add("Sqrt", graph.add("Add", power, np.array(1e-20)))
    gain = graph.add("Div", np.array(10 ** (LEVEL_DBFS / 20)), level)
    samples = graph.add("Unsqueeze", graph.add("Mul", "samples", gain), np.array([1]))
    waves = np.fft.rfft(np.diag(cosine_taper(_WINDOW))).T
    kernels = np.concatenate((waves.real, waves.imag))[:, None]
    parts = graph.add("Conv", samples, kernels, strides=[_HOP], pads=[_WINDOW // 2] * 2)
    squares = graph.add("Transpose", graph.add("Mul", parts, parts), perm=[2, 0, 1])
    # `mel_filters` is for FFTs of a power of two; at this rate, the bins of one are those of our DFT.
    rate = RATE * fft_size(_WINDOW) // _WINDOW
    filters = mel_filters(_BANDS, _WINDOW, 0, RATE / 2, rate)[:, : len(waves)]
    return graph.add("MatMul", squares, np.tile(filters.T, (2, 1)))


def _two_views(graph: "_Graph", mels: str) -> str:
    """Twice the batch: the frames as they are; then with less of the microphone, and quiet sounds lifted."""
    cosines = np.cos(np.pi * np.outer(np.arange(_BANDS) + 0.5, np.arange(len(_USUAL_SPECTRUM))) / _BANDS)
    usual = cosines @ _USUAL_SPECTRUM
    spectrum = graph.add("Add", graph.add("ReduceMean", mels, axes=[0]), np.exp(usual) / 100)
    colour = graph.add("Sub", graph.add("Log", spectrum), usual)
    gains = graph.add("MatMul", colour, -_EQUALISING * cosines @ np.linalg.pinv(cosines))
    equalised = graph.add("Mul", mels, graph.add("Exp", gains))
    power = graph.add("ReduceMean", equalised, axes=[2])
    mean = graph.add("Add", graph.add("ReduceMean", power, axes=[0]), np.array(1e-20))
    relative = graph.add("Add", graph.add("Div", power, mean), np.array(0.03))
    evened = graph.add("Mul", equalised, graph.add("Pow", relative, np.array(-_EVENING)))
    return graph.add("Concat", mels, evened, axis=1)


class _Graph:
    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        """Inputs are earlier results or constants. Returns the name of the result."""
        result = f"{operator}{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(self._onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def serialised(self, result: str) -> bytes:
        helper, floats = self._onnx.helper, self._onnx.TensorProto.FLOAT
        samples = helper.make_tensor_value_info("samples", floats, ["batch", "samples"])
        embedding = helper.make_tensor_value_info(result, floats, ["batch", 2 * _OUTPUTS])
        graph = helper.make_graph(self._nodes, "resemblyzer", [samples], [embedding], self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
        helper.set_model_props(model, {KIND_KEY: RESEMBLYZER})
        return model.SerializeToString()

    def _constant(self, value: np.ndarray) -> str:
        name = f"constant{len(self._constants)}"
        value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        self._constants.append(self._onnx.numpy_helper.from_array(value, name))
        return name
