"""ONNX's node tests have fixed shapes. Here operators meet free sizes, the small ones above all."""

import itertools

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.onnx_text import floats, optimized, parse, run

import tenfuse
from tenfuse import InputError
from tenfuse.ir.evaluate import evaluate

END, START = np.iinfo(np.int64).max, np.iinfo(np.int64).min
NUMBERS = {f"k{n}": np.int64([n]) for n in range(5)} | {"m1": np.int64([-1]), "m2": np.int64([-2])}
NUMBERS |= {"s0": np.int64(0), "s1": np.int64(1), "s2": np.int64(2), "end": np.int64([END])}
SIZES = "shape = Shape(x) n = Gather(shape, k0) m = Gather(shape, k1) count = Gather(shape, s1)"

BODIES = [
    "t = Concat<axis = 0>(m1, n) y = Reshape(x, t)",
    "t = Concat<axis = 0>(k0, k1, m1) y = Reshape(x, t)",
    "y = Flatten<axis = 2>(x)",
    "t = Concat<axis = 0>(m, k1, m) y = Expand(x, t)",
    "t = Concat<axis = 0>(m, k2) y = Tile(x, t)",
    "t = Sub(m, k1) y = Slice(x, t, m, k1)",
    "t = Sub(m, k3) y = Slice(x, t, end, k1)",
    "t = Neg(n) y = Slice(x, t, end, k1)",
    "t = Div(m, k2) y = Slice(x, k0, t, k1, k2)",
    "t = Sub(m, k1) y = Gather<axis = 1>(x, t)",
    "y = Gather(x, m1)",
    "t = Range(s0, count, s2) y = Gather<axis = 1>(x, t)",
    "t = Range(s0, count, s1) y = Gather<axis = 1>(x, t)",
    "t = Range(s1, count, s1) y = Gather<axis = 1>(x, t)",
    "d = Neg(s1) t = Range(count, s0, d) y = Cast<to = 1>(t)",
    "a = Cast<to = 1>(s1) b = Cast<to = 1>(count) c = Cast<to = 1>(s2) y = Range(a, b, c)",
    "t = Concat<axis = 0>(k1, n, k0, k2) y = Pad(x, t)",
    't = Concat<axis = 0>(k1, n, k0, k2) y = Pad<mode = "edge">(x, t)',
    'a = Sub(m, k1) t = Concat<axis = 0>(k0, a, k0, a) y = Pad<mode = "reflect">(x, t)',
    't = Concat<axis = 0>(k0, m, k1, k1) y = Pad<mode = "wrap">(x, t)',
    "a = Sub(m, k1) t = Concat<axis = 0>(k1, a) u, v = Split<axis = 1>(x, t) y = Mul(u, v)",
    "y, i = TopK(x, m)",
    "i = ArgMin<axis = 1>(x) y = GatherElements<axis = 1>(x, i)",
    "y = CumSum<exclusive = 1, reverse = 1>(x, s1)",
    "y = ReduceMean<keepdims = 0>(x, m1)",
    "y = ReduceLogSumExp(x, k0)",
    "y = Trilu<upper = 0>(x, s1)",
    "y = EyeLike<k = -1>(x)",
    "t = Transpose(x) y = MatMul(x, t)",
    "a = Unsqueeze(x, k1) t = Transpose(x) y = MatMul(a, t)",
    "a = Unsqueeze(x, k1) t = Unsqueeze(x, k2) y = MatMul(t, a)",
    "y = Gemm<transA = 1, alpha = 0.5>(x, x)",
    "t = ConstantOfShape<value = float[1] {2}>(shape) y = Mul(x, t)",
    "t = Concat<axis = 0>(m, k4) y = CenterCropPad(x, t)",
    "i = ArgMax<axis = 1, keepdims = 0>(x) v = Cast<to = 1>(shape) y = OneHot(i, count, v)",
]


def run_any_variant(graphs, x):
    """As a compiled model does: the general graph takes the call if an assumption fails."""
    signature = graphs[0].signature
    sizes = signature.bind({"x": x.shape})
    failed = next((check for check in signature.checks if not check.test.evaluate(sizes)), None)
    return evaluate(graphs[bool(failed and failed.assumption)], {"x": x})["y"]


@pytest.mark.parametrize("body", BODIES)
def test_one_graph_agrees_with_onnxruntime_at_every_size(body):
    model = parse(f"(float[a, b] x) => (float[] y) {{ {SIZES} {body} }}", 19, **NUMBERS)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    graphs = [optimized(model, general=general) for general in (False, True)]
    for shape in itertools.product([1, 2, 5], [1, 2, 3, 8]):
        (expected,) = session.run(None, {"x": (x := floats(*shape))})
        assert_allclose(run_any_variant(graphs, x), expected, atol=1e-5, strict=True)
        assert_allclose(evaluate(graphs[1], {"x": x})["y"], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("step", [1, 2, -1, -3, END, START])
def test_slices_clamp_as_the_standard_says(step):
    bounds = [START, -(2**31), -7, -2, -1, 0, 1, 3, 2**31 - 1, END]
    for start, stop in itertools.product(bounds, bounds):
        numbers = {"a": [start], "b": [stop], "c": [0], "d": [step]}
        model = parse("(float[n] x) => (float[] y) { y = Slice(x, a, b, c, d) }", **numbers)
        graphs = [optimized(model, general=general) for general in (False, True)]
        for size in (0, 1, 2, 5):
            x = np.arange(size, dtype=np.float32)
            first = max(start, -size) if step < 0 else start
            assert_array_equal(run_any_variant(graphs, x), x[first:stop:step])


def test_the_last_position_has_a_size_of_one():
    model = parse("(float[n, 4] x) => (float[] y) { y = Slice(x, m1, end) }", **NUMBERS)
    assert str(optimized(model).signature.outputs[0].shape) == "(1, 4)"


def test_a_size_of_zero_that_would_copy_another_is_refused():
    text = (
        f"(float[a, b] x) => (float[] y) {{ {SIZES} t = Concat<axis = 0>(m, n) y = Reshape(x, t) }}"
    )
    with pytest.raises(InputError, match="stands for the old size"):
        run(parse(text, **NUMBERS), x=floats(2, 0))


def test_a_squeeze_without_axes_drops_a_free_size_that_is_one():
    model = tenfuse.compile(parse("(float[n, 1] x) => (float[] y) { y = Squeeze(x) }"))
    assert [model.run({"x": floats(n, 1)})["y"].shape for n in (3, 1, 2)] == [(3,), (), (2,)]


def test_a_free_size_that_can_only_be_one():
    nodes = "a = Add(x, two) b = Add(x, three) y = Concat<axis = 0>(a, b)"
    text = f"(float[n] x) => (float[] y) {{ {nodes} }}"
    model = parse(text, two=np.float32([1, 2]), three=np.float32([3, 4, 5]))
    assert_array_equal(run(model, x=np.float32([10])), [11, 12, 13, 14, 15])


@pytest.mark.parametrize("order", [0, 1, 2, 6])
def test_determinants_need_pivots_and_may_be_zero(order):
    x = np.stack([floats(order, order), np.eye(order)[::-1], np.ones((order, order))], dtype="f")
    model = parse(f"(float[n, {order}, {order}] x) => (float[] y) {{ y = Det(x) }}")
    assert_allclose(run(model, x=x), np.linalg.det(x), rtol=1e-4, strict=True)


def test_a_weight_is_never_broadcast_for_a_batch():
    graph = optimized(
        parse("(float[b, s, 4] x) => (float[] y) { y = MatMul(x, w) }", w=floats(4, 5))
    )
    assert [len(operand.shape) for operand in graph.results[0].operands] == [3, 2]


@pytest.mark.parametrize(
    ("opset", "node", "expected"),
    [
        (9, "Slice<starts = [1], ends = [9], axes = [1]>(x)", [[-2, 3]]),
        (10, "Pad<pads = [0, 1, 0, -1], value = 7.0>(x)", [[7, 1, -2]]),
        (10, "Clip<min = -1.0>(x)", [[1, -1, 3]]),
        (11, "Squeeze<axes = [0]>(x)", [1, -2, 3]),
        (11, "Unsqueeze<axes = [-1]>(x)", [[[1], [-2], [3]]]),
        (12, "ReduceSum<axes = [1], keepdims = 0>(x)", [2]),
        (9, "TopK<k = 2>(x)", [[3, 1]]),
        (9, "OneHot(x, depth, values)", [[[0, 1, 0], [0, 0, 0], [0, 0, 0]]]),
        (11, "OneHot(x, depth, values)", [[[0, 1, 0], [0, 1, 0], [0, 0, 0]]]),
    ],
)
def test_an_old_opset_keeps_its_own_meaning(opset, node, expected):
    text = f"(float[1, n] x) => (float[] y) {{ y = {node} }}"
    model = parse(text, opset, depth=3, values=np.float32([0, 1]))
    assert_array_equal(run(model, x=np.float32([[1, -2, 3]])), np.float32(expected), strict=True)
