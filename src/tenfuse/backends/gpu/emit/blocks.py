"""A matrix product, block by block through shared memory, with the sums in registers.

    load the first terms into registers
    for each few terms:  stage them in shared memory;  start to load the next;
                         add their products to the thread's own few rows by few columns
    apply the epilogue to the sums

Only loads are prefetched, not what is computed from them, which would wait for them at once.
Terms past the end are staged as zeros on both sides, so they add nothing, not even a NaN.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tenfuse.backends.gpu.emit.frame import Frame, Place, Point, finish
from tenfuse.backends.gpu.plan import STAGING_PAD, Blocks, staged
from tenfuse.expr import ONE, ZERO, Index, Op, Var, ceil_divide, constant, less, rewrite, substitute
from tenfuse.expr.value import Load, Value, call, const, unconverted, where
from tenfuse.ir.loops import Assign, Body, Local, Phase, Statement, Store
from tenfuse.kernel.nests import Nest

_LONGEST_RUN = 4


class BlockLoops:
    def __init__(self, frame: Frame, nest: Nest, blocks: Blocks) -> None:
        assert nest.anchor
        self.frame, self.nest, self.anchor, self.blocks = frame, nest, nest.anchor, blocks
        self.way, self.zero = frame.plan.draft.orientations[nest], const(0, nest.anchor.body.dtype)
        (_, across), (rows, columns) = blocks.threads, blocks.registers
        # A thread's rows are neighbors, and so are its columns, so it takes them as vectors.
        self.rows = [frame.thread // across * rows + n for n in range(rows)]
        self.columns = [frame.thread % across * columns + n for n in range(columns)]

    def emit(self) -> Body:
        frame, way, (height, width) = self.frame, self.way, self.blocks.shape
        rows, columns = (frame.points(side.axes) for side in way.sides)

        def matrix(number: Index) -> Body:
            batch = frame.place(way.batch, number)
            return frame.loop(
                "down",
                ceil_divide(rows, height),
                lambda i: frame.loop(
                    "across",
                    ceil_divide(columns, width),
                    lambda j: self._block(batch, i * height, j * width),
                ),
            )

        return frame.loop("matrix", frame.points(way.batch), matrix)

    def _block(self, batch: Place, top: Index, left: Index) -> Body:
        frame, way, depth = self.frame, self.way, self.blocks.depth
        body: list[Statement] = []
        sums = [[frame.let("sum", self.zero, body) for _ in self.columns] for _ in self.rows]
        count = ceil_divide(frame.points(way.inner), depth)
        step = Var(frame.name("step"), count + 1)  # The last prefetch lies past the end.
        staged = self._stage(0, batch, top, step) + self._stage(1, batch, left, step)
        loads = (x for store in staged for x in _operands(store.value))
        prefetched = {
            x: frame.let("next", substitute(x, {step: ZERO}), body)
            for x in dict.fromkeys(loads)
            if x.buffer not in frame.plan.draft.layouts
        }

        def terms(number: Index) -> Body:
            lets: list[Statement] = []
            stores = []
            for store in staged:
                value = substitute(rewrite(store.value, prefetched.get), {step: number})
                stores.append(Store(store.place, frame.let("staged", value, lets)))
            ahead = (Assign(x, substitute(y, {step: number + 1})) for y, x in prefetched.items())
            products = frame.loop("term", constant(depth), lambda k: self._multiply(sums, k))
            return *lets, Phase("stage", tuple(stores)), *ahead, Phase("multiply", products)

        body += frame.loop("terms", count, terms)
        columns = [frame.place(way.sides[1].axes, left + column) for column in self.columns]
        ending: Body = ()
        for row, totals in zip(self.rows, sums, strict=True):
            place = batch | frame.place(way.sides[0].axes, top + row)
            results = [(place | x, total) for x, total in zip(columns, totals, strict=True)]
            ending += finish(frame, self.nest, results)
        return *body, Phase("results", ending)

    def _stage(self, number: int, batch: Place, start: Index, step: Var) -> list[Store]:
        """A thread's share of one side's terms, in runs along the axis on which they are dense."""
        frame, side, depth = self.frame, self.way.sides[number], self.blocks.depth
        length, threads, stores = self.blocks.shape[number], frame.plan.threads, []
        run = math.gcd(_LONGEST_RUN, depth if side.dense_in_depth else length)
        for n in range(math.ceil(length * depth / threads / run) * run):
            position = (n // run * threads + frame.thread) * run + n % run
            if side.dense_in_depth:
                along, term = position // depth, position % depth
            else:
                term, along = position // length, position % length
            inside = less(position, length * depth)
            terms = frame.place(self.way.inner, step.index * depth + term)
            place = batch | frame.place(side.axes, start + along) | terms | Place({}, inside)
            value = Point(frame, self.nest, place).value(side.factor)
            if not isinstance(unconverted(value), Load):
                value = where(terms.live, value, self.zero)
            stores.append(Store(self._staged(number, term, along, inside), value))
        return stores

    def _multiply(self, sums: list[list[Local]], term: Index) -> Body:
        body: list[Statement] = []
        rows, columns = (
            [self.frame.let("factor", self._staged(side, term, x), body) for x in own]
            for side, own in enumerate((self.rows, self.columns))
        )
        for row, totals in zip(rows, sums, strict=True):
            for column, total in zip(columns, totals, strict=True):
                body.append(Assign(total, call(Op.FMA, row, column, total)))
        return tuple(body)

    def _staged(self, side: int, term: Index, along: Index, guard: Index = ONE) -> Load:
        address = term * (self.blocks.shape[side] + STAGING_PAD) + along
        return Load(self.zero.dtype, staged(self.anchor, side), (address,), guard)


def _operands(value: Value) -> Iterator[Load]:
    """Its loads, but for those that only give another its index."""
    indices = {inner for x in value.loads for inner in x.loads[:-1]}
    return (x for x in value.loads if x not in indices)
