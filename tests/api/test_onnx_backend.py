import numpy as np
import onnx.backend.test
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from support.onnx_text import floats, parse

import tenfuse
from tenfuse import onnx_backend

X = floats(2, 3)


def test_inputs_and_outputs_go_by_position_or_by_name():
    text = "(float[n, 3] x, float[3] w) => (float[] y, float[] z) { y = Add(x, w) z = Neg(x) }"
    prepared = onnx_backend.prepare(parse(text, w=np.float32([1, 2, 3])), threads=1)
    for inputs in ([X], X, {"x": X}):
        outputs = prepared.run(inputs)
        assert_array_equal(outputs[0], X + np.float32([1, 2, 3]))
        assert_array_equal(outputs["z"], -X)
    with pytest.raises(tenfuse.InputError, match=r"takes the inputs \['x'\], but got 2"):
        prepared.run([X, X])


def test_one_node_runs_at_the_opset_asked_for():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), np.float32)
    assert_array_equal(onnx_backend.run_node(node, [x])[0], x + 1 / 4)
    assert_array_equal(onnx_backend.run_node(node, [x], opset_version=11)[0], x + 1 / 8)


def test_sequences_and_optionals_are_lists_and_none():
    prepared = onnx_backend.prepare(
        parse("""(seq(float[]) s, optional(float[2, 3]) o)
            => (seq(float[]) t, optional(float[]) p) {
            t = SequenceErase(s)
            p = Identity(o)
        }""")
    )
    (first,), absent = prepared.run([[X, X.T], None])
    assert_array_equal(first, X)
    assert absent is None
    empty, present = prepared.run([[X], -X])
    assert empty == []
    assert_array_equal(present, -X)


def test_what_cannot_run_is_said_beforehand():
    relu = parse("(float[2] x) => (float[] y) { y = Relu(x) }")
    reshape = parse("(float[2] x, int64[1] s) => (float[] y) { y = Reshape(x, s) }")
    odd = parse("(float[2] x) => (float[] y) { y = local.Odd(x) }")
    assert list(map(onnx_backend.is_compatible, [relu, reshape, odd])) == [True, True, False]
    assert not onnx_backend.is_compatible(relu, "CUDA")
    with pytest.raises(tenfuse.InputError, match="device"):
        onnx_backend.prepare(relu, "CUDA")
    with pytest.raises(tenfuse.InputError, match="no option 'thread'"):
        onnx_backend.prepare(relu, thread=1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_runner_of_the_onnx_package_can_drive_it():
    tests = onnx.backend.test.BackendTest(onnx_backend).test_cases["OnnxBackendNodeModelTest"]
    for name in ("test_add_bcast", "test_reshape_negative_dim", "test_sequence_insert_at_back"):
        getattr(tests(f"{name}_cpu"), f"{name}_cpu")()
