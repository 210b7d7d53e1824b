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
def small_encoder(tmp_path_factory):
    """Writes an ONNX encoder whose embedding is how much each band of the filterbank varies."""

    def write(bands=24, shape=None, axis=1):
        onnx = pytest.importorskip("onnx")
        pytest.importorskip("onnxruntime")
        make, floats = onnx.helper, onnx.TensorProto.FLOAT
        nodes = [make.make_node("ReduceL2", ["heard"], ["embedding"], axes=[axis], keepdims=0)]
        heard = make.make_tensor_value_info("heard", floats, shape or [1, "frames", bands])
        graph = make.make_graph(
            nodes, "small", [heard], [make.make_tensor_value_info("embedding", floats, None)]
        )
        path = tmp_path_factory.mktemp("encoder") / "small.onnx"
        onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 13)], ir_version=7), path)
        return path

    return write


@pytest.fixture(scope="session")
def resemblyzer_encoder(tmp_path_factory, talkwire):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    if not importlib.util.find_spec("resemblyzer"):
        pytest.skip("needs Resemblyzer's weights: pip install --no-deps resemblyzer==0.1.4")
    path = tmp_path_factory.mktemp("encoder") / "resemblyzer.onnx"
    talkwire("convert-resemblyzer", path)
    return path
