"""Products of the same rows become one where that gives few rows more tiles, and costs nothing."""

import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.backends.cpu.count_tiles import count_tiles
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.primitives import contract, elementwise, reduce
from tenfuse.system.target import named_target


def dense(x, columns, seed, bias=False, transposed=False):
    weights = normal(*((columns, 256) if transposed else (256, columns)), seed=seed)
    y = contract(x, "mk", x.builder.constant(weights), "nk" if transposed else "kn", "mn")
    return y + x.builder.constant(normal(columns, seed=seed)) if bias else y


def largest(y):
    return reduce(Op.MAX, y, [1])


def widths(program):
    stages = program.stages
    stages.verify()
    return [x.shape[-1].value for x in stages.stages if x.factors]


@pytest.mark.parametrize("bias", [False, True])
def test_siblings_of_any_width_and_layout_are_one_product(bias):
    def siblings(x):
        ys = dense(x, 300, 1, bias), dense(x, 131, 2, bias, True), dense(x, 128, 3, bias)
        return tuple(map(largest, ys)) + tuple(largest(views.pad(y, 1, 1, 2)) for y in ys)

    program = Program(siblings, ("rows", 256))
    assert widths(program) == [559]
    for rows in (1, 7, 40):
        program.check(normal(rows, 256))


@pytest.mark.parametrize(
    ("function", "rows", "expected"),
    [
        (lambda x: (largest(dense(x, 128, 1)), largest(dense(x, 128, 2))), 64, [128, 128]),
        (lambda x: (largest(dense(x, 1024, 1)), largest(dense(x, 128, 2))), 1, [1024, 128]),
        (lambda x: (largest(dense(x, 128, 1)), largest(dense(x * x, 128, 2))), 1, [128, 128]),
        (lambda x: (largest(dense(x, 128, 1)), dense(x, 128, 2)), 1, [128, 128]),
        (lambda x: (largest(dense(x, 128, 1, True)), largest(dense(x, 128, 2))), 1, [128, 128]),
        (lambda x: elementwise(Op.TANH, dense(x, 128, 1)) * dense(x, 128, 2), 1, [128, 128]),
    ],
    ids=["many rows", "wide", "other rows", "an output", "one bias", "unlike epilogues"],
)
def test_others_stay_apart(function, rows, expected):
    program = Program(function, (rows, 256))
    assert widths(program) == expected
    program.check(normal(rows, 256))


def test_one_row_of_narrow_projections_has_tiles_for_sixteen_threads():
    def projections(x):
        ys = (dense(x, n, seed) for seed, n in enumerate((640, 192, 192)))
        return tuple(reduce(Op.MAX, y, [0, 1]) for y in ys)

    program = Program(projections, ("rows", 256), target=named_target("x86-64-v4"))
    (plan,) = (x for x in program.plans if x.region.weights)
    assert np.prod(list(count_tiles(plan, plan.lengths.get, 16, int).values())) >= 16


def test_layers_that_share_their_weights_still_do():
    def layers(x):
        first, second = (x.builder.constant(normal(256, 128, seed=n) / 16) for n in (1, 2))
        for _ in range(3):
            x = x + largest(contract(x, "mk", first, "kn", "mn")) * largest(
                contract(x, "mk", second, "kn", "mn")
            )
        return x

    program = Program(layers, (1, 256))
    assert widths(program) == [256] * 3
    assert len(program.compiled.artifact.weights) == 1
    program.check(normal(1, 256))
