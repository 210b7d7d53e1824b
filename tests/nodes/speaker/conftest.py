import importlib.util

import pytest

from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.profiles import model_class
from talkwire_tools import demo_audio


@pytest.fixture(scope="session")
def enrolment():
    return {path.parent.name: [read_audio(path, RATE)] for path in sorted(demo_audio.ENROL.glob("*/*"))}


@pytest.fixture(scope="session")
def talk():
    return read_audio(demo_audio.CONVERSATION, RATE)


@pytest.fixture(scope="session")
def said(talk):
    """One turn of each speaker."""
    turns = demo_audio.turns()[:3]
    return {turn["speaker"]: talk[int(turn["start"] * RATE) : int(turn["end"] * RATE)] for turn in turns}


@pytest.fixture(scope="session")
def trained(enrolment, small_encoder):
    """Gives a profile's model of Ada and Ben, to whom Cleo is a stranger."""
    models = {}

    def model(profile):
        if profile not in models:
            options = {"encoder": str(small_encoder())} if profile == "committee" else {}
            voices = {name: enrolment[name] for name in ("Ada", "Ben")}
            models[profile] = model_class(profile).train(voices, lambda done, total: None, None, **options)
        return models[profile]

    return model


@pytest.fixture(scope="session")
def onnx_file(tmp_path_factory):
    """Writes a graph from ONNX's text format, with this metadata."""

    def write(graph, **metadata):
        onnx = pytest.importorskip("onnx")
        pytest.importorskip("onnxruntime")
        pytest.importorskip("kaldi_native_fbank")
        model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["" : 13]> small {graph}')
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, path := tmp_path_factory.mktemp("encoder") / "small.onnx")
        return path

    return write


@pytest.fixture(scope="session")
def small_encoder(onnx_file):
    """Writes an ONNX encoder whose embedding is how much each band of the filterbank varies."""

    def write(bands=24, shape=None, **metadata):
        body = "embedding = ReduceL2 <axes = [1], keepdims = 0> (heard)"
        return onnx_file(
            f"(float[{shape or f'1, frames, {bands}'}] heard) => (float[] embedding) {{ {body} }}", **metadata
        )

    return write


@pytest.fixture(scope="session")
def campplus():
    """The module that has the default encoder's PyTorch original and an export of it."""
    if not all(map(importlib.util.find_spec, ("senko", "torch", "onnx", "onnxruntime"))):
        pytest.skip("needs CAM++: make peers")
    return importlib.import_module("bench.speaker.campplus")
