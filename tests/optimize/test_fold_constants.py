import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.onnx_text import floats, parse

from tenfuse import ModelError
from tenfuse.frontends.onnx import import_onnx
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import evaluate
from tenfuse.optimize.fold_constants import fold_constants


def folded(nodes, inputs="", **weights):
    graph = fold_constants(
        import_onnx(parse(f"({inputs}) => (float[] y) {{ {nodes} }}", **weights))
    )
    graph.verify()
    return graph


def kinds(graph):
    return " ".join(type(node.primitive).__name__ for node in graph.nodes)


def test_arithmetic_on_constants_is_done_and_the_rest_is_left():
    w, x = np.float32([4, 9]), floats(2)
    graph = folded("r = Sqrt(w) s = Add(r, w) y = Mul(x, s)", "float[2] x", w=w)
    assert kinds(graph) == "Input Constant Elementwise"
    assert_array_equal(evaluate(graph, {"x": x})["y"], x * np.float32([6, 12]))


def test_views_and_widening_casts_fold_only_when_small():
    nodes = "t = Transpose(w) y = Cast<to = 1>(t)"
    assert kinds(folded(nodes, w=np.ones((4, 8), np.float16))) == "Constant"
    assert kinds(folded(nodes, w=np.ones((64, 80), np.float16))) == "Constant Transpose Cast"
    assert kinds(folded(nodes, w=np.ones((64, 80), np.float64))) == "Constant"


def test_arithmetic_folds_through_a_view_that_would_stay():
    w = floats(64, 80)
    graph = folded("t = Transpose(w) y = Neg(t)", w=w)
    assert kinds(graph) == "Constant"
    assert_array_equal(evaluate(graph, {})["y"], -w.T)


def test_a_result_that_repeats_is_stored_once():
    graph = folded("e = Expand(w, s) y = Exp(e)", w=floats(1, 3), s=[1 << 30, 3])
    assert kinds(graph) == "Constant Broadcast"
    assert graph.nodes[0].primitive.array.shape == (1, 3)


def test_a_mask_of_positions_stays_and_a_table_of_sines_folds():
    positions = "r = Range(a, b, c) f = Cast<to = 1>(r)"
    assert g.Iota() in [x.primitive for x in folded(f"{positions} y = Neg(f)", a=0, b=9, c=1).nodes]
    assert kinds(folded(f"{positions} y = Sin(f)", a=0, b=9, c=1)) == "Constant"


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose(w) y = Add(w, t)",
        "t = Transpose(w) y = MatMul(w, t)",
        "e = Expand(w, s) y = ReduceSum(e)",
        "e = Expand(w, s) f = Flatten<axis = 0>(e) y = Exp(f)",
        "e = Expand(w, s) y = Concat<axis = 0>(e, e)",
    ],
)
def test_a_result_past_the_limit_is_left_to_run_time(nodes):
    w = floats(20000, 1)
    tracemalloc.start()
    graph = folded(nodes, w=w, s=[20000, 20000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not isinstance(graph.results[0].primitive, g.Constant)
    assert peak < 1 << 24


def test_integers_truncate_and_never_trap():
    a, b = np.int64([-7, 2**53 + 1, 5, -(2**63)]), np.int64([2, 1, 0, -1])
    assert_array_equal(evaluate(folded("y = Div(a, b)", a=a, b=b), {})["y"], [-3, a[1], 0, a[3]])


def test_a_constant_index_out_of_range_names_its_operator():
    with pytest.raises(ModelError, match="Gather 'pick': an index is out of range"):
        folded("[pick] y = Gather(w, i)", w=floats(3), i=[0, 7, 1])
