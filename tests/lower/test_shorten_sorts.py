"""A sort is shortened just as far as its readers allow."""

import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.base.dtypes import DType
from tenfuse.frontends import views
from tenfuse.frontends.composites.reductions import top_k
from tenfuse.frontends.primitives import argsort, gather
from tenfuse.ir.stages import Sort


def wanted(program):
    (sort,) = (x.kind for x in program.stages.stages if isinstance(x.kind, Sort))
    return None if sort.wanted is None else sort.wanted.value


def part(x, start, count, step=1):
    return views.slice_axis(argsort(x), -1, start, count, step)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: top_k(x, 1, 1), 1),
        (lambda x: top_k(x, 900, 1), None),
        (lambda x: (part(x, 0, 5), part(x, 10, 4, 3)), 20),
        (lambda x: (part(x, 0, 5), argsort(x)), None),
        (lambda x: (part(x, 0, 5), part(x, 899, 5, -1)), None),
        (lambda x: (part(x, 0, 5), part(x, 895, 5)), None),
    ],
)
def test_the_furthest_reader_decides(function, expected):
    assert wanted(Program(function, (3, 900))) == expected


def test_a_sort_of_keys_starts_at_its_first_reader():
    def middle(x):
        return views.slice_axis(gather(x, [argsort(x)]), 0, 440, 20)

    program = Program(middle, (900,))
    (sort,) = (x.kind for x in program.stages.stages if isinstance(x.kind, Sort))
    assert (sort.keys, sort.first.value, sort.wanted.value) == (True, 440, 460)
    program.check(normal(900), tolerance=0)


def test_a_position_that_is_data_may_be_any():
    program = Program(lambda x, i: gather(argsort(x), [i]), (900,), (DType.INT64, (4,)))
    assert wanted(program) is None


def test_the_top_of_rows_of_a_free_length():
    program = Program(lambda x: top_k(x, 7, 1), ("n", "m"))
    assert wanted(program) == 7
    for length in (7, 40, 5000):
        program.check(np.round(normal(3, length), 1), tolerance=0)


def test_the_count_may_be_a_free_size():
    program = Program(lambda x, y: top_k(x, y.shape[0], 0, largest=False), (3000, 2), ("k",))
    for count in (0, 1, 30, 3000):
        program.check(normal(3000, 2), normal(count), tolerance=0)
