"""What each lowering pass leaves. The random graphs check the values far more widely."""

import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import InputError
from tenfuse.expr import Op, walk
from tenfuse.expr.index import Div
from tenfuse.frontends import views
from tenfuse.frontends.composites.convolution import Slide, convolve
from tenfuse.frontends.composites.pooling import max_unpool
from tenfuse.frontends.primitives import concat, contract, elementwise, gather, reduce, where
from tenfuse.ir.stages import Join, Reduce


def exp(x):
    return elementwise(Op.EXP, x)


def divides(stages):
    return any(isinstance(node, Div) for stage in stages.stages for node in walk(stage.body))


def test_views_and_arithmetic_on_positions_leave_no_stage():
    def masked(x):
        x = views.slice_axis(views.transpose(x, [1, 0]), 0, 1, 3, 2)
        rows, columns = (views.positions(x.builder, x.shape, axis) for axis in (0, 1))
        return where(rows + 2 < columns, x, 0.0)

    program = Program(masked, ("n", 7))
    assert len(program.stages.stages) == 1
    program.check(normal(9, 7))


def test_a_reshape_splits_the_axes_of_its_producer_and_reader():
    def heads(x):
        split = views.transpose(views.reshape(exp(x), (x.shape[0], 3, 8)), [1, 0, 2])
        return exp(views.reshape(reduce(Op.ADD, split, [2]), (3 * x.shape[0],)))

    stages = Program(heads, ("n", 24)).stages
    assert [len(stage.axes) for stage in stages.stages] == [3, 2, 2]
    assert not divides(stages)


def test_a_half_of_a_split_axis_is_read_without_a_division():
    def rotate(x):
        y = views.reshape(exp(x), (5, 3, 8))
        return concat([-views.slice_axis(y, 2, 4, 4), views.slice_axis(y, 2, 0, 4)], 2) * y

    assert not divides(Program(rotate, (5, 24)).stages)


def test_convolutions_keep_their_channels_last():
    def network(x):
        for outputs, inputs in ((20, 3), (12, 20)):
            weights = x.builder.constant(normal(outputs, inputs, 1, 1))
            x = exp(convolve(x, weights, None, [Slide(1), Slide(1)]) * 0.1)
        return x

    program = Program(network, (2, 3, 5, 7))
    assert {stage.shape[-1].value for stage in program.stages.stages} == {20, 12}
    program.check(normal(2, 3, 5, 7))


@pytest.mark.parametrize(("memory", "joined"), [("pack", True), ("color", False)])
def test_producers_write_into_their_slice_of_a_concatenated_output(memory, joined):
    program = Program(lambda x, y: concat([exp(x), y, -x], 1), ("n", 5), ("n", "m"), memory=memory)
    assert any(isinstance(stage.kind, Join) for stage in program.stages.stages) == joined
    for rows, columns in ((1, 1), (3, 19), (2, 0)):
        program.check(normal(rows, 5), normal(rows, columns))
    assert not (joined and program.part.loops.blocks)


def test_a_gather_computes_only_what_it_reads_and_still_checks_its_range():
    def pick(x, labels):
        return gather(exp(x), [views.positions(x.builder, labels.shape, 0), labels])

    program = Program(pick, (6, 50), (DType.INT64, (6,)))
    assert [stage.shape[0].value for stage in program.stages.stages] == [6]
    program.check(normal(6, 50), np.array([0, 49, -50, -1, 7, 7]))
    with pytest.raises(InputError, match="index 50 is out of range"):
        program.check(normal(6, 50), np.array([0, 0, 0, 50, 0, 0]))


@pytest.mark.parametrize("shape", [(1 << 17,), (300, 700), (100_003,)])
def test_a_long_sum_to_one_number_has_partial_sums(shape):
    program = Program(lambda x: reduce(Op.ADD, exp(x), range(x.rank)), shape)
    assert sum(isinstance(stage.kind, Reduce) for stage in program.stages.stages) == 2
    assert len(program.part.loops.launches) == 2
    program.check(normal(*shape))


@pytest.mark.parametrize(("scale", "stages"), [(0.35, 2), (1e-30, 3)])
def test_moderate_scales_move_from_the_factors_to_the_product(scale, stages):
    program = Program(lambda a, b: contract(a * scale, "ik", b * scale, "jk", "ij"), (5, 8), (7, 8))
    assert len(program.stages.stages) == stages
    program.check(normal(5, 8) / np.float32(scale), normal(7, 8))


def test_a_scatter_writes_straight_into_an_output_of_another_shape():
    program = Program(
        lambda x, at: max_unpool(x, at, [2, 4, 6]), (2, 2, 3), (DType.INT64, (2, 2, 3))
    )
    assert len(program.part.loops.launches) == 1
    program.check(normal(2, 2, 3), np.arange(47, 0, -4).reshape(2, 2, 3))
