import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse import InputError
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends import control, views
from tenfuse.frontends.composites.indexing import along_axis, take
from tenfuse.frontends.primitives import scatter

EDGES = DType.INT64, (3000,)


def test_threads_divide_the_columns_and_compute_the_updates_in_order():
    def messages(x, senders, receivers):
        updates = take(x, senders, 0) * 3.0
        places = views.broadcast_to(views.reshape(receivers, (3000, 1)), updates.shape)
        return scatter(-x, along_axis(x, places, 0), updates, Op.ADD)

    program = Program(messages, (40, 100), EDGES, EDGES)
    (plan,) = program.plans
    assert plan.lengths[plan.divisible] == 100 and not program.part.loops.blocks
    x, edges = normal(40, 100), np.random.default_rng(0).integers(-40, 40, (2, 3000))
    program.check(x, *edges, tolerance=0)
    for side in edges:
        side[2999], kept = 40, side[2999]
        with pytest.raises(InputError, match="40"):
            program.check(x, *edges)
        side[2999] = kept


@pytest.mark.parametrize("rows", ["rows", 3])
def test_the_last_of_colliding_updates_wins(rows):
    """With 3 rows of updates for more of data, no axis is shared."""

    def along_rows(x, places, updates):
        return scatter(x, along_axis(x, places, 1), updates)

    program = Program(along_rows, ("rows", 20), (DType.INT64, (rows, 50)), (rows, 50))
    count = 3 if rows == 3 else 700
    places = np.random.default_rng(0).integers(0, 20, (count, 50))
    program.check(normal(700, 20), places, normal(count, 50), tolerance=0)


def test_a_scatter_in_place_does_not_read_its_own_updates():
    def reversing(x, places):
        def step(_, carried, __):
            (rows,) = carried
            updates = take(rows, places, 0) * 2.0
            at = views.broadcast_to(views.reshape(59 - places, (60, 1)), updates.shape)
            return [scatter(rows, along_axis(rows, at, 0), updates)], []

        return control.loop(x.builder, places.shape[0] // 20, step, [x])[0][0]

    Program(reversing, (60, 40), (DType.INT64, (60,))).check(
        normal(60, 40), np.arange(60), tolerance=0
    )
