"""Attention streams by the algebra of its sums, whatever its scores, and keeps its edge cases."""

import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.composites.normalization import softmax
from tenfuse.frontends.composites.reductions import log_sum_exp
from tenfuse.frontends.primitives import contract, elementwise, reduce, where
from tenfuse.report import explain
from tenfuse.runtime.executable import Executable, Resources

INPUTS = (2, "queries", 24), (2, "keys", 24), (2, "keys", 20), ("queries", "keys")


def attention(change=lambda shares: shares, score=lambda scores: scores):
    def function(q, k, v, bias):
        shares = softmax(score(contract(q, "hid", k, "hjd", "hij")) + bias, [2])
        return contract(change(shares), "hij", v, "hjd", "hid")

    return Program(function, *INPUTS)


def feeds(queries, keys):
    return (
        normal(2, queries, 24),
        normal(2, keys, 24, seed=1),
        normal(2, keys, 20),
        normal(queries, keys),
    )


def awkward_feeds(queries):
    q, k, v, bias = feeds(queries, 1300)
    bias[0] = -np.inf
    bias[1, :-1] = -np.inf
    bias[2, 1200] = np.nan
    v[1, 700, 3] = np.inf
    bias[3:4, 400] = np.inf
    return q, k, v, bias


@pytest.mark.parametrize(
    "variation",
    [
        {"score": lambda scores: elementwise(Op.TANH, scores / 30.0) * 30.0},
        {"change": lambda shares: where(elementwise(Op.NE, shares, shares), 0.0, shares)},
    ],
)
def test_one_kernel_with_bounded_scratch(variation):
    program = attention(**variation)
    (plan,) = program.plans
    assert plan.streamed
    assert program.part.loops.kernels[0].scratch_bytes.value < 200_000
    for queries, keys in ((1, 1), (2, 2500), (17, 133), (70, 401), (5, 0)):
        program.check(*feeds(queries, keys))
    for queries in (3, 9):  # few queries take another variant of the kernel
        program.check(*awkward_feeds(queries))


def test_shares_that_are_changed_otherwise_are_computed_whole():
    def streams_into_product(program):
        tasks = (task for plan in program.plans for nest in plan.loop for task in nest.tasks)
        return any(task.factors and "_rescale" in str(task.initial) for task in tasks)

    program = attention(change=lambda shares: shares * shares)
    assert streams_into_product(attention()) and not streams_into_product(program)
    program.check(*feeds(17, 300))


def test_blocks_outside_a_window_of_positions_are_never_read():
    def windowed(scores):
        i, j = (views.positions(scores.builder, scores.shape, axis) for axis in (1, 2))
        return where(j > i, -np.inf, where((j >= i - 200) & (j > 2), scores, -np.inf))

    def function(q, k, v):
        shares = softmax(windowed(contract(q, "hid", k, "hjd", "hij")), [2])
        return contract(shares, "hij", v, "hjd", "hid")

    program = Program(function, *INPUTS[:3])
    q, k, v, _ = feeds(900, 3000)
    (plain,) = program.check(q, k, v)
    v[:, 2000:] = np.nan
    outputs = Executable(program.compiled.artifact, Resources(2)).run({"x0": q, "x1": k, "x2": v})
    np.testing.assert_array_equal(outputs["y0"], plain)


def along_keys(combiner, x):
    return reduce(combiner, x, [2], keepdims=True)


def exp(x):
    return elementwise(Op.EXP, x)


def scaled_after_the_maximum(s):
    e = exp((s - along_keys(Op.MAX, s)) * 0.7 / 2.0)
    return e / along_keys(Op.ADD, e)


def less_the_logarithm_of_the_sum(s):
    return exp(s - log_sum_exp(s, [2], keepdims=True))


def with_no_maximum(s):
    return exp(s) / along_keys(Op.ADD, exp(s))


@pytest.mark.parametrize(
    "shares", [scaled_after_the_maximum, less_the_logarithm_of_the_sum, with_no_maximum]
)
def test_other_spellings_stream_too(shares):
    def function(q, k, v, bias):
        return contract(shares(contract(q, "hid", k, "hjd", "hij") + bias), "hij", v, "hjd", "hid")

    program = Program(function, *INPUTS)
    assert len(program.plans) == 1
    assert program.part.loops.kernels[0].scratch_bytes.value < 200_000
    for queries, keys in ((1, 1), (2, 2500), (70, 401), (5, 0)):
        program.check(*feeds(queries, keys))
    program.check(*awkward_feeds(9))


def test_a_negative_scale_does_not_stream_the_maximum():
    def function(q, k, v, bias):
        s = contract(q, "hid", k, "hjd", "hij") + bias
        return contract(exp((s - along_keys(Op.MAX, s)) * -0.1), "hij", v, "hjd", "hid")

    Program(function, *INPUTS).check(*feeds(20, 900))


@pytest.mark.parametrize("kind", ["added", "chosen"])
def test_blocks_that_a_mask_of_data_hides_are_never_read(kind):
    lowest = float(np.finfo(np.float32).min)

    def function(q, k, v, seen):
        scores = contract(q, "hid", k, "hjd", "hij") * 0.2
        if kind == "added":
            scores = scores + (1.0 - seen) * lowest
        else:
            scores = where(seen > 0.0, scores, -1e9)
        return contract(softmax(scores, [2]), "hij", v, "hjd", "hid")

    program, (q, k, v, _) = Program(function, *INPUTS), feeds(200, 1500)
    seen = np.tri(200, 1500, 30, np.float32)
    (plain,) = program.check(q, k, v, seen)
    spoiled = {
        "x0": q,
        "x1": k,
        "x2": np.where(np.arange(1500)[:, None] < 700, v, np.nan),
        "x3": seen,
    }
    outputs = Executable(program.compiled.artifact, Resources(2)).run(spoiled)
    np.testing.assert_array_equal(outputs["y0"], plain)
    seen[7], seen[100, 1400] = 0, 1  # One row takes the mean of all values, and one sees far.
    program.check(q, k, v, seen)


def test_a_subnormal_exponential_counts_as_zero_only_on_its_way_into_sums():
    q, k, v, bias = (np.zeros_like(x) for x in feeds(20, 40))
    bias[:, 1:], v[:, 1:] = -100, 1e38
    assert not attention().check(q, k, v, bias, tolerance=1.01)[0].any()
    shares = Program(lambda x: softmax(x, [1]), ("queries", "keys")).check(bias)[0]
    np.testing.assert_allclose(shares[:, 1:], np.exp(-100.0), 0.05)


def test_a_long_stream_for_one_query_is_split_by_its_length_alone():
    program = attention()
    artifact, arrays = program.compiled.artifact, awkward_feeds(3)
    (whole,) = program.check(*arrays)
    for threads in (1, 3, 16):
        outputs = Executable(artifact, Resources(threads)).run(
            {f"x{n}": x for n, x in enumerate(arrays)}
        )
        np.testing.assert_array_equal(outputs["y0"], whole)

    def tiles(keys):
        shapes = {f"x{n}": x.shape for n, x in enumerate(feeds(1, keys))}
        return explain(program.compiled, shapes, 2).kernels[0].tiles

    assert tiles(20) <= 2 and tiles(2000) >= 16
