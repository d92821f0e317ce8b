"""What the GPU schedule makes of a program, and that the result is right on both targets."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.gpu_programs import PROGRAMS, Program, scans
from support.onnx_text import floats

import tenfuse

pytestmark = pytest.mark.gpu
slow = pytest.mark.slow

ROW, PARTIAL_SUMS = 2048 * 4, 1280
# What each program is there to exercise, in the words of `explain`.
NOTES = {
    "long_softmax": "reads rows again from global memory",
    "outgrown_row": "lies in global memory",
    "product": "in registers",
    "product_in_global_memory": "lies in global memory",
    "convolution": "in registers",
    "attention": "splits rows into blocks",
}
SEVERAL_LAUNCHES = {"scatter", "top", "wide_concatenation"}


def test_psum_is_one_kernel(target):
    program = Program(
        "a = CumSum(x, one) b = CumSum(a, one) y = CumSum(b, one)",
        {"x": np.arange(8, dtype=np.float32).reshape(2, 4)},
        {"one": np.int64(1)},
    )
    model = program.compile(target)
    assert len(model.explain().kernels) == 1
    assert_array_equal(model.run(program.feeds)["y"], [[0, 1, 5, 15], [4, 17, 45, 95]])


@slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_kind_of_nest_is_right(name, target):
    program = PROGRAMS[name]
    model = program.compile(target)
    report = model.explain({name: x.shape for name, x in program.feeds.items()})
    assert NOTES.get(name, "threads on") in str(report)
    assert (len(report.kernels) > 1) == (name in SEVERAL_LAUNCHES)
    program.check(model)


@slow
@pytest.mark.parametrize(("memory", "rows"), [("color", 2), ("pack", 1)])
def test_six_scans_keep_few_rows_in_shared_memory(memory, rows, target):
    report = scans(512, 2048).compile(target, memory=memory, scratch_limit=20_480).explain()
    (kernel,) = report.kernels
    assert rows * ROW <= kernel.scratch_bytes <= rows * ROW + PARTIAL_SUMS
    assert report.workspace_bytes == 0


@slow
def test_without_coloring_the_same_scans_must_split(target):
    report = scans(512, 2048).compile(target, memory="none", scratch_limit=20_480).explain()
    assert len(report.kernels) > 1
    assert all(kernel.scratch_bytes <= 20_480 for kernel in report.kernels)
    assert "over 20,480" in report.boundaries[0].reason


@slow
def test_scratch_moves_to_global_memory_only_in_the_calls_that_need_it(target):
    program = PROGRAMS["outgrown_row"]
    model = program.compile(target)
    # The last has more rows than there are slices of scratch.
    for shape, spills in (
        ((5, 100), False),
        ((0, 3000), False),
        ((2, 0), False),
        ((600, 1100), True),
    ):
        assert (model.workspace_bytes({"x": shape}) > 0) == spills
        assert ("global memory" in str(model.explain({"x": shape}))) == spills
        program.check(model, x=floats(*shape))


@slow
def test_a_row_that_is_typically_too_long_ends_the_kernel(target):
    program = scans(2, 20_000, scratch_limit=48 << 10)
    model = program.compile(target)
    report = model.explain()
    assert len(report.kernels) == 6
    assert "bytes of scratch, over" in report.boundaries[0].reason
    program.check(model)


@slow
def test_a_transposed_operand_is_read_along_its_rows(target):
    (code,) = PROGRAMS["transpose"].compile(target).explain()._code.values()
    assert "turned0 has been written" in code


@slow
def test_a_product_pads_with_zeros_and_not_with_what_lies_beyond(target):
    """exp(0) is not 0, and infinity times a padded 0 is NaN."""
    x, z = floats(9, 5), floats(5, 9)
    z[4, 0] = np.inf
    program = Program("e = Exp(x) f = Exp(z) y = MatMul(e, f)", {"x": x, "z": z})
    actual = program.compile(target, fusion="greedy").run(program.feeds)["y"]
    np.testing.assert_allclose(actual, np.exp(x) @ np.exp(z), rtol=1e-5)


@slow
def test_jit_and_measure_take_a_target(target):
    @tenfuse.jit(target=target, fusion="measure")
    def centered(x):
        return x - x.max(1, keepdims=True)

    x = floats(9, 70)
    assert_array_equal(centered(x), x - x.max(1, keepdims=True))
