"""A matrix product, block by block through shared memory, with the sums in registers.

    for each few terms:  all threads stage them for the block's rows and for its columns,
                         then each adds their products to its own few rows by few columns
    then each thread applies the epilogue to its sums

Terms past the end are staged as zeros on both sides, so they add nothing, not even a NaN.
"""

from __future__ import annotations

from tenfuse.backends.gpu.emit.frame import Frame, Place, Point, finish
from tenfuse.backends.gpu.plan import STAGING_PAD, Blocks, staged
from tenfuse.expr import ONE, Index, Op, ceil_divide, constant, less
from tenfuse.expr.value import Load, call, const, unconverted, where
from tenfuse.ir.loops import Assign, Body, Local, Phase, Statement, Store
from tenfuse.kernel.nests import Nest


class BlockLoops:
    def __init__(self, frame: Frame, nest: Nest, blocks: Blocks) -> None:
        assert nest.anchor
        self.frame, self.nest, self.anchor, self.blocks = frame, nest, nest.anchor, blocks
        self.way, self.zero = frame.plan.draft.orientations[nest], const(0, nest.anchor.body.dtype)
        (_, across), (rows, columns) = blocks.threads, blocks.registers
        # Neighboring threads have neighboring columns, so their stores are coalesced.
        self.rows = [frame.thread // across * rows + n for n in range(rows)]
        self.columns = [frame.thread % across + n * across for n in range(columns)]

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

        def terms(number: Index) -> Body:
            lets: list[Statement] = []
            stores = self._stage(0, batch, top, number * depth, lets)
            stores += self._stage(1, batch, left, number * depth, lets)
            products = frame.loop("term", constant(depth), lambda k: self._multiply(sums, k))
            # The loads come before any barrier, so they overlap the products of the terms before.
            return *lets, Phase("stage", tuple(stores)), Phase("multiply", products)

        body += frame.loop("terms", ceil_divide(frame.points(way.inner), depth), terms)
        columns = [frame.place(way.sides[1].axes, left + column) for column in self.columns]
        ending: Body = ()
        for row, totals in zip(self.rows, sums, strict=True):
            place = batch | frame.place(way.sides[0].axes, top + row)
            results = [(place | x, total) for x, total in zip(columns, totals, strict=True)]
            ending += finish(frame, self.nest, results)
        return *body, Phase("results", ending)

    def _stage(
        self, number: int, batch: Place, start: Index, first_term: Index, lets: list[Statement]
    ) -> list[Statement]:
        frame, side, depth = self.frame, self.way.sides[number], self.blocks.depth
        length, stores = self.blocks.shape[number], list[Statement]()
        for done in range(0, length * depth, frame.plan.threads):
            position = frame.thread + done
            if side.dense_in_depth:
                along, term = position // depth, position % depth
            else:
                term, along = position // length, position % length
            inside = less(position, length * depth)
            terms = frame.place(self.way.inner, first_term + term)
            place = batch | frame.place(side.axes, start + along) | terms | Place({}, inside)
            value = Point(frame, self.nest, place).value(side.factor)
            if not isinstance(unconverted(value), Load):
                value = where(terms.live, value, self.zero)
            local = frame.let("staged", value, lets)
            stores.append(Store(self._staged(number, term, along, inside), local))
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
