"""The loops around a microkernel that is written in C.

for each row:    prepare(row)                               once for a thread's rows
for each panel:  multiply(prepared rows, panel) -> scratch;  the epilogue, row by row
"""

from __future__ import annotations

from tenfuse import expr
from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame
from tenfuse.backends.cpu.emit.point import Point, stores_last
from tenfuse.backends.cpu.emit.spans import Span
from tenfuse.backends.cpu.packing import RoutinePacking, packing_for
from tenfuse.backends.cpu.plan import tile_buffer
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Index, constant, substitute
from tenfuse.expr.value import Load
from tenfuse.ir.loops import Body, Call, Statement, Store
from tenfuse.ir.quantized import GROUP
from tenfuse.ir.stages import extent, flatten


def prepare_rows(frame: Frame, nest: VectorNest) -> Body:
    product, anchor = nest.prepares, nest.anchor
    assert product and anchor
    shape = tuple(map(extent, nest.inner))

    def buffered(position: Index, guard: Index = ONE) -> Load:
        return Load(anchor.body.dtype, tile_buffer(nest) + frame.suffix, (position,), guard)

    def copy(at: Binding, column: Column) -> Body:
        position = flatten(tuple({**at, **column.at}[axis] for axis in nest.inner), shape)
        return (Store(buffered(position, column.live), Point(frame, nest, at, column).term()),)

    def row(at: Binding) -> Body:
        if frame.plan.lies_in_one_piece(nest):
            body, start = (
                tuple[Statement, ...](),
                Point(frame, nest, at, Column({nest.inner[0]: ZERO})).term(),
            )
            assert isinstance(start, Load)
        else:
            start, body = (
                buffered(ZERO),
                frame.loops(
                    nest.inner[:-1],
                    at,
                    lambda at: frame.sweep(nest.lane, 1, lambda columns: copy(at, columns[0])),
                ),
            )
        operands = start, _weights(frame, product, at, None), expr.product(shape)
        return *body, Call(
            _routine(frame, product, "prepare"), _rows(frame, anchor.name, at), operands
        )

    return frame.loops(nest.axes, {}, row)


def multiply_panels(frame: Frame, nest: VectorNest) -> Body:
    anchor, lane, axis = nest.anchor, nest.lane, nest.row
    assert anchor and lane
    rows = frame.span(axis) if axis else Span(ZERO, ONE, ONE)

    def result(row: Index, number: int, lane: Index) -> Load:
        address = (row * nest.vectors + number) * frame.lanes + lane
        return Load(anchor.body.dtype, tile_buffer(nest) + frame.suffix, (address,), ONE)

    def with_row(at: Binding, row: Index) -> Binding:
        return {**at, axis: rows.start + row} if axis else at

    def panel(at: Binding, columns: list[Column]) -> Body:
        def finish(row: Index) -> Body:
            points = (
                Point(frame, nest, with_row(at, row), column, result(row, n, frame.lane.index))
                for n, column in enumerate(columns)
            )
            return stores_last(x for p in points for x in p.stores([anchor, *nest.epilogue]))

        first = substitute(columns[0].at[lane], {frame.lane: ZERO})
        operands = (
            _rows(frame, nest.factors[0].loads[-1].buffer, with_row(at, ZERO)),
            rows.length,
            _weights(frame, nest, at, first),
            extent(lane) - first,
            expr.product(map(extent, nest.inner)),
        )
        call = Call(_routine(frame, nest, "multiply"), result(ZERO, 0, ZERO), operands)
        return call, *frame.loop("row", rows.length, finish)

    outer = [x for x in nest.axes if x is not lane and x is not axis]
    return frame.loops(
        outer, {}, lambda at: frame.sweep(lane, nest.vectors, lambda x: panel(at, x))
    )


def _routine(frame: Frame, product: VectorNest, job: str) -> str:
    assert product.routine
    frame.routines.append(unit := product.routine.unit(product.vectors))
    return f"{unit[0]}_{job}"


def _rows(frame: Frame, name: str, at: Binding) -> Load:
    """The record of a prepared row."""
    layout = frame.plan.layouts[name]
    starts = {axis: frame.span(axis).start for axis in frame.plan.cuts}
    offsets = (*(at[axis] - starts.get(axis, 0) for axis in layout.stored), ZERO)
    shape = tuple(map(expr.as_index, layout.shape(frame.capacity, frame.lanes)))
    return Load(DType.UINT8, name + frame.suffix, (flatten(offsets, shape),), ONE)


def _weights(frame: Frame, product: VectorNest, at: Binding, column: Index | None) -> Load:
    """The panel that starts at `column`, or else the head of its matrix."""
    weight = frame.plan.weight_of(product)
    assert weight
    view = frame.plan.region.weights[weight.buffer]
    packing = packing_for(view, product, frame.lanes)
    name, address = frame.packings.setdefault(packing, f"w{len(frame.packings)}"), ZERO
    if isinstance(packing, RoutinePacking):

        def flat(begin: int, end: int, at: Binding) -> Index:
            lengths = tuple(map(constant, packing.lengths[begin:end]))
            return flatten(tuple(at[axis] for axis in packing.axes[begin:end]), lengths)

        address = flat(0, packing.batch, at) * packing.matrix_bytes
        if column is not None:
            column = flat(
                packing.batch, packing.lane + 1, {**at, packing.axes[packing.lane]: column}
            )
            address += packing.panel_offset(column // packing.width)
    elif column is not None:
        form = product.routine and product.routine.format
        assert form and product.lane
        start = view.element({**at, product.lane: column} | dict.fromkeys(product.inner, ZERO))
        address = start // (form.depth * GROUP) * form.group_bytes
    return Load(DType.UINT8, name, (address,), ONE)
