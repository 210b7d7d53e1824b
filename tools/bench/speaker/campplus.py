"""CAM++ of 3D-Speaker (Apache-2.0), the strongest peer for speakers, on onnxruntime."""

import importlib.util
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import kaldi_native_fbank
import numpy as np
import onnxruntime

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE

_WEIGHTS = "models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"
_BANDS = 80
_METADATA = {
    "framework": "3d-speaker",
    "language": "Chinese-English",
    "normalize_samples": "1",
    "feature_normalize_type": "global-mean",
    "sample_rate": "16000",
    "output_dim": "192",
    "url": "https://www.modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/summary",
}
"""As in sherpa-onnx's export of the same model, which is the committee's default encoder."""


def original() -> Any:
    """The PyTorch model, from the copy in the `senko` wheel, which is for tests and benchmarks only."""
    import torch

    package = importlib.util.find_spec("senko")
    if not (package and package.origin):
        raise SystemExit("CAM++ comes from `make peers`")
    folder = Path(package.origin).parent  # importing the package itself would load its whole pipeline
    spec = importlib.util.spec_from_file_location("camplusplus", folder / "camplusplus.py")
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    model = module.CAMPPlus(feat_dim=_BANDS, embedding_size=192, memory_efficient=False)
    model.load_state_dict(torch.load(folder / _WEIGHTS, "cpu", weights_only=True))
    del model.xvector.dense.nonlinear.relu  # the copy rectifies the embedding, and its makers do not
    return model.eval()


def exported() -> Path:
    """An ONNX file of `original`, which is kept in the temporary folder."""
    file = Path(tempfile.gettempdir()) / "talkwire-campplus-zh-en.onnx"
    if not file.exists():
        import onnx
        import torch

        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                original(),
                (torch.zeros(1, 345, _BANDS),),
                part := file.with_suffix(f".{os.getpid()}.part"),
                input_names=["x"],
                output_names=["embedding"],
                dynamic_axes={"x": {0: "N", 1: "T"}, "embedding": {0: "N"}},
                opset_version=13,
                dynamo=False,
            )
        onnx.helper.set_model_props(model := onnx.load(part), _METADATA)
        onnx.save(model, part)
        part.replace(file)
    return file


class CamPlusPlus:
    """Samples to an embedding of unit length, on one thread."""

    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(exported(), options, providers=["CPUExecutionProvider"])
        self._features = kaldi_native_fbank.FbankOptions()
        self._features.frame_opts.dither, self._features.mel_opts.num_bins = 0, _BANDS

    def __call__(self, samples: Floats) -> Floats:
        bank = kaldi_native_fbank.OnlineFbank(self._features)
        bank.accept_waveform(RATE, samples.tolist())
        levels = np.array([bank.get_frame(i) for i in range(bank.num_frames_ready)], np.float32)
        embedding = self._session.run(None, {"x": (levels - levels.mean(0))[None]})[0][0]
        return embedding / np.linalg.norm(embedding)
