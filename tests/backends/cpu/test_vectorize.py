import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.base.dtypes import DType
from tenfuse.frontends import views
from tenfuse.frontends.composites.convolution import Slide, convolve
from tenfuse.frontends.composites.pooling import max_pool
from tenfuse.frontends.primitives import concat, contract
from tenfuse.system.target import host_target, named_target, runnable_targets

slow = pytest.mark.slow


def grouped(channels, width, slide, image, *, planar=False, target=None):
    def layer(x):
        weights = x.builder.constant(normal(channels, width, slide.taps, slide.taps))
        x = x if planar else views.transpose(x, (0, 3, 1, 2))
        y = convolve(x, weights, None, [slide] * 2, channels // width)
        return y if planar else views.transpose(y, (0, 2, 3, 1))

    return Program(layer, (1, channels, *image) if planar else (1, *image, channels), target=target)


@pytest.mark.parametrize(
    ("slide", "planar"),
    [
        (Slide(5, 1, 1, 2, 2), True),
        (Slide(3, 2, 1, 1, 0), False),
        pytest.param(Slide(7, 1, 1, 3, 3), False, marks=slow),
        pytest.param(Slide(3, 2, 2, 2, 2), True, marks=slow),
    ],
)
def test_overlapping_windows_share_their_reads(slide, planar):
    program = grouped(20, 1, slide, ("height", 23) if planar else (9, "width"), planar=planar)
    assert any(nest.slides and nest.rows > 1 for nest in program.plans[0].nests)
    for size in (3, 15, 22):
        program.check(normal(1, 20, size, 23) if planar else normal(1, 9, size, 20))


@pytest.mark.parametrize(
    "cpu", [host_target().name, *(pytest.param(x, marks=slow) for x in runnable_targets()[:3:2])]
)
def test_small_groups_share_a_vector_and_stay_apart(cpu):
    program = grouped(26, 2, Slide(3, 1, 1, 1, 1), (6, 9), target=named_target(cpu))
    (plan,) = program.plans
    assert [plan.lengths[nest.lane] for nest in plan.nests] == [26]
    x = normal(1, 6, 9, 26)
    x[0, 2, 3, 5] = np.nan
    program.check(x)


def test_a_large_pool_goes_along_one_axis_after_the_other():
    program = Program(lambda x: max_pool(x, [Slide(7, 1, 1, 3, 3), Slide(4)]), (1, 2, 11, 21))
    assert [len(stage.inner_axes) for stage in program.stages.stages] == [1, 1]
    program.check(normal(1, 2, 11, 21) - 9, tolerance=0)


@pytest.mark.parametrize("dtype", [DType.UINT8, pytest.param(DType.FLOAT16, marks=slow)])
def test_narrow_and_ragged_matrices_are_transposed_in_squares(dtype):
    program = Program(lambda x: views.transpose(x, (1, 0)), (dtype, (37, "columns")))
    assert f"tf_transpose_{8 * dtype.bytes}(" in "".join(program.compiled.code.kernels.values())
    for shape in (37, 1), (37, 16), (37, 177):
        program.check((normal(*shape) * 9 + 99).astype(dtype.numpy), tolerance=0)


def test_interleaved_results_leave_each_other_alone():
    def interleaved(x):
        return concat([views.reshape(x * x * scale, (*x.shape, 1)) for scale in (2.0, 3.0, 4.0)], 1)

    program = Program(interleaved, ("length",))
    for length in (1, 16, 21, 5000):
        program.check(normal(length), tolerance=0)


def test_a_vector_goes_over_a_wide_matrix_a_few_rows_at_a_time():
    program = Program(lambda v, m: contract(v, "k", m, "kn", "n"), (540,), (540, 1030))
    first = program.stages.stages[0]
    assert [axis.extent.value for axis in first.inner_axes] == [30]
    program.check(normal(540), normal(540, 1030))
