"""Run a step without its masks where every lane is known to pass, or to fail, each bound.

    y[i] = x[i - 1] if i > 0 else 0   ->   if the vector starts past 0: a plain load; else as before

Stencils, the last part of a split sum and the two sides of a roll are then masked only at a border.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame, when
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.expr import ONE, at_most, constant, product, substitute, walk
from tenfuse.expr.index import Positive
from tenfuse.ir.loops import Body

Tests = Sequence[Positive]

_MOST_TESTS = 16
# With fewer in a row, most are at a border.
_FEWEST_VECTORS = 8


def interiors(frame: Frame, nest: VectorNest) -> list[Tests]:
    """Up to two sets of the tests that guard the nest's reads, each of which can hold together."""
    lane = nest.lane
    if not lane or nest.unrolled or frame.plan.lengths[lane] < _FEWEST_VECTORS * frame.lanes:
        return []
    tests = [x for x in walk(*(load.guard for load in nest.loads)) if isinstance(x, Positive)]
    if len(tests) > _MOST_TESTS or not any(lane in x.variables for x in tests):
        return []
    if any(x.reads_data or x.operand.stride(lane) is None for x in tests):
        return []
    first, last = _compatible(tests), _compatible(tests[::-1])
    return [first] if len(first) == len(tests) else [first, last]


def _compatible(tests: Tests) -> Tests:
    chosen: list[Positive] = []
    for test in tests:
        if not any(at_most(test.operand + x.operand, 1) for x in chosen):
            chosen.append(test)
    return chosen


def versions(
    frame: Frame,
    cases: Sequence[Tests],
    at: Binding,
    columns: Sequence[Column],
    body: Callable[[Tests], Body],
) -> Body:
    """`body` with the first case that holds for all lanes, or else with no test known."""
    if not cases or columns[-1].live is not ONE:
        return body(())
    # A test is linear along the lanes, so the two ends decide.
    ends = (columns[0], constant(0)), (columns[-1], constant(frame.lanes - 1))
    corners = [
        {**at, **{axis: substitute(x, {frame.lane: lane}) for axis, x in column.at.items()}}
        for column, lane in ends
    ]
    inside = product(substitute(test.index, x) for test in cases[0] for x in corners)
    others = partial(versions, frame, cases[1:], at, columns, body)
    return when(inside, partial(body, cases[0]), others)
