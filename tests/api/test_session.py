import json
import subprocess
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.small_models import dense, parse, weights

import tenfuse

FEEDS = {"x": weights(3, 8), "bias": weights(3, 1).tolist(), "pick": [2, 0]}


def python(code, *arguments):
    return subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True)


@pytest.fixture(scope="module")
def sessions():
    model = dense()
    model.producer_name, model.model_version, model.doc_string = "maker", 4, "about"
    model.graph.input[2].type.tensor_type.shape.dim[0].Clear()
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    return [x.InferenceSession(model.SerializeToString()) for x in (tenfuse, onnxruntime)]


@pytest.mark.parametrize("names", [None, [], ["picked"], ["picked", "y"]])
def test_run_answers_as_onnxruntime_does(sessions, names):
    for ours, theirs in zip(*(session.run(names, FEEDS) for session in sessions), strict=True):
        assert_array_equal(ours, theirs, strict=True)


def test_a_model_is_described_as_onnxruntime_does(sessions):
    def described(session):
        ports = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        fields = vars(sessions[0].get_modelmeta())
        return ports, {name: getattr(session.get_modelmeta(), name) for name in fields}

    assert described(sessions[0]) == described(sessions[1])


def test_an_unknown_output_is_named(sessions):
    with pytest.raises(tenfuse.InputError, match="no output 'z'"):
        sessions[0].run(["z"], FEEDS)


def test_options_set_threads_and_dims_and_a_missing_provider_warns():
    options = tenfuse.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_free_dimension_override_by_name("n", 3)
    providers = [("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = tenfuse.InferenceSession(dense().SerializeToString(), options, providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_inputs()[0].shape == list(session._model.inputs[0].shape) == [3, 8]
    assert session._model._resources.threads == 3


def test_arguments_in_the_wrong_place_are_named(sessions):
    with pytest.raises(tenfuse.InputError, match="providers="):
        tenfuse.InferenceSession(dense().SerializeToString(), ["CPUExecutionProvider"])
    for names in ("y", {"x": [1]}):
        with pytest.raises(tenfuse.InputError, match="list of names"):
            sessions[0].run(names, {})


def test_a_sequence_comes_back_as_a_list():
    graph = "pair (float[n] x) => (seq(float[n]) y) { z = Neg(x) y = SequenceConstruct(x, z) }"
    session = tenfuse.InferenceSession(parse(graph).SerializeToString())
    assert session.get_outputs()[0].type == "seq(tensor(float))"
    assert [x.tolist() for x in session.run(None, {"x": [1, 2]})[0]] == [[1, 2], [-1, -2]]


def test_onnxruntime_is_replaced_only_on_request_and_in_time():
    code = """
import importlib.util, sys, tenfuse
assert "onnxruntime" not in sys.modules
tenfuse.replace_onnxruntime()
tenfuse.replace_onnxruntime()
from onnxruntime import GraphOptimizationLevel, InferenceSession
assert importlib.util.find_spec("onnxruntime")
print(InferenceSession is tenfuse.InferenceSession)
"""
    assert python(code) == "True\n"
    with pytest.raises(tenfuse.InputError, match="already imported"):
        tenfuse.replace_onnxruntime()


def on_both_engines(code, *arguments):
    replace = "import tenfuse; tenfuse.replace_onnxruntime()\n"
    return [json.loads(python(start + code, *arguments)) for start in (replace, "")]


@pytest.mark.models
def test_magika_gives_the_same_answers():
    code = """
import json, sys, magika
results = magika.Magika().identify_paths(sys.argv[1:])
print(json.dumps([[str(x.dl.label) for x in results], [x.score for x in results]]))
"""
    root = Path(__file__).parents[2]
    names = ("LICENSE", "Makefile", "pyproject.toml", "src/tenfuse/runtime/pool.c")
    ours, theirs = on_both_engines(code, __file__, *(root / name for name in names))
    assert ours[0] == theirs[0]
    assert ours[0][0] == "python"
    assert_allclose(ours[1], theirs[1], atol=1e-4)


@pytest.mark.models
def test_rapidocr_gives_the_same_answers():
    code = """
import json, numpy
from PIL import Image, ImageDraw
from rapidocr_onnxruntime import RapidOCR
image = Image.new("RGB", (420, 140), "white")
text = "Invoice 20417\\n\\nTotal due 98.50"
ImageDraw.Draw(image).text((20, 15), text, fill="black", font_size=32)
print(json.dumps(list(zip(*RapidOCR()(numpy.array(image))[0]))))
"""
    ours, theirs = on_both_engines(code)
    assert ours[1] == theirs[1]
    assert "20417" in ours[1][0]
    assert_allclose(ours[0], theirs[0], atol=1)
    assert_allclose(ours[2], theirs[2], atol=1e-3)
