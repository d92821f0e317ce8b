import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse import InputError
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.primitives import elementwise
from tenfuse.system.target import named_target, runnable_targets


@pytest.mark.parametrize(
    "length", [301, *(pytest.param(x, marks=pytest.mark.slow) for x in (70_001, "n"))]
)
def test_formulas_of_positions_are_computed_in_vectors(length):
    def formulas(x):
        i, size = x.builder.iota(x.shape[0]), x.shape[0]
        places = (
            *(i / divisor for divisor in (3, 8, 49)),
            elementwise(Op.REM, i * 7, size),
            elementwise(Op.MIN, elementwise(Op.ABS, i - 5), size - 1),
        )
        return (*(take(x, place, 0) * 2.0 for place in places), i * 100_003 / 7)

    program = Program(formulas, (length,))
    for size in (1, 17, 301) if length == "n" else (length,):
        program.check(normal(size), tolerance=0)


@pytest.mark.parametrize("cpu", dict.fromkeys([runnable_targets()[0], runnable_targets()[-1]]))
def test_a_gather_checks_its_live_lanes_and_no_others(cpu, monkeypatch):
    monkeypatch.setattr("tenfuse.backends.cpu.cycles.gather", lambda *_: 1)  # or scalars may win

    def gathers(table, longs, places):
        return take(table, places, 0) * 3.0 + 1.0, take(longs, places, 0)

    inputs = (50,), (DType.INT64, (50,)), (DType.INT64, ("count",))
    program = Program(gathers, *inputs, target=named_target(cpu))
    assert "tf_gather_" in "".join(program.compiled.code.kernels.values())
    tables, places = (normal(50), np.arange(50) << 40), np.arange(-50, 50)
    for count in (1, 37, 100):
        program.check(*tables, places[:count])
    for wrong in (50, -51, 1 << 32):
        with pytest.raises(InputError, match=str(wrong)):
            program.check(*tables, np.where(places == 21, wrong, places))
