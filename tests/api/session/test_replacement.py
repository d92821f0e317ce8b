import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from numpy.testing import assert_allclose
from support.onnx_text import floats, parse

import tenfuse


def python(code, *arguments):
    return subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True)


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
    __import__("onnxruntime")
    with pytest.raises(tenfuse.InputError, match="already imported"):
        tenfuse.replace_onnxruntime()


def test_libraries_find_what_they_import_where_onnxruntime_is_not_installed(tmp_path):
    """A folder of links stands for such an environment."""
    packages = Path(onnx.__file__).parents[1]
    for entry in packages.iterdir():
        if not entry.name.startswith("onnxruntime"):
            (tmp_path / entry.name).symlink_to(entry)
    code = """
import importlib.metadata, importlib.util, sys
sys.path[sys.path.index(sys.argv[1])] = sys.argv[2]
assert not importlib.util.find_spec("onnxruntime")
import numpy, tenfuse
tenfuse.replace_onnxruntime()
import onnxruntime
from onnxruntime import IOBinding, OrtValue, RunOptions
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is numpy.float32
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
try:
    onnxruntime.InferenceSession("missing.onnx")
except NoSuchFile as error:
    print(isinstance(error, tenfuse.ModelError))
"""
    assert python(code, packages, tmp_path) == "True\n"


@pytest.mark.slow
def test_the_installed_tools_still_work_and_calibrate_on_tenfuse(tmp_path):
    model = parse("(float[n, 32] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=floats(32, 8))
    onnx.save(model, tmp_path / "model.onnx")
    code = """
import json, os, sys, numpy, onnxruntime
from onnxruntime import quantization
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
os.chdir(sys.argv[1])
feeds = {"x": numpy.sin(numpy.arange(64, dtype="f")).reshape(2, 32)}

class Reader(quantization.CalibrationDataReader):
    batches = iter([feeds])
    def get_next(self):
        return next(self.batches, None)

quantization.quant_pre_process("model.onnx", "prepared.onnx", skip_symbolic_shape=True)
quantization.quantize_static("prepared.onnx", "bytes.onnx", Reader())
options = onnxruntime.SessionOptions()
# Without this, its products of bytes saturate at 16 bits on processors that lack VNNI.
options.add_session_config_entry("session.x64quantprecision", "1")
session = onnxruntime.InferenceSession("bytes.onnx", options)
try:
    session.run(None, {"x": None})
except Fail:
    print(json.dumps([type(session).__module__, session.run(None, feeds)[0].tolist()]))
"""
    ours, theirs = on_both_engines(code, tmp_path)
    assert (ours[0].split(".")[0], theirs[0].split(".")[0]) == ("tenfuse", "onnxruntime")
    assert_allclose(ours[1], theirs[1], atol=1e-4)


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
    root = Path(__file__).parents[3]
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
