"""Branches, loops and sizes that depend on values, in the reference and on each target."""

import os
import signal
import threading

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.onnx_text import floats, optimized, parse

import tenfuse
from tenfuse.ir.evaluate import evaluate

W = floats(6, 6) / 3


def given(**feeds):
    return {name: np.asarray(x) for name, x in feeds.items()}


def ints(*values):
    return np.array(values, np.int64)


NONZERO = "(float[n, 3] x) => (int64[?, ?] y) { y = NonZero(x) }"
FOREVER = """(int64 m) => (float y) {
    one = Constant<value = float {1}>()
    y = Loop(m, "", one) <body = b(int64 i, bool c, float a) => (bool c, float z) { z = Neg(a) }>
}"""
SCAN = """(float[6] h, float[t, 6] x) => (float[6] y, float[?, ?] ys) {
    y, ys = Scan(h, x) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
      body = b(float[6] a, float[6] row) => (float[6] z, float[6] out) {
        p = MatMul(a, w)  s = Add(p, row)  z = Tanh(s)  out = Neg(z) }>
}"""

# name: (graph, the feeds of each call)
PROGRAMS = {
    "arms of other shapes": (
        """(bool c, float[n, 6] x) => (float[?, ?] y, float[?, ?] z) {
            e = Exp(x)
            y = If(c) <then_branch = a() => (float[?, ?] r) { r = MatMul(e, w) },
                       else_branch = b() => (float[?, ?] r) { r = Concat<axis = 0>(e, x) }>
            z = Relu(y)
        }""",
        [given(c=c, x=floats(n, 6)) for c in (True, False) for n in (3, 0, 40)],
    ),
    "an arm that the sizes do not suit": (
        """(float[n] x) => (float y) {
            six = Constant<value = int64 {6}>()  n = Size(x)  c = Equal(n, six)
            y = If(c) <then_branch = a() => (float r) {
                           p = MatMul(x, w)  r = ReduceSum<keepdims = 0>(p) },
                       else_branch = b() => (float r) { r = ReduceMax<keepdims = 0>(x) }>
        }""",
        [given(x=floats(n)) for n in (6, 2, 9)],
    ),
    "scan": (SCAN, [given(h=floats(6), x=floats(t, 6)) for t in (1, 2, 37)]),
    "while, with a branch, swapped values and rows": (
        """(int64 m, bool go, float[2] x, float limit) => (float[2] p, float[2] q, float[?, 2] ys) {
            p, q, ys = Loop(m, go, x, x) <body = b(int64 i, bool c, float[2] u, float[2] v)
                    => (bool d, float[2] v2, float[2] s, float[2] row) {
                two = Constant<value = int64 {2}>()  r = Mod(i, two)  odd = Cast<to = 9>(r)
                s = If(odd) <then_branch = a() => (float[2] t) { t = Add(u, v) },
                             else_branch = e() => (float[2] t) { t = Add(v, v) }>
                v2 = Identity(v)  top = ReduceMax<keepdims = 0>(s)  d = Less(top, limit)
                f = Cast<to = 1>(i)  row = Mul(s, f) }>
        }""",
        [
            given(m=m, go=True, x=np.float32([1, 2]), limit=np.float32(limit))
            for m, limit in [(1, 99), (4, 99), (2**63 - 1, 20), (99, 50), (99, 1e4)]
        ],
    ),
    "a carried value that grows": (
        """(int64 m, float[n, 6] x) => (float[?, 6] y) {
            y = Loop(m, "", x) <body = b(int64 i, bool c, float[?, 6] a)
                    => (bool d, float[?, 6] z) {
                d = Identity(c)  first = Constant<value = int64[1] {0}>()
                mean = ReduceMean(a, first)  p = MatMul(mean, w)  z = Concat<axis = 0>(a, p) }>
        }""",
        [given(m=m, x=floats(2, 6)) for m in (0, 1, 2, 70)],
    ),
    "a size computed in a loop": (
        """(float[t, 5] x) => (float y) {
            zero = Constant<value = float {0}>()
            y = Scan(zero, x) <num_scan_inputs = 1, body = b(float a, float[5] row) => (float z) {
                up = Greater(row, zero)  some = Compress(row, up)
                sum = ReduceSum<keepdims = 0>(some)  z = Add(a, sum) }>
        }""",
        [given(x=floats(9, 5)), given(x=-np.ones((2, 5), np.float32))],
    ),
    "rows that are slices": (
        """(int64 m, float[n] x) => (float[?, ?] ys) {
            ys = Loop(m, "") <body = b(int64 i, bool c) => (bool d, float[?] row) {
                d = Identity(c)  two = Constant<value = int64[1] {2}>()
                start = Mul(i, two)  end = Add(start, two)  row = Slice(x, start, end) }>
        }""",
        [given(m=3, x=floats(7)), given(m=1, x=floats(1))],
    ),
    "nonzero": (
        NONZERO,
        [
            given(x=np.maximum(floats(n, 3), t) - np.float32(t))
            for n, t in [(5, 0), (4, 9), (900, 0)]
        ],
    ),
    "unique": (
        "(int64[n] x) => (int64[?] y, int64[?] a, int64[?] b, int64[?] c) {"
        " y, a, b, c = Unique<sorted = 0>(x) }",
        [given(x=ints(4, 1, 4, 0, 1, 4)), given(x=ints(7))],
    ),
    "operands that are inputs": (
        """(float[n, 4] x, int64[2] shape, int64[1] start, int64[4] pads, int64 step)
                => (float[?, ?] r, float[?, ?] s, float[?, ?] p, int64[?] k) {
            end = Constant<value = int64[1] {9223372036854775807}>()
            nine = Constant<value = int64 {9}>()
            r = Reshape(x, shape)  s = Slice(x, start, end)
            p = Pad(x, pads)  k = Range(step, nine, step)
        }""",
        [
            given(x=floats(6, 4), shape=shape, start=ints(start), pads=pads, step=step)
            for shape, start, pads, step in [
                (ints(0, -1), -2, ints(1, 0, 0, 2), 2),
                (ints(-1, 8), 2**62, ints(-1, 2, 3, -2), -1),
                (ints(1, 24), -(2**63), ints(0, 0, 0, 0), 4),
            ]
        ],
    ),
}


def check(name, run):
    text, calls = PROGRAMS[name]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    reference = onnxruntime.InferenceSession(parse(text, w=W).SerializeToString(), options)
    for feeds in calls:
        for actual, expected in zip(run(feeds).values(), reference.run(None, feeds), strict=True):
            assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def compiled(name, **options):
    return tenfuse.compile(parse(PROGRAMS[name][0], w=W), **options)


@pytest.mark.parametrize("name", PROGRAMS)
def test_reference(name):
    graph = optimized(parse(PROGRAMS[name][0], w=W))
    check(name, lambda feeds: evaluate(graph, feeds))


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_once_for_all_calls(name, tmp_path):
    model = compiled(name, threads=2)
    check(name, model.run)
    assert len(model._variants.made) == 1
    feeds = PROGRAMS[name][1][0]
    shapes = {key: x.shape for key, x in feeds.items()}
    assert model.explain(shapes).workspace_bytes == model.workspace_bytes(shapes)
    assert model.explain(shapes).to_html()


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_on_a_gpu(name, target):
    check(name, compiled(name, target=target).run)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scan", "arms of other shapes"])
@pytest.mark.parametrize("options", [{"fusion": "none", "memory": "none"}, {"fusion": "measure"}])
def test_saved_under_other_options(name, options, tmp_path):
    compiled(name, **options).save(tmp_path / "model")
    check(name, tenfuse.load(tmp_path / "model").run)


def test_a_loop_that_never_runs_gives_what_it_was_given():
    model, h = compiled("scan"), floats(6)
    y, ys = model.run({"h": h, "x": floats(0, 6)}).values()
    assert_array_equal(y, h)
    assert ys.shape == (6, 0)
    report = model._timed_report({"h": h, "x": floats(5, 6)})
    assert report.planned_at_run_time_from is None and "the loop of Scan" in str(report)
    assert max(launch.seconds for launch in report.kernels) > 0


def test_a_profile_times_only_the_arm_that_ran():
    model = compiled("arms of other shapes")
    report = model._timed_report(given(c=False, x=floats(40, 6)))
    idle = {kind for launch in report.kernels if not launch.seconds for kind in launch.op_kinds}
    assert idle == {"MatMul"}


def test_a_batch_that_goes_through_a_loop_is_not_sliced():
    text = """(float[n, 6] x) => (float[n, 6] y) {
        three = Constant<value = int64 {3}>()  yes = Constant<value = bool {1}>()
        y = Loop(three, yes, x) <body = b(int64 i, bool c, float[n, 6] a)
                => (bool d, float[n, 6] z) {
            d = Identity(yes)  first = Constant<value = int64[1] {0}>()
            mean = ReduceMean(a, first)  z = Add(a, mean) }> }"""
    report = tenfuse.compile(parse(text)).explain({"x": (1 << 22, 6)})
    assert report.slices == 1 and report.planned_at_run_time_from is None


def test_an_invalid_arm_fails_only_the_calls_that_take_it():
    text = """(bool c, float[5] x) => (float[?] y) {
        y = If(c) <then_branch = a() => (float[?] r) { [product] r = MatMul(x, w) },
                   else_branch = b() => (float[?] r) { r = Neg(x) }> }"""
    model, x = tenfuse.compile(parse(text, w=W)), floats(5)
    assert_array_equal(model.run({"c": False, "x": x})["y"], -x)
    with pytest.raises(tenfuse.InputError, match=r"MatMul 'If_0/product'.* 5 and 6"):
        model.run({"c": True, "x": x})


def test_an_assumption_that_fails_in_an_arm_goes_to_the_general_variant():
    text = """(bool c, float[n] a, float[m] b) => (float[?] y) {
        y = If(c) <then_branch = t() => (float[?] r) { r = Add(a, b) },
                   else_branch = e() => (float[?] r) { r = Neg(a) }> }"""
    feeds = {"c": True, "a": floats(3), "b": floats(1)}
    assert_array_equal(tenfuse.compile(parse(text)).run(feeds)["y"], feeds["a"] + feeds["b"])


def test_arms_of_different_ranks_are_compiled_for_each_condition():
    text = """(bool c, float[1, 3] x) => (float[] y) {
        y = If(c) <then_branch = t() => (float[] r) { r = Squeeze(x) },
                   else_branch = e() => (float[] r) { r = Neg(x) }> }"""
    model = tenfuse.compile(parse(text))
    shapes = [model.run({"c": c, "x": floats(1, 3)})["y"].shape for c in (True, False)]
    assert shapes == [(3,), (1, 3)]


def test_a_computed_size_is_held_to_the_limit():
    model = tenfuse.compile(parse(NONZERO), workspace_limit=1 << 20)
    x = np.zeros((20000, 3), np.float32)
    assert model.run({"x": x})["y"].shape == (2, 0)
    with pytest.raises(tenfuse.ResourceError, match="workspace_limit"):
        model.run({"x": x + 1})
    assert model._resources.workspaces.held_bytes() <= 1 << 20
    report = model.explain()
    assert report.planned_at_run_time_from and "plans the workspace from launch" in str(report)


def test_a_declared_maximum_bounds_the_workspace_and_the_size():
    shapes = {"y": (2, tenfuse.Dim("found", max=100))}
    model, x = tenfuse.compile(parse(NONZERO), shapes=shapes), np.ones((40, 3), np.float32)
    assert model.outputs[0].shape == (2, "found")
    with pytest.raises(tenfuse.InputError, match="is 120, above its declared maximum of 100"):
        model.run({"x": x})
    x.flat[100:], out = 0, np.empty((2, 100), np.int64)
    assert model.run({"x": x}, out={"y": out})["y"] is out
    assert_array_equal(out, x.nonzero())
    assert model._resources.workspaces.held_bytes() == model.workspace_bytes({"x": x.shape})


def test_absurd_sizes_are_refused():
    model = compiled("operands that are inputs")
    good = PROGRAMS["operands that are inputs"][1][0]
    for change in [
        {"shape": ints(5, 5)},
        {"shape": ints(-1, -1)},
        {"shape": ints(-2, -12)},
        {"shape": ints(2**32, 2**32), "x": floats(0, 4)},
        {"pads": ints(2**62, 2**62, 0, 0)},
        {"pads": ints(-7, 0, 0, 0)},
        {"pads": ints(2**43, 0, 0, 0)},
        {"step": np.int64(0)},
    ]:
        with pytest.raises(tenfuse.Error):
            model.run(good | change)
    check("operands that are inputs", model.run)


def test_ctrl_c_ends_a_loop():
    model = tenfuse.compile(parse(FOREVER))
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            model.run({"m": 2**62})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert model.run({"m": 100_001})["y"] == -1
