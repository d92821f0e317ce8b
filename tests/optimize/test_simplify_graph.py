"""Each rule, and a near miss of it. Every case is also compared with the graph as imported."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.onnx_text import floats, optimized, parse

from tenfuse import InputError
from tenfuse.frontends.onnx import import_onnx
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import evaluate

X = np.float32([[0, -0.0, np.inf, -np.inf], [np.nan, 1e-20, 1e20, -2.5], [1, 0.3, 2049, -0.9]])
CONSTANTS = {f"k{n}": np.int64([n]) for n in range(6)} | {f"s{n}": np.int64(n) for n in range(3)}
CONSTANTS |= {"one": np.float32(1), "zero": np.float32(0), "minus_zero": np.float32(-0.0)}
CONSTANTS |= {"yes": True, "no": False, "m1": np.int64([-1])}
POSITIONS = "shape = Shape(x) n = Gather(shape, s0) rows = Gather(shape, k0) i = Range(s0, n, s1)"
COLUMN = f"{POSITIONS} p = Unsqueeze(i, k1)"


def simplified(nodes, x=X, outputs="float[] y", rtol=0.0, **weights):
    """The graph of `nodes` on x[n, ...], after checking that its values are the same."""
    dims = ", ".join(["n", *map(str, x.shape[1:])])
    model = parse(f"(float[{dims}] x) => ({outputs}) {{ {nodes} }}", **CONSTANTS | weights)
    graph = optimized(model)
    before, after = (evaluate(each, {"x": x}) for each in (import_onnx(model), graph))
    for name, expected in before.items():
        assert_allclose(after[name], expected, rtol, rtol, strict=True)
        if expected.dtype.kind == "f":
            assert_array_equal(
                np.signbit(after[name][expected == 0]), np.signbit(expected[expected == 0])
            )
    return graph


def work(graph):
    """The nodes that are not inputs, constants or their broadcasts."""
    return " ".join(
        x.op.value if isinstance(x, g.Elementwise) else type(x).__name__
        for x in (node.primitive for node in graph.nodes)
        if not isinstance(x, g.Input | g.Constant | g.Broadcast)
    )


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("y = Mul(one, x)", ""),
        ("y = Div(x, one)", ""),
        ("y = Add(x, minus_zero)", ""),
        ("y = Sub(x, zero)", ""),
        ("y = Div(one, x)", "div"),
        ("y = Add(x, zero)", "add"),
        ("y = Sub(x, minus_zero)", "sub"),
        ("y = Sub(zero, x)", "sub"),
        ("y = Mul(x, zero)", "mul"),
        ("y = Sub(x, x)", "sub"),
        ("y = Equal(x, x)", "eq"),
        ("a = Exp(x) b = Sqrt(a) y = Neg(b)", "exp sqrt neg"),
        ("a = Mul(x, one) b = Exp(a) c = Exp(x) y = Add(b, c)", "exp add"),
        ("a = Cast<to = 11>(x) y = Cast<to = 1>(a)", ""),
        ("a = Cast<to = 10>(x) y = Cast<to = 1>(a)", "Cast Cast"),
        ("a = Cast<to = 7>(x) y = Cast<to = 1>(a)", "Cast Cast"),
        ("a = Cast<to = 6>(x) b = Cast<to = 1>(a) y = Cast<to = 6>(b)", "Cast Cast Cast"),
        ("a = Transpose(x) y = Transpose(a)", ""),
        ("a = Unsqueeze(x, k0) y = Squeeze(a, k0)", ""),
        ("a = Neg(x) y = Where(yes, x, a)", ""),
        ("a = Neg(x) y = Where(no, x, a)", "neg"),
        ("a = IsNaN(x) y = Where(a, x, x)", ""),
        ("a = IsNaN(x) b = And(a, yes) c = Not(b) y = Not(c)", "ne"),
        ("a = IsNaN(x) y = And(a, no)", ""),
        ("a = IsNaN(x) y = Xor(a, yes)", "ne xor"),
        ("a = Neg(x) c = Concat<axis = 1>(a, x) y = Slice(c, k4, k5, k1)", "Slice"),
        ("a = Neg(x) c = Concat<axis = 1>(a, x) y = Slice(c, k3, k5, k1)", "neg Concat Slice"),
    ],
)
def test_identities_hold_for_every_float(nodes, left):
    assert work(simplified(nodes)) == left


def test_a_constant_is_neutral_only_if_all_of_it_is():
    assert work(simplified("y = Mul(x, w)", w=np.float32([1, 1, 1, 1]))) == ""
    assert work(simplified("y = Mul(x, w)", w=np.float32([1, 1, 1, 2]))) == "mul"


@pytest.mark.parametrize(
    ("power", "left"),
    [
        (0, ""),
        (1, ""),
        (2, "mul"),
        (3, "mul mul"),
        (4, "mul mul"),
        (-1, "div"),
        (-2, "div mul"),
        (0.5, "eq sqrt abs select"),
        (-0.5, "eq sqrt abs select div"),
        (2.5, "pow"),
        (5, "pow"),
    ],
)
def test_small_powers(power, left):
    graph = optimized(
        parse("(float[3, 4] x) => (float[] y) { y = Pow(x, p) }", p=np.float32(power))
    )
    assert work(graph) == left
    with np.errstate(all="ignore"):
        # With an array of exponents, NumPy takes no shortcut of its own.
        expected = np.power(X.astype(np.float64), np.full(X.shape, power)).astype(np.float32)
    actual = evaluate(graph, {"x": X})["y"]
    assert_allclose(actual, expected, rtol=3e-7, atol=1e-44)
    assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_work_on_a_broadcast_is_done_at_the_small_shape():
    graph = simplified(
        "u = Unsqueeze(x, k0) e = Expand(u, s) t = Transpose(e) h = Cast<to = 11>(t) y = Exp(h)",
        s=[7, 1, 1],
    )
    assert str(graph.results[0].primitive) == "Broadcast()"
    assert str(graph.results[0].operands[0].shape) == "(4, n0, 1)"


def test_operands_that_repeat_along_different_axes_meet_at_the_full_shape():
    graph = simplified("a = ReduceMax(x, k0) b = ReduceMax(x, k1) y = Add(a, b)")
    assert isinstance(graph.results[0].primitive, g.Elementwise)


def test_repeated_keys_are_scaled_before_they_repeat():
    nodes = "u = Unsqueeze(x, k1) e = Expand(u, s) f = Flatten(e) y = Mul(f, w)"
    graph = simplified(nodes, s=[1, 3, 1], w=np.float32(0.5))
    assert work(graph) == "Reshape mul Reshape"
    assert work(simplified(nodes, s=[1, 3, 1], w=floats(12))) == "Reshape Reshape mul"


@pytest.mark.parametrize(("last", "left"), [([-1, 2, 4, 3], "Transpose"), ([-1, 2, 3, 4], None)])
def test_a_transpose_of_merged_axes_is_one_of_the_original(last, left):
    nodes = "a = Reshape(x, s) t = Transpose<perm = [0, 2, 1]>(a) y = Reshape(t, last)"
    graph = simplified(nodes, floats(5, 2, 3, 4), s=[-1, 3, 4], last=last)
    assert work(graph) == (left or "Reshape Transpose Reshape")


@pytest.mark.parametrize(
    ("test", "decided"),
    [
        ("c = GreaterOrEqual(p, s0)", True),
        ("c = Less(p, n)", True),
        ("c = Equal(p, m1)", True),
        ("q = Add(p, n) c = Less(q, n)", True),
        ("c = Greater(p, s0)", False),
        ("c = Less(p, s2)", False),
        ("q = Add(p, s1) c = Less(q, n)", False),
        ("q = Add(p, top) c = Greater(q, s0)", False),
    ],
)
def test_comparisons_that_ranges_decide(test, decided):
    graph = simplified(f"{COLUMN} {test} y = Where(c, x, one)", top=np.iinfo(np.int64).max)
    assert ("select" not in work(graph)) == decided


@pytest.mark.parametrize(
    ("index", "is_view"),
    [
        ("j = Identity(i)", True),
        ("j = Unsqueeze(i, k0)", True),
        ("t = Concat<axis = 0>(k2, rows) j = Expand(i, t)", True),
        ("j = Mul(i, s0)", False),
        ("j = Sub(i, s1)", False),
        ("j = Slice(i, m1, k0, k0, m1)", False),
    ],
)
def test_a_gather_of_each_own_position_is_a_view(index, is_view):
    assert ("Gather" not in work(simplified(f"{POSITIONS} {index} y = Gather(x, j)"))) == is_view


def test_a_gather_of_positions_that_may_be_out_of_range_still_fails():
    graph = simplified(f"{POSITIONS} y = Gather(w, i)", w=floats(3, 2))
    with pytest.raises(InputError, match="out of range"):
        evaluate(graph, {"x": floats(4, 4)})


NORM = "BatchNormalization(c, scale, shift, mean, variance)"
STATISTICS = {name: floats(6, seed=n) for n, name in enumerate(["b", "scale", "shift", "mean"])}
STATISTICS["variance"] = abs(floats(6, seed=9))


@pytest.mark.parametrize("groups", [1, 2])
def test_a_batch_norm_vanishes_into_its_convolution(groups):
    nodes = f"c = Conv<group = {groups}>(x, w, b) y = {NORM}"
    weights = STATISTICS | {"w": floats(6, 4 // groups, 2, 3)}
    counts = Counter(work(simplified(nodes, floats(2, 4, 7, 8), rtol=1e-5, **weights)).split())
    assert (counts["mul"], counts["add"]) == (0, 1)


@pytest.mark.parametrize(
    ("nodes", "scale", "folds"),
    [
        ("c = MatMul(x, w) y = Mul(s, c)", floats(5), True),
        ("c = MatMul(x, w) t = Transpose<perm = [0, 2, 1]>(c) y = Mul(t, s)", floats(5, 1), True),
        ("c = MatMul(x, w) y = Mul(c, s)", floats(3, 1), False),
        ("c = MatMul(x, w) y = Mul(c, s)", np.float32([1, 2, 3, 4, np.inf]), False),
        ("c = MatMul(x, w) y = Mul(c, s)", np.float32([1, 2, 3, 4, 0]), False),
        ("c = MatMul(x, w) r = Relu(c) y = Mul(r, s)", floats(5), False),
        ("c = MatMul(x, w) m = Mul(c, s) y = Sub(m, c)", floats(5), False),
        (
            "c = MatMul(x, w) m = Mul(c, s) e = Exp(x) d = MatMul(e, w) y = Sub(m, d)",
            floats(5),
            False,
        ),
        ("c = MatMul(x, w) r = Reshape(c, other) y = Mul(r, s)", floats(5, 1), False),
    ],
)
def test_a_scale_joins_only_the_weights_that_it_alone_follows(nodes, scale, folds):
    graph = simplified(nodes, floats(2, 3, 4), rtol=1e-5, w=floats(4, 5), s=scale, other=[0, 5, 3])
    assert ("mul" not in work(graph).split()) == folds
    assert work(graph).count("Contract") == nodes.count("MatMul")


def test_a_contraction_that_is_also_an_output_keeps_its_value():
    nodes, outputs = "c = MatMul(x, w) y = Mul(c, s)", "float[] y, float[] c"
    assert (
        work(simplified(nodes, floats(2, 4), outputs, w=floats(4, 5), s=floats(5)))
        == "Contract mul"
    )
