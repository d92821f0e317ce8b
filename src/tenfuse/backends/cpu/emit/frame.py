"""What the loops of a kernel share: the tile's spans, names, and ways to run over an axis.

sweep(axis of 40, 2 vectors of 16)   ->   one step of two vectors, then one of 8 live lanes
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from tenfuse import expr
from tenfuse.backends.cpu.emit.spans import Span
from tenfuse.backends.cpu.plan import Plan
from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Var, constant
from tenfuse.expr.value import Load
from tenfuse.ir.loops import Body, For, If, Local, lane
from tenfuse.ir.stages import extent
from tenfuse.kernel.weights import Packing

Binding = Mapping[Var, Index]


@record
class Column:
    """One vector along the lane axis. Its first lane is always `live`."""

    at: Binding
    live: Index = ONE


class Frame:
    """`suffix` keeps apart the scratch of two plans in one kernel."""

    def __init__(self, plan: Plan, suffix: str, packings: dict[Packing, str]) -> None:
        self.plan, self.suffix, self.packings = plan, suffix, packings
        self.lanes = plan.target.lanes
        self.lane = lane(self.lanes)
        self.spans: dict[Var, Span] = {}
        self.routines: list[tuple[str, str]] = []  # as in `Kernel`
        # What the nest being emitted fetches for others.
        self.ahead: list[Load] = []
        self._numbers: Iterator[int] = itertools.count()

    def span(self, axis: Var) -> Span:
        return self.spans.get(axis) or Span.whole(axis)

    def capacity(self, axis: Var) -> Index:
        return constant(most) if (most := self.plan.capacity(axis)) else extent(axis)

    def name(self, stem: object) -> str:
        return f"{stem}_{next(self._numbers)}"

    def local(self, stem: str, dtype: DType, vector: bool) -> Local:
        return Local(dtype, self.name(stem), self.lane if vector else None)

    def loop(self, stem: object, count: Index, body: Callable[[Index], Body]) -> Body:
        if count is ZERO or count is ONE:
            return body(ZERO) if count is ONE else ()
        var = Var(self.name(stem), count)
        return (For(var, body(var.index)),)

    def loops(self, axes: Sequence[Var], at: Binding, body: Callable[[Binding], Body]) -> Body:
        """Over the tile's part of each axis, the last innermost."""
        if not axes:
            return body(at)
        span = self.span(axes[0])
        return self.loop(
            axes[0],
            span.length,
            lambda i: self.loops(axes[1:], {**at, axes[0]: span.start + i}, body),
        )

    def sweep(
        self,
        axis: Var | None,
        vectors: int,
        body: Callable[[list[Column]], Body],
        part: Span | None = None,
    ) -> Body:
        """Over the tile's `part` of the axis, `vectors` at a time, and then over what is left."""
        if axis is None:
            return body([Column({})])
        span, lanes = part or self.span(axis), self.lanes
        step = vectors * lanes

        def columns(offset: Index, count: int, last: Index = ONE) -> Body:
            starts = (span.start + offset + n * lanes for n in range(count))
            found = [Column({axis: start + self.lane.index}) for start in starts]
            return body([*found[:-1], Column(found[-1].at, last)])

        done, left = span.length // step * step, span.remainder(step)
        main = self.loop(axis, span.length // step, lambda i: columns(i * step, vectors))
        if left is None:
            return main + self.loop(
                axis,
                expr.ceil_divide(span.length - done, lanes),
                lambda i: columns(
                    done + i * lanes, 1, expr.less(done + i * lanes + self.lane.index, span.length)
                ),
            )
        if not left:
            return main
        live = expr.less(self.lane.index, (left - 1) % lanes + 1)
        return main + when(
            expr.less(done, span.length), lambda: columns(done, -(-left // lanes), live)
        )


def when(test: Index, then: Callable[[], Body], otherwise: Callable[[], Body] = tuple) -> Body:
    if test is ONE or test is ZERO:
        return then() if test is ONE else otherwise()
    return (If(test, then(), otherwise()),)
