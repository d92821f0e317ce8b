"""Kinds of fault that other compilers have shipped, each cut down to a case with its right answer.

Each runs with fixed and with free shapes, on one and two threads, twice, on a workspace of NaN.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from support.onnx_text import floats, parse

import tenfuse

f32, i64 = np.float32, np.int64
_TYPES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class Way:
    free: bool
    threads: int

    def compile(self, nodes, feeds, outputs="y", opset=18, functions="", **weights):
        """Inputs are declared after `feeds`, with every dim fixed or every dim free."""
        ports = [
            _TYPES.get(x.dtype.name, x.dtype.name)
            + str(["?" if self.free else size for size in x.shape] or "").replace("'", "")
            + f" {name}"
            for name, x in feeds.items()
        ]
        results = ", ".join(f"float[] {name}" for name in outputs.split())
        text = f"({', '.join(ports)}) => ({results}) {{ {nodes} }} {functions}"
        return tenfuse.compile(parse(text, opset, **weights), threads=self.threads)

    def run(self, nodes, feeds, *arguments, **weights):
        return twice(self.compile(nodes, feeds, *arguments, **weights), feeds)


def twice(model, feeds):
    first, second = (list(model.run(feeds).values()) for _ in range(2))
    for one, other in zip(first, second, strict=True):
        assert_array_equal(one, other, strict=True)
    return first[0] if len(first) == 1 else first


def close(actual, expected):
    assert actual.shape == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


@pytest.fixture(
    params=[
        pytest.param(Way(True, 2), id="free-2"),
        pytest.param(Way(True, 1), id="free-1", marks=pytest.mark.slow),
        pytest.param(Way(False, 2), id="fixed-2", marks=pytest.mark.slow),
        pytest.param(Way(False, 1), id="fixed-1", marks=pytest.mark.slow),
    ]
)
def way(request):
    return request.param


def test_any_transpose_is_not_the_usual_one(way):
    nodes = "t = Transpose<perm = [0, 1]>(x) m = MatMul(t, eye) y = Add(m, b)"
    y = way.run(nodes, {"x": f32([[1, 2], [3, 4]])}, eye=f32(np.eye(2)), b=f32([10, 20]))
    close(y, [[11, 22], [13, 24]])


def norm(keepdims):
    return f"""m = ReduceMean<keepdims = {keepdims}>(x, last) d = Sub(x, m) q = Mul(d, d)
        v = ReduceMean<keepdims = {keepdims}>(q, last) r = Sqrt(v) n = Div(d, r)"""


def test_keepdims_is_not_overlooked(way):
    y = way.run(norm(0), {"x": f32([[1, 2], [3, 8]])}, "n", last=[-1])
    close(y, [[-0.2, -1.69775], [0.6, 1.21268]])


def test_any_mul_is_not_a_norms_scale(way):
    feeds = {"x": f32([[1, 3], [2, 6]])}
    y = way.run(f"{norm(1)} y = Mul(n, s)", feeds, last=[-1], s=f32([[10], [100]]))
    close(y, [[-10, 10], [-100, 100]])


def test_a_lossy_cast_is_not_dropped(way):
    nodes = "i = Cast<to = 6>(a) y = Cast<to = 9>(i) h = Cast<to = 10>(b) z = Cast<to = 1>(h)"
    y, z = way.run(nodes, {"a": f32([-0.5, 0.9, 1.5]), "b": f32([1e-10, 1e5, 2049])}, "y z")
    assert_array_equal(y, np.array([False, False, True]), strict=True)
    assert_array_equal(z, [0, inf, 2048])


def test_no_output_is_lost_inside_a_fusion(way):
    a, b = way.run("a = Sub(x, one) b = Relu(a)", {"x": f32([0, 3])}, "a b", one=f32(1))
    close(a, [-1, 2]), close(b, [0, 2])


@pytest.mark.parametrize("size", [2, 1024])
def test_no_write_in_place_under_a_permuted_read(way, size):
    x = f32(np.arange(1, size * size + 1).reshape(size, size))
    nodes = "t = MatMul(x, eye) u = Transpose(t) y = Add(t, u)"
    assert_array_equal(way.run(nodes, {"x": x}, eye=f32(np.eye(size))), x + x.T)


def test_an_output_is_never_an_input_a_constant_or_the_workspace(way):
    feeds = {"x": f32([1, 2, 3])}
    nodes = "y = Mul(x, one) c = Identity(w) e = Neg(x) z = Identity(e)"
    model = way.compile(nodes, feeds, "y c e z x", one=f32(1), w=f32([4, 5]))
    expected = {"y": [1, 2, 3], "c": [4, 5], "e": [-1, -2, -3], "z": [-1, -2, -3], "x": [1, 2, 3]}
    earlier = model.run(feeds)
    for name, spoiled in model.run(feeds).items():
        close(spoiled, expected[name])
        spoiled[...] = 0
    later = model.run(feeds)
    model.run({"x": f32([7, 8, 9])})
    close(feeds["x"], [1, 2, 3])
    for name, values in expected.items():
        close(earlier[name], values), close(later[name], values)


def test_a_concat_is_right_for_more_than_one_row(way):
    nodes = "a = Relu(x) n = Neg(a) y = Concat<axis = 1>(a, n, a) z = Add(a, ten)"
    for rows in (1, 2):
        feeds = {"x": f32([[1, -2], [3, 4]][:rows])}
        if rows == 1 or not way.free:
            model = way.compile(nodes, feeds, "y z", ten=f32(10))
        (y, z), a = twice(model, feeds), np.maximum(feeds["x"], 0)
        close(y, np.concatenate([a, -a, a], 1)), close(z, a + 10)


@pytest.mark.parametrize("name", ["", "?", "None"])
def test_dims_without_a_real_name_are_not_equal(way, name):
    model = parse("(float[a, b] x) => (float[] y) { y = Transpose(x) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = name
    compiled = tenfuse.compile(
        model, shapes=None if way.free else {"x": (2, 3)}, threads=way.threads
    )
    close(twice(compiled, {"x": (x := floats(2, 3))}), x.T)


def test_declared_shapes_are_not_trusted(way):
    model = parse("""(float[past] x, float[n] z) => (float[7, 7] y) <float[1] c> {
        c = Concat<axis = 0>(x, z)
        y = Neg(c)
    }""")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    shapes = None if way.free else {"x": (2,), "z": (1,)}
    compiled = tenfuse.compile(model, shapes=shapes, threads=way.threads)
    close(twice(compiled, {"x": f32([1, 2]), "z": f32([3])}), [-1, -2, -3])


def test_zero_and_minus_one_in_a_reshape_at_run_time(way):
    x = floats(2, 3, 4)
    model = way.compile("y = Reshape(x, s)", {"x": x, "s": i64([0, -1])})
    close(twice(model, {"x": x, "s": i64([0, -1])}), x.reshape(2, 12))
    close(twice(model, {"x": x, "s": i64([-1, 4])}), x.reshape(6, 4))


@pytest.mark.parametrize(
    ("size", "bounds", "expected"),
    [(5, (-2, 2**63 - 1, 1), [3, 4]), (10, (8, 1, -3), [8, 5, 2]), (10, (0, 5, -1), [])],
)
def test_negative_slice_bounds_at_run_time(way, size, bounds, expected):
    feeds = {"x": f32(range(size))} | dict(zip("abd", i64(bounds)[:, None], strict=True))
    close(way.run("y = Slice(x, a, b, c, d)", feeds, c=[0]), expected)


def test_a_free_dim_may_turn_out_to_be_one(way):
    close(way.run("y = Add(a, b)", {"a": f32([1, 2, 3]), "b": f32([10])}), [11, 12, 13])


ATTENTION = """t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) u = Unsqueeze(mask, one)
    masked = Add(s, u) p = Softmax(masked) a = MatMul(p, v)"""


def test_rows_of_a_batch_do_not_leak_into_each_other(way):
    nodes = f"""q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) {ATTENTION}
        r = Add(a, x) n = LayerNormalization(r, scale) y = Gather<axis = 1>(n, first)"""
    weights = {name: floats(24, 24, seed=n) / 5 for n, name in enumerate(["wq", "wk", "wv"])}
    weights |= {"scale": floats(24), "one": [1], "first": 0}
    alone = {"x": floats(1, 5, 24), "mask": f32([[0] * 5])}
    padded = {"x": np.hstack([alone["x"], floats(1, 4, 24)]), "mask": f32([[0] * 5 + [-inf] * 4])}
    beside = {name: np.vstack([x, x * nan]) for name, x in padded.items()}
    model = way.compile(nodes, alone, **weights)
    expected = twice(model, alone)
    assert np.isfinite(expected).all()
    for feeds in (padded, beside):
        model = model if way.free else way.compile(nodes, feeds, **weights)
        assert_allclose(twice(model, feeds)[:1], expected, atol=1e-5)


def test_empty_tensors(way):
    feeds = {"a": floats(1, 0, 4), "c": floats(2, 0), "d": floats(0, 3)}
    y, z = way.run("y = MatMul(a, b) z = MatMul(c, d)", feeds, "y z", b=floats(4, 3))
    close(y, np.zeros((1, 0, 3))), close(z, np.zeros((2, 3)))


def test_inputs_outside_the_assumptions(way):
    text = f"(float[{'n' if way.free else 2}, 36] x) => (float[] y) {{ y = Softmax(x) }}"
    model = tenfuse.compile(parse(text), threads=way.threads)
    with pytest.raises(tenfuse.InputError, match=r"(?s)(?=.*'x')(?=.*axis 1)"):
        model.run({"x": floats(2, 9)})
    for view in (floats(4, 72)[::-2, ::2], floats(36, 2).T, np.broadcast_to(floats(36), (2, 36))):
        view.flags.writeable = False
        assert_array_equal(twice(model, {"x": view}), twice(model, {"x": view.copy()}))


def test_padding_lanes_stay_out_of_a_reduction(way):
    lengths = range(1, 68)
    if way.free:
        model = way.compile("y = LogSoftmax(x)", {"x": floats(2, 17)})
        results = [twice(model, {"x": f32(np.zeros((2, n)))}) for n in lengths]
    else:
        nodes = " ".join(f"y{n} = LogSoftmax(x{n})" for n in lengths)
        feeds = {f"x{n}": f32(np.zeros((2, n))) for n in lengths}
        results = way.run(nodes, feeds, " ".join(f"y{n}" for n in lengths))
    for length, y in zip(lengths, results, strict=True):
        close(y, np.full((2, length), -np.log(length)))


def test_the_last_block_stores_no_whole_vector(way):
    feeds, room = {"x": f32(np.ones((19, 3, 18)))}, f32([-1] * 64)
    nodes = "t = Transpose<perm = [2, 1, 0]>(x) y = ReduceSum<keepdims = 0>(t, axes)"
    model = way.compile(nodes, feeds, axes=[1, 2])
    for _ in range(2):
        model.run(feeds, out={"y": room[:18]})
        assert_array_equal(room, [57] * 18 + [-1] * 46)


def test_a_maximum_keeps_nan(way):
    feeds = {"a": f32([nan, -1]), "b": f32(np.where(np.eye(19), nan, floats(19, 19)))}
    nodes = "y = Relu(a) rows = ReduceMax(b, one) columns = ReduceMax(b, zero)"
    y, rows, columns = way.run(nodes, feeds, "y rows columns", zero=[0], one=[1])
    close(y, [nan, 0]), close(rows, [[nan]] * 19), close(columns, [[nan] * 19])


def test_a_variance_does_not_cancel(way):
    feeds = {"x": f32([[40000, 40001, 40002, 40003]])}
    y = way.run("y = LayerNormalization(x, s)", feeds, s=f32([1] * 4))
    close(y, [[-1.3416, -0.4472, 0.4472, 1.3416]])


def test_masked_attention(way):
    mask = f32([[-inf] * 129 + [0], [-1e6] * 130, [-inf] * 130])
    feeds = {"q": floats(3, 5, 16), "k": floats(3, 130, 16), "v": f32(np.ones((3, 130, 16)))}
    y = way.run(ATTENTION, feeds | {"mask": mask}, "a", one=[1])
    close(y, np.broadcast_to(f32([1, 1, nan])[:, None, None], (3, 5, 16)))


def test_a_softmax_sees_one_rounding_of_its_input(way):
    feeds = {name: floats(7, 300, seed=n) * 1e6 for n, name in enumerate("abc")}
    y = way.run("m = Mul(a, b) s = Add(m, c) y = Softmax(s)", feeds)
    close(y.sum(axis=1), np.ones(7))


def test_no_unsafe_algebra_and_no_overflow_inside_exp(way):
    feeds = {"a": f32([inf, nan, 1]), "b": f32([100]), "c": f32([-200, 200])}
    nodes = "x = Mul(a, zero) y = Softplus(b) z = Sigmoid(c)"
    x, y, z = way.run(nodes, feeds, "x y z", zero=f32(0))
    close(x, [nan, nan, 0]), close(y, [100]), close(z, [0, 1])


def test_the_callers_floating_point_mode_is_left_alone(way):
    way.run("e = Exp(x) y = MatMul(e, e)", {"x": floats(200, 200)})
    assert (f32([1e-40]) * f32(1)).view(np.uint32)[0] != 0


def test_integers_wrap_in_their_own_type(way):
    feeds = {"a": np.uint8([200] * 19), "b": np.int32([2**31 - 1] * 19)}
    nodes = "c = Add(a, hundred) y = Cast<to = 6>(c) d = Add(b, one) z = Cast<to = 7>(d)"
    y, z = way.run(nodes, feeds, "y z", hundred=np.uint8(100), one=np.int32(1))
    assert_array_equal(y, [44] * 19), assert_array_equal(z, [-(2**31)] * 19)


def test_division_truncates_and_mod_floors_in_kernels_and_in_folding(way):
    a, b = i64([-7, 2**53 + 1, 5, -(2**63)]), i64([2, 1, 0, -1])
    nodes = "q = Div(a, b) r = Mod(a, b) s = Div(c, d) t = Mod(c, d)"
    q, r, s, t = way.run(nodes, {"a": a, "b": b}, "q r s t", c=a, d=b)
    for quotient, rest in ((q, r), (s, t)):
        assert (quotient.tolist(), rest.tolist()) == ([-3, 2**53 + 1, 0, -(2**63)], [1, 0, 0, 0])


def test_integer_products_do_not_saturate_at_sixteen_bits(way):
    feeds = {"a": np.full((3, 64), 255, np.uint8)}
    y = way.run("y = MatMulInteger(a, b)", feeds, b=np.full((64, 35), 127, np.int8))
    assert_array_equal(y, np.full((3, 35), 2072640, np.int32), strict=True)


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 12), (13, 1 / 4)])
def test_an_old_opset_keeps_its_meaning(way, opset, share):
    y = way.run("y = Softmax(x)", {"x": f32(np.zeros((2, 3, 4)))}, "y", opset)
    close(y, np.full((2, 3, 4), share))


def test_a_function_called_twice_has_its_own_names(way):
    function = (
        '<domain: "local", opset_import: ["" : 18]> F (y) => (x) { a = Neg(y) x = Mul(a, y) }'
    )
    nodes = "a = local.F(x) b = local.F(a) y = Add(a, b)"
    close(way.run(nodes, {"x": f32([1, 2])}, "y", 18, function), [-2, -20])


def test_a_loop_input_named_like_an_outer_value(way):
    nodes = """r = Loop(m, "", z) <body = b (int64 i, bool c, float[] x) => (bool d, float[] s) {
            d = Identity(c) s = Add(x, x) }>
        y = Concat<axis = 0>(r, x)"""
    close(way.run(nodes, {"x": f32([1]), "z": f32([10])}, m=i64(3)), [80, 1])


def test_the_inner_name_wins_in_a_subgraph(way):
    nodes = """s = SequenceConstruct(z, z)
        m = SequenceMap<body = b (float[] x) => (float[] r) { r = Add(x, one) }>(s)
        c = ConcatFromSequence<axis = 0>(m)
        y = Concat<axis = 0>(c, x)"""
    close(way.run(nodes, {"x": f32([1]), "z": f32([10])}, one=f32(1)), [11, 11, 1])
