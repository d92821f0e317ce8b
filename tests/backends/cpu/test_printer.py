import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.base.dtypes import DType
from tenfuse.frontends import views
from tenfuse.frontends.composites.convolution import Slide
from tenfuse.frontends.composites.pooling import max_pool
from tenfuse.frontends.primitives import concat
from tenfuse.system.target import named_target, runnable_targets


@pytest.mark.parametrize("cpu", runnable_targets()[-3:])
def test_elements_a_few_apart_are_shuffled_out_of_whole_vectors(cpu):
    def pools(*inputs):
        steps = (2, 3, 4, 7)
        return tuple(max_pool(x, [Slide(3, n, before=2, after=1)]) for x in inputs for n in steps)

    inputs = [(dtype, (1, 1, "length")) for dtype in (DType.FLOAT32, DType.INT8)]
    program = Program(pools, *inputs, target=named_target(cpu))
    code = "".join(program.compiled.code.kernels.values())
    assert all(f"TF_SHUFFLE(32, tf_load_masked_{name}v" in code for name in ("f32", "i8"))
    for length in (*range(1, 70), 112, 113, 500):
        values = normal(1, 1, length) * 30 - 20
        program.check(values, values.astype(np.int8), tolerance=0)


def test_a_short_axis_that_chooses_is_spelled_out():
    def stacked(*inputs):
        return concat([views.reshape(x, (x.shape[0], 1, 40)) for x in inputs], 1) * 2.0

    program = Program(stacked, *[("rows", 40)] * 3)
    assert "tf_select" not in "".join(program.compiled.code.kernels.values())
    program.check(*(normal(5, 40, seed=n) for n in range(3)), tolerance=0)
