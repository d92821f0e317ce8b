from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.frontends.composites.matmul import matmul
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.system.target import named_target, runnable_targets

# Matrix units have tests of their own.
TARGETS = [x for x in runnable_targets() if "+" not in x and x != "armv8.6-a"]


def product(weights, cpu, **options):
    def layer(x):
        return matmul(x, x.builder.constant(weights))

    return Program(layer, ("rows", len(weights)), target=cpu, **options)


def held_bytes(program):
    return sum(x.nbytes for x in program.compiled.artifact.weights)


@pytest.mark.parametrize(
    "cpu", [TARGETS[0], *(pytest.param(x, marks=pytest.mark.slow) for x in TARGETS[1:])]
)
@pytest.mark.parametrize(
    ("dtype", "pairs"),
    [(ml_dtypes.bfloat16, False), (ml_dtypes.bfloat16, True), (np.float16, False)],
)
def test_float32_weights_that_are_exact_in_16_bits_are_held_so(cpu, dtype, pairs):
    weights = normal(401, 1021).astype(dtype).astype(np.float32)
    program = product(weights, replace(named_target(cpu), spare_adders=pairs))
    assert (held_bytes(program) < 0.55 * weights.nbytes) == ((cpu, dtype) != ("x86-64", np.float16))
    (whole,) = program.check(x := normal(67, 401))
    for rows in range(8):
        part = Executable(program.compiled.artifact, Resources(2)).run({"x0": x[:rows]})["y0"]
        np.testing.assert_array_equal(part, whole[:rows])


def test_one_weight_that_needs_its_bits_keeps_them_all_wide():
    weights = normal(200, 1024).astype(np.float16).astype(np.float32)
    weights[123, 457] = 0.1
    assert held_bytes(product(weights, named_target(TARGETS[0]))) == weights.nbytes


def test_bfloat16_halves_the_weights_without_a_matrix_unit():
    weights, x = normal(200, 1024), normal(3, 200)
    program = product(weights, named_target(TARGETS[0]), precision="bfloat16")
    assert held_bytes(program) == weights.nbytes // 2
    result = Executable(program.compiled.artifact, Resources(2)).run({"x0": x})["y0"]
    expected = np.float64(x) @ weights.astype(ml_dtypes.bfloat16).astype(np.float64)
    np.testing.assert_allclose(result, expected, 0, 3e-5)
