"""A reduction whose results lie on the lanes: rows by vectors of accumulators, held in registers.

    for each panel of lanes, block of depth and block of rows:
        for each step of the sum:  total[r][v] += a[row r] * b[vector v]
        the epilogue, for those rows

This is the matrix product and the convolution, and as well pooling or a sum down columns.
An operand that does not depend on the row or the vector is read once: equal reads are one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from tenfuse import expr
from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame, when
from tenfuse.backends.cpu.emit.point import Point, stores_last
from tenfuse.backends.cpu.emit.prefetch import LINE_BYTES
from tenfuse.backends.cpu.emit.shared_tile import DEEP, ROW, call_tile
from tenfuse.backends.cpu.emit.spans import Span, piece, piece_count
from tenfuse.backends.cpu.microkernels.microkernel import Step
from tenfuse.backends.cpu.plan import tile_buffer
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Op, Var, at_most, constant, rewrite, substitute, walk
from tenfuse.expr.index import Atom, Positive
from tenfuse.expr.value import Load, Value, call, load, unconverted
from tenfuse.ir.loops import (
    Assign,
    Body,
    Define,
    Let,
    Pointer,
    Prefetch,
    Statement,
    Store,
)
from tenfuse.ir.stages import extent, flatten
from tenfuse.kernel.nests import combine

_PREFETCHES = 2
_LONG_RUN = 16
_MOST_UNROLLED = 48
_MANY = 96
# So many sums nearly hide the latency of a multiply-add.
_BUSY_ACCUMULATORS = 6


@record
class _Panel:
    """`resumed` and `last` test where this block of depth lies among them."""

    at: Binding
    columns: list[Column]
    resumed: Index = ZERO
    last: Index = ONE


class RegisterTiles:
    def __init__(self, frame: Frame, nest: VectorNest, combiner: Op) -> None:
        assert nest.anchor
        self.frame, self.nest, self.anchor, self.combiner = frame, nest, nest.anchor, combiner
        self.rows = frame.span(nest.row) if nest.row else Span(ZERO, ONE, ONE)
        self.buffered, self.depth = frame.plan.buffers_tile(nest), frame.plan.depth_cut(nest)

    def emit(self) -> Body:
        frame, nest = self.frame, self.nest
        outer = [axis for axis in nest.axes if axis is not nest.lane and axis is not nest.row]
        return frame.loops(
            outer, {}, lambda at: frame.sweep(nest.lane, nest.vectors, lambda x: self._panel(at, x))
        )

    def _panel(self, at: Binding, columns: list[Column]) -> Body:
        if not (cut := self.depth):
            return self._row_blocks(_Panel(at, columns))
        axis = self.nest.inner[0]
        count = piece_count(axis, cut)

        def block(number: Index) -> Body:
            defines, self.frame.spans[axis] = piece(axis, cut, count, number)
            body = self._row_blocks(
                _Panel(at, columns, expr.less(0, number), expr.less(count - 2, number))
            )
            del self.frame.spans[axis]
            return defines + body

        return self.frame.loop("depth", count, block)

    def _row_blocks(self, panel: _Panel) -> Body:
        frame, size, left = self.frame, self.nest.rows, self.rows.remainder(self.nest.rows)
        blocks = expr.ceil_divide(self.rows.length, size)
        setup, ahead = self._prefetcher(panel, blocks)
        depth = math.prod(frame.plan.lengths[x] for x in self.nest.inner)
        shares_all = depth >= DEEP or len(panel.columns) < self.nest.vectors

        def block(number: Index) -> Body:
            first, defines, height = number * size, [], constant(size)
            if left != 0:
                height = expr.minimum(size, self.rows.length - first)
                if height.value is None:
                    defines = [Define(Var(frame.name("height"), constant(size + 1)), height)]
                    height = defines[0].var.index

            def tile(skipped: Index, count: int) -> Callable[[], Body]:
                return lambda: self._tile(
                    panel, first, skipped, count, lambda at: ahead(number, at)
                )

            def tails() -> Body:
                if left:
                    return tile(ZERO, left)()
                body, counts = list[Statement](), self._tail_rows(len(panel.columns))
                for n in counts:
                    if n == counts[0] and 2 * n < size:
                        body += frame.loop("tail", height // n, partial(repeated, n))
                    else:
                        done = height - height % (2 * n)
                        body += when(expr.less(0, height // n % 2), tile(done, n))
                return tuple(body)

            def repeated(count: int, number: Index) -> Body:
                return tile(number * count, count)()

            shared = partial(self._shared, panel, first, height, partial(ahead, number))
            body = (shares_all and shared()) or when(
                expr.less(size - 1, height), tile(ZERO, size), lambda: shared() or tails()
            )
            if self.buffered:
                body += when(
                    panel.last,
                    lambda: frame.loop("row", height, lambda r: self._finish(panel, first, r)),
                )
            return (*defines, *body)

        return setup + frame.loop("rows", blocks, block)

    def _shared(
        self, panel: _Panel, first: Index, height: Index, ahead: Callable[[Binding], Body]
    ) -> Body:
        frame, nest, anchor = self.frame, self.nest, self.anchor
        at, results = self._with_row(panel.at, first + ROW.index), list[Value]()
        if self.buffered:
            results += (self._saved(first, ROW.index, n) for n in range(len(panel.columns)))
        elif not nest.epilogue and bool(anchor.place) != (anchor.name in frame.plan.layouts):
            place = anchor.place or anchor.own
            results += (Point(frame, nest, at, x).memory(place) for x in panel.columns)
        return call_tile(frame, nest, at, panel.columns, results, (height, panel.resumed), ahead)

    def _tail_rows(self, vectors: int) -> list[int]:
        """The tiles for rows that whole ones leave: the powers of two that can occur, falling.

        Among many rows these take little time but half of the code, so a small one is repeated.
        """
        assert self.nest.row
        powers = [1 << n for n in range((self.nest.rows - 1).bit_length())]
        if min(self.rows.total.value or 0, self.frame.capacity(self.nest.row).value or 0) >= _MANY:
            powers = [n for n in powers if n // 2 * vectors < _BUSY_ACCUMULATORS]
        if self.nest.rows % 2 == 0 and self.rows.remainder(2) == 0:
            powers = powers[1:]
        return powers[::-1]

    def _tile(
        self,
        panel: _Panel,
        first: Index,
        skipped: Index,
        count: int,
        ahead: Callable[[Binding], Body],
    ) -> Body:
        """Sums `count` rows, `skipped` rows into the block that starts at `first`."""
        frame, nest, dtype = self.frame, self.nest, self.anchor.body.dtype
        cells = {
            frame.local("total", dtype, nest.lane is not None): (skipped + row, number, column)
            for row in range(count)
            for number, column in enumerate(panel.columns)
        }

        def point(
            at: Binding,
            row: Index,
            column: Column,
            result: Value | None = None,
            holding: Sequence[Atom] = (),
        ) -> Point:
            return Point(frame, nest, self._with_row(at, first + row), column, result, holding)

        def innermost(at: Binding, holding: Sequence[Atom]) -> Body:
            pointers: dict[Load, Pointer] = {}
            axis = nest.inner[-1]
            span = frame.span(axis)

            def step(k: Index) -> Body:
                here, body = {**at, axis: span.start + k * nest.terms}, list[Statement]()
                for total, (row, _, column) in cells.items():
                    there = point(here, row, column, holding=holding)
                    combined = self._accumulate(total, there, k, pointers)
                    body += [Assign(total, combined), *there.stores(nest.prologue)]
                points = (point(here, row, column) for row, _, column in cells.values())
                fetched = dict.fromkeys(x for there in points for x in there.prefetches())
                return (*ahead(here), *fetched, *stores_last(body))

            steps = span.length // nest.terms
            if nest.slides:  # in the order of the elements, so that each is done with at once
                terms = itertools.product(range(steps.value or 0), enumerate(cells.items()))
                width = len(panel.columns)
                order = sorted(terms, key=lambda x: x[0] + x[1][0] // width * nest.slides)
                return tuple(
                    Assign(total, combine(self.combiner, total, there.term()))
                    for k, (_, (total, (row, _, column))) in order
                    for there in [point({**at, axis: span.start + k}, row, column)]
                )
            # Neighboring rows of a window read the same elements, a step apart.
            if holding and (taps := steps.value) and taps * len(cells) <= _MOST_UNROLLED:
                return tuple(x for k in range(taps) for x in step(constant(k)))
            loop = frame.loop(axis, steps, step)
            return (*pointers.values(), *loop)

        start: list[Statement] = []
        end: list[Statement] = []
        for total, (row, number, column) in cells.items():
            saved = self._saved(first, row, number)
            start.append(Let(total, point(panel.at, row, column).initial()))
            if self.depth:  # summed apart, the blocks round less
                earlier = load(dtype, saved.buffer, saved.index, panel.resumed)
                end.append(Store(saved, call(Op.ADD, total, earlier)))
            elif self.buffered:
                end.append(Store(saved, total))
            else:
                end += point(panel.at, row, column, total).stores([self.anchor, *nest.epilogue])

        def sums(holding: Sequence[Atom]) -> Body:
            return frame.loops(nest.inner[:-1], panel.at, lambda at: innermost(at, holding))

        bounds = self._padding_tests() if count == nest.rows and not nest.slides else []
        rows = [self._with_row(panel.at, first + skipped + row) for row in range(count)]
        inside = self._all_hold(bounds, rows) if bounds else ZERO
        return (*start, *when(inside, lambda: sums(bounds), lambda: sums(())), *end)

    def _padding_tests(self) -> list[Positive]:
        """The bounds that the sum would test at nearly every step. Away from a border all hold."""
        nest, found = self.nest, []
        for test in walk(*(task.body for task in (*nest.prologue, self.anchor))):
            if isinstance(test, Positive) and nest.lane not in test.variables:
                steps = [test.operand.stride(axis) for axis in nest.inner]
                linear = all(step is not None and step.value is not None for step in steps)
                if linear and not test.reads_data:
                    found.append(test)
        last = nest.inner[-1]
        long_run = (extent(last).value or 0) >= _LONG_RUN and all(
            last not in x.variables for x in found
        )
        return [] if long_run else found

    def _all_hold(self, tests: list[Positive], rows: list[Binding]) -> Index:
        """Over the whole sum, for each of the rows."""
        holds = ONE
        for test in tests:
            worst = {}
            for axis in self.nest.inner:
                span, falls = self.frame.span(axis), at_most(test.operand.split(axis)[0], 0)
                worst[axis] = span.start + (span.length - 1) * falls
            monotone = self.nest.row is None or test.operand.stride(self.nest.row) is not None
            for row in (rows[0], rows[-1]) if monotone else rows:
                holds *= substitute(test.index, {**row, **worst})
        return holds

    def _finish(self, panel: _Panel, first: Index, row: Index) -> Body:
        at, tasks = self._with_row(panel.at, first + row), [self.anchor, *self.nest.epilogue]
        totals: list[Value] = [self._saved(first, row, n) for n in range(len(panel.columns))]
        return stores_last(
            statement
            for column, total in zip(panel.columns, totals, strict=True)
            for statement in Point(self.frame, self.nest, at, column, total).stores(tasks)
        )

    def _with_row(self, at: Binding, row: Index) -> Binding:
        return {**at, self.nest.row: self.rows.start + row} if self.nest.row else at

    def _saved(self, first: Index, row: Index, number: int) -> Load:
        """An accumulator's place in scratch."""
        frame, nest = self.frame, self.nest
        address = ((first + row if self.depth else row) * nest.vectors + number) * frame.lanes
        address += frame.lane.index if nest.lane else 0
        return Load(self.anchor.body.dtype, tile_buffer(nest) + frame.suffix, (address,), ONE)

    def _unguarded(
        self, term: Value, k: Var | None, most: Index, pointers: dict[Load, Pointer]
    ) -> Value:
        """The term, with each guard that holds for a whole run of `k` moved to a pointer."""

        def through_pointer(x: object) -> Value | None:
            if not isinstance(x, Load) or x.guard is ONE or self.frame.lane in x.variables:
                return None
            stride = x.index[0].stride(k) if k and k not in x.guard.variables else None
            if k is None or stride is None or not most.value or (stride.value or 0) <= 0:
                return None
            start = substitute(x, {k: ZERO})
            if start not in pointers:
                count = (most.value - 1) * (stride.value or 0) + 1
                pointers[start] = Pointer(self.frame.name("run"), start, count, x.dtype)
            return Load(x.dtype, pointers[start].name, (stride * k.index,), ONE)

        return (
            rewrite(term, through_pointer) if any(x.guard is not ONE for x in term.loads) else term
        )

    def _accumulate(
        self, total: Value, point: Point, k: Index, pointers: dict[Load, Pointer]
    ) -> Value:
        """The total after step `k`. Where that takes several terms, a word of the row has them."""
        nest, most = self.nest, extent(self.nest.inner[-1])
        if not isinstance(nest.microkernel, Step):
            term = self._unguarded(point.term(), k.variable, most, pointers)
            return combine(self.combiner, total, term)
        if nest.terms == 1:
            factors = map(point.value, self.anchor.factors)
            unguarded = (self._unguarded(x, k.variable, most, pointers) for x in factors)
            return nest.microkernel.accumulate(total, *unguarded)
        row, panel = map(unconverted, nest.factors)
        start = substitute(point.value(row), dict.fromkeys(filter(None, [k.variable]), ZERO))
        if not isinstance(start, Load):
            return total
        if start not in pointers:
            pointers[start] = Pointer(self.frame.name("run"), start, most.value or 0, DType.INT32)
        word = Load(DType.INT32, pointers[start].name, (k,), ONE)
        return nest.microkernel.accumulate(total, word, point.value(panel))

    def _prefetcher(
        self, panel: _Panel, blocks: Index
    ) -> tuple[Body, Callable[[Index, Binding], Body]]:
        """Each block of rows fetches its share of the next panel of packed weights."""
        frame, nest, weight = self.frame, self.nest, self.frame.plan.weight_of(self.nest)
        streams = (
            weight and nest.multiplies_matrices and weight.variables >= {nest.lane, *nest.inner}
        )
        if not weight or not streams or blocks is ONE:
            return (), lambda *_: ()
        spans, width = [frame.span(axis) for axis in nest.inner], nest.vectors * frame.lanes
        depth = expr.product(span.length for span in spans) // nest.terms
        corner = {axis: span.start for axis, span in zip(nest.inner, spans, strict=True)}
        now = Point(frame, nest, {**panel.at, **corner}, panel.columns[0]).memory(weight)
        assert isinstance(now, Load)
        start, line = substitute(now.index[0], {frame.lane: ZERO}), LINE_BYTES // now.dtype.bytes
        each, pace = min(_PREFETCHES, math.ceil(width / line)), Var(frame.name("pace"), None)

        def ahead(block: Index, at: Binding) -> Body:
            steps = tuple(at[axis] - corner[axis] for axis in nest.inner)
            taken = flatten(steps, tuple(span.length for span in spans)) // nest.terms
            done = (block * depth + taken) * each
            places = (start + depth * width + (done + n) * pace.index for n in range(each))
            return tuple(Prefetch(Load(now.dtype, now.buffer, (x,), ONE)) for x in places)

        # One row takes weights as fast as they come, and hints only get in their way.
        step = expr.minimum(line, expr.ceil_divide(width // each, blocks))
        return (Define(pace, step * expr.less(1, self.rows.length)),), ahead
