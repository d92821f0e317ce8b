"""The range of an axis that a tile covers, and the statements that find it.

100 rows in 3 pieces, by granules of 6   ->   0 to 30, 30 to 66, 66 to 100
"""

from __future__ import annotations

from tenfuse import expr
from tenfuse.backends.cpu.plan import Cut
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Var, constant
from tenfuse.ir.loops import Body, Define
from tenfuse.ir.stages import extent


@record
class Span:
    """`length` positions from `start` on, of `total`. Only the last is no multiple of `granule`."""

    start: Index
    length: Index
    total: Index
    granule: int = 0

    @staticmethod
    def whole(axis: Var) -> Span:
        return Span(ZERO, extent(axis), extent(axis))

    def remainder(self, step: int) -> int | None:
        """What is left over by whole steps wherever anything is, if that is known."""
        if self.length.value is not None:
            return self.length.value % step
        if expr.exact_quotient(self.length, constant(step)) is not None:
            return 0
        known = self.total.value is not None and self.granule % step == 0
        return self.total.value % step if known and self.total.value else None


def piece_count(axis: Var, cut: Cut) -> Index:
    return expr.ceil_divide(extent(axis), cut.capacity)


def piece(axis: Var, cut: Cut, count: Index, number: Index) -> tuple[Body, Span]:
    """The span of one of `count` pieces, which are at least `piece_count`."""
    total, step = extent(axis), cut.granule
    if count is ONE:
        return (), Span.whole(axis)
    fewest = count is piece_count(axis, cut)
    if fewest and expr.exact_quotient(total, constant(cut.capacity)) is not None:
        return (), Span(number * cut.capacity, constant(cut.capacity), total, step)
    length = Var(f"{axis}_length", constant(cut.capacity + 1))
    if fewest and cut.capacity <= step:
        start = number * cut.capacity
        define = Define(length, expr.minimum(cut.capacity, total - start))
        return (define,), Span(start, length.index, total, step)
    units = expr.ceil_divide(total, step)
    first, taken = (
        Var(f"{axis}_first", units),
        Var(f"{axis}_taken", constant(-(-cut.capacity // step) + 1)),
    )
    start = first.index * step
    defines = (
        Define(first, number * units // count),
        Define(taken, (number + 1) * units // count - first.index),
    )
    if expr.exact_quotient(total, constant(step)) is not None:
        return defines, Span(start, taken.index * step, total, step)
    define = Define(length, expr.minimum(taken.index * step, total - start))
    return (*defines, define), Span(start, length.index, total, step)
