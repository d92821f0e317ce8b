"""Programs at the edges of size: empty dims, hundreds of operands and very long chains of views."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.programs import Program, normal
from support.small_models import parse

import tenfuse
from tenfuse.frontends import views
from tenfuse.frontends.composites.activations import relu
from tenfuse.frontends.primitives import concat


@pytest.mark.parametrize("shape", [(5, 0), (0, 5), (3, 0, 2), (0,)])
def test_an_empty_dim_beside_a_free_one(shape):
    assert tenfuse.jit(lambda x: x + 1)(np.zeros(shape)).shape == shape


def test_a_batch_of_empty_rows():
    model = tenfuse.compile(parse("g (float[n, 0] x) => (float[n, 0] y) { y = Relu(x) }"))
    assert model.run({"x": np.zeros((3, 0), np.float32)})["y"].shape == (3, 0)


@pytest.mark.slow
def test_more_free_dims_than_a_float_can_multiply():
    arrays = [np.full((3, 2), n, np.float32) for n in range(160)]
    program = Program(
        lambda *xs: tuple(x * 0.5 for x in xs), *((f"a{n}", f"b{n}") for n in range(160))
    )
    assert_array_equal(program.check(*arrays), np.multiply(arrays, 0.5))


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["pack", "color"])
def test_a_concatenation_of_hundreds(memory):
    widths = [n % 3 for n in range(500)]
    inputs = [("n", width) for width in widths]
    program = Program(lambda *xs: relu(concat(xs, 1)), *inputs, memory=memory)
    program.check(*(normal(3, width, seed=n) for n, width in enumerate(widths)), tolerance=0)


@pytest.mark.slow
def test_a_chain_of_hundreds_of_views():
    def padded(x):
        for n in range(150):
            x = views.pad(x, 0, 1, 0, float(n))
        return x

    Program(padded, (4,)).check(normal(4), tolerance=0)


def test_assumptions_that_contradict_each_other_leave_the_general_variant():
    graph = """g (float[n, 7] x) => (float[a, b] y) {
        every_other = Slice(x, start, end, start, two)
        difference = Sub(every_other, x)
        y = Expand(difference, shape)
    }"""
    numbers = {"start": [0], "end": [2**62], "two": [2], "shape": [3, 1]}
    model = tenfuse.compile(parse(graph, **{x: np.array(n) for x, n in numbers.items()}))
    assert_array_equal(model.run({"x": normal(1, 7)})["y"], np.zeros((3, 7)))
    with pytest.raises(tenfuse.InputError, match="broadcast"):
        model.run({"x": normal(3, 7)})
