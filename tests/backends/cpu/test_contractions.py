from dataclasses import replace

import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.base.dtypes import DType
from tenfuse.base.options import Dim
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.composites.convolution import Slide, convolve
from tenfuse.frontends.primitives import cast, contract, elementwise, scan
from tenfuse.ir.loops import THREADS
from tenfuse.ir.stages import extent
from tenfuse.system.target import host_target, named_target, runnable_targets


def dense(x, weights):
    return contract(x, "mk", cast(x.builder.constant(weights), x.dtype), "kn", "mn")


@pytest.mark.parametrize("cpu", runnable_targets()[-3:])
def test_every_tail_of_rows_with_a_ragged_panel_and_an_epilogue(cpu):
    def layer(x):
        return elementwise(Op.MAX, dense(x, normal(19, 83)) + x.builder.constant(normal(83)), 0.0)

    program = Program(layer, ("rows", 19), target=named_target(cpu))
    (plan,) = program.plans
    (nest,) = plan.nests
    assert nest.rows * nest.vectors == program.target.registers * 3 // 4
    for rows in (*range(14), 255, 700):
        program.check(normal(rows, 19))


def test_threads_take_rows_of_their_own_once_there_are_enough():
    program = Program(
        lambda x: dense(x, normal(40, 384)), ("rows", 40), target=named_target("x86-64")
    )
    (kernel,), (plan,) = program.part.loops.kernels, program.plans
    rows, columns = plan.cuts
    panels = 384 // plan.cuts[columns].capacity

    def tiles(count, threads):
        sizes = {extent(rows).variable: count, THREADS.variable: threads}
        for define in kernel.setup:
            sizes[define.var] = define.index.evaluate(sizes)
        return extent(kernel.tile).evaluate(sizes) / panels

    assert [tiles(16, 2), tiles(128, 1), tiles(128, 2), tiles(200, 4)] == [1, 1, 2, 4]
    for count in (95, 96, 97, 130, 513):
        program.check(normal(count, 40))


def test_a_deep_sum_goes_by_blocks_that_fit_the_cache():
    program = Program(lambda x: dense(x, normal(9001, 70)), ("rows", 9001))
    (plan,) = program.plans
    assert plan.depth_cut(plan.nests[0])
    program.check(normal(23, 9001))


def test_a_deep_sum_reads_each_block_of_a_factor_that_lies_in_scratch():
    def layer(x):
        return dense(scan(Op.ADD, x, 1), normal(9001, 70))

    program = Program(layer, (7, 9001), fusion="greedy", threads=1, scratch_limit=1 << 20)
    (plan,) = program.plans
    assert plan.depth_cut(plan.nests[-1])
    assert plan.layouts
    program.check(normal(7, 9001))


def test_narrow_weights_stay_narrow():
    program = Program(lambda x: dense(x, normal(40, 64).astype(np.float16)), (5, 40))
    assert [weight.nbytes for weight in program.part.loops.weights.values()] == [40 * 64 * 2]
    program.check(normal(5, 40))


@pytest.mark.parametrize("cpu", runnable_targets())
def test_products_of_bytes_are_exact_for_every_pair_of_signs(cpu):
    random = np.random.default_rng(0)

    def extremes(dtype, *shape):
        limits = np.iinfo(dtype)
        return random.choice([limits.min, limits.max, limits.max, 3], shape).astype(dtype)

    weights = [extremes(dtype, 64, 24) for dtype in (np.int8, np.uint8)]

    def products(*inputs):
        return tuple(dense(cast(x, DType.INT32), w) for x in inputs for w in weights)

    inputs = [(dtype, (7, 64)) for dtype in (DType.INT8, DType.UINT8)]
    program = Program(products, *inputs, target=named_target(cpu))
    assert {nest.terms for plan in program.plans for nest in plan.nests} == {4}
    program.check(extremes(np.int8, 7, 64), extremes(np.uint8, 7, 64), tolerance=0)


@pytest.mark.parametrize("cpu", runnable_targets())
def test_only_small_weights_are_summed_through_16_bits(cpu):
    """Two products of 255 and 65 would not fit."""
    columns = [(-64, 64), (-65, 64), (-64, 65)]
    weights = [np.tile(np.int8(pair), (64, 12)) for pair in columns]

    def products(*inputs):
        return tuple(dense(cast(x, DType.INT32), w) for x, w in zip(inputs, weights, strict=True))

    program = Program(products, *[(DType.UINT8, (7, 64))] * 3, target=named_target(cpu))
    routines = sorted(nest.microkernel.function for plan in program.plans for nest in plan.nests)
    assert routines == ["dot_u8_i8", "dot_u8_i8", "dot_u8_small"]
    program.check(*[np.full((7, 64), 255, np.uint8)] * 3, tolerance=0)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (40, 1), (48, 48)])
def test_padded_convolutions_at_borders_and_inside(channels, groups):
    weights, slides = (
        normal(48, channels // groups, 3, 5),
        [Slide(3, 2, 1, 1, 1), Slide(5, 1, 2, 4, 3)],
    )

    def network(x):
        x = views.transpose(x, [0, 3, 1, 2])
        return convolve(x, x.builder.constant(weights), None, slides, groups)

    program = Program(network, ("batch", "height", "width", channels))
    assert len(program.plans) == 1
    for shape in ((1, 1, 2), (2, 7, 45)):
        program.check(normal(*shape, channels))


def test_a_transposed_operand_is_copied_in_squares():
    i, j, k = (Dim(name, typical=200) for name in "ijk")
    program = Program(lambda a, b: contract(a, "ki", b, "jk", "ij"), (k, i), (j, k))
    assert any(nest.transposes for plan in program.plans for nest in plan.nests)
    for i, j, k in ((1, 1, 1), (37, 50, 33), (64, 16, 0)):
        program.check(normal(k, i), normal(j, k))


def test_a_deep_product_of_two_variables_streams_with_full_tiles():
    shapes, target = [(130, 5000), (5000, 200)], named_target(runnable_targets()[0])
    program = Program(lambda a, b: contract(a, "ik", b, "kj", "ij"), *shapes, target=target)
    (plan,) = program.plans
    assert plan.streamed
    assert min(cut.capacity for cut in plan.cuts.values()) >= program.target.lanes
    program.check(normal(130, 5000), normal(5000, 200))


@pytest.mark.parametrize(("rows", "vectors"), [(199, 3), (214, 2)])
def test_many_rows_end_in_a_small_tile_that_repeats(rows, vectors):
    target = replace(host_target(), registers=32)  # Fewer give no tile that is tall enough.
    x, weights = (
        (9 * normal(*s)).astype(np.int32) for s in ((rows, 24), (24, vectors * target.lanes))
    )
    program = Program(lambda x: dense(x, weights), (DType.INT32, x.shape), target=target, threads=1)
    program.check(x, tolerance=0)
    assert "tail_" in str(program.part.loops)


@pytest.mark.parametrize("registers", [16, 32])
@pytest.mark.parametrize(("depth", "columns"), [(24, 75), (300, 8), (300, 130), (20000, 32)])
def test_products_share_one_tile_for_every_count_of_rows(registers, depth, columns):
    first, second = normal(depth, columns), normal(depth, columns + 64)
    program = Program(
        lambda x: (dense(x, first), elementwise(Op.MAX, dense(x, second), 0.0)),
        ("rows", depth),
        target=replace(named_target(runnable_targets()[0]), registers=registers),
    )
    for rows in (*range(1, 14), 101):
        program.check(normal(rows, depth))
    routines = [name for name in program.compiled.artifact.sources if name.startswith("tf_")]
    assert routines and all(name.startswith("tf_multiply_add") for name in routines)
