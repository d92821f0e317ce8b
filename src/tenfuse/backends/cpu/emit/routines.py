"""The loops around a microkernel that is written in C.

    for each row:    prepare(row)                               once for a thread's rows
    for each panel:  pack(panel)                                unless it is a constant
    for each panel:  multiply(prepared rows, panel) -> scratch;  the epilogue, row by row

A routine is compiled apart, so a kernel that calls one is short.
"""

from __future__ import annotations

from collections.abc import Iterator

from tenfuse import expr
from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame, when
from tenfuse.backends.cpu.emit.point import Point, stores_last
from tenfuse.backends.cpu.emit.spans import Span
from tenfuse.backends.cpu.packing import RoutinePacking, packing_for
from tenfuse.backends.cpu.plan import tile_buffer
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Index, Op, Var, constant
from tenfuse.expr.value import Load, Value, call
from tenfuse.ir.loops import Body, Call, Statement, Store
from tenfuse.ir.quantized import GROUP
from tenfuse.ir.stages import flatten


def prepare_rows(frame: Frame, nest: VectorNest) -> Body:
    product, anchor = nest.prepares, nest.anchor
    assert product and anchor
    spans = {axis: frame.span(axis) for axis in nest.inner}

    def buffered(position: Index, guard: Index = ONE) -> Load:
        return Load(anchor.body.dtype, tile_buffer(nest) + frame.suffix, (position,), guard)

    def copy(at: Binding, column: Column) -> Body:
        offsets = tuple({**at, **column.at}[axis] - span.start for axis, span in spans.items())
        position = flatten(offsets, tuple(span.length for span in spans.values()))
        return (Store(buffered(position, column.live), Point(frame, nest, at, column).term()),)

    def gather(at: Binding) -> Body:
        return frame.sweep(nest.lane, 1, lambda columns: copy(at, columns[0]))

    def row(at: Binding) -> Body:
        if frame.plan.lies_in_one_piece(nest):
            body, start = tuple[Statement, ...](), _first_term(frame, nest, at)
        else:
            body, start = frame.loops(nest.inner[:-1], at, gather), buffered(ZERO)
        record = _record(frame, anchor.name, at)
        head = _weights(frame, product, at, None) if frame.plan.weight_of(product) else record
        operands = start, head, _depth(frame, nest)
        return *body, Call(_routine(frame, product, "prepare"), record, operands)

    return frame.loops(nest.axes, {}, row)


def pack_panels(frame: Frame, nest: VectorNest) -> Body:
    product, anchor, lane = nest.packs, nest.anchor, nest.lane
    assert product and anchor and lane
    span, width, step = frame.span(lane), product.vectors * frame.lanes, Var("step", None)

    def panel(at: Binding, number: Index) -> Body:
        at = {**at, lane: span.start + number * width}
        stride = _first_term(frame, nest, at, step.index).index[0].stride(step)
        assert stride is not None
        columns = span.length - number * width
        operands = _first_term(frame, nest, at), stride, columns, _depth(frame, nest)
        return (Call(_routine(frame, product, "pack"), _record(frame, anchor.name, at), operands),)

    count, outer = expr.ceil_divide(span.length, width), [x for x in nest.axes if x is not lane]
    return frame.loops(outer, {}, lambda at: frame.loop(lane, count, lambda n: panel(at, n)))


def multiply_panels(frame: Frame, nest: VectorNest) -> Body:
    anchor, lane, axis = nest.anchor, nest.lane, nest.row
    assert anchor and lane
    rows = frame.span(axis) if axis else Span(ZERO, ONE, ONE)
    span, width = frame.span(lane), nest.vectors * frame.lanes
    records, panels = (factor.loads[-1].buffer for factor in nest.factors)

    def result(position: Index) -> Load:
        return Load(anchor.body.dtype, tile_buffer(nest) + frame.suffix, (position,), ONE)

    def with_row(at: Binding, row: Index) -> Binding:
        return {**at, axis: rows.start + row} if axis else at

    def panel(at: Binding, first: Index, length: Index) -> Body:
        def finish(row: Index, columns: list[Column]) -> Iterator[Statement]:
            for column in columns:
                total: Value = result(row * width + column.at[lane] - first)
                if anchor.initial:
                    start = Point(frame, nest, with_row(at, row), column).initial()
                    total = call(Op.ADD, start, total)
                yield from Point(frame, nest, with_row(at, row), column, total).stores(nest.tasks)

        def finish_row(row: Index) -> Body:
            vectors = 1 if length.value is None else nest.vectors
            part = Span(first, length, length)
            return frame.sweep(lane, vectors, lambda x: stores_last(finish(row, x)), part)

        if frame.plan.weight_of(nest):
            packed = _weights(frame, nest, at, first)
        else:
            packed = _record(frame, panels, {**at, lane: first})
        operands = _record(frame, records, with_row(at, ZERO)), rows.length, packed, length
        multiply = Call(
            _routine(frame, nest, "multiply"), result(ZERO), (*operands, _depth(frame, nest))
        )
        return multiply, *frame.loop("row", rows.length, finish_row)

    def all_panels(at: Binding) -> Body:
        count, left = span.length // width, span.remainder(width)
        body = frame.loop(lane, count, lambda n: panel(at, span.start + n * width, constant(width)))
        rest = span.length - count * width if left is None else constant(left)
        is_ragged = expr.less(count * width, span.length) if left != 0 else ZERO
        return body + when(is_ragged, lambda: panel(at, span.start + count * width, rest))

    return frame.loops([x for x in nest.axes if x is not lane and x is not axis], {}, all_panels)


def _depth(frame: Frame, nest: VectorNest) -> Index:
    return expr.product(frame.span(axis).length for axis in nest.inner)


def _first_term(frame: Frame, nest: VectorNest, at: Binding, steps: Index = ZERO) -> Load:
    """Or the one so many steps into the sum."""
    (axis,) = nest.inner
    term = Point(frame, nest, at, Column({axis: frame.span(axis).start + steps})).term()
    assert isinstance(term, Load)
    return term


def _routine(frame: Frame, product: VectorNest, job: str) -> str:
    assert product.routine
    frame.routines.append(unit := product.routine.unit(product.vectors))
    return f"{unit[0]}_{job}"


def _record(frame: Frame, name: str, at: Binding) -> Load:
    """Of a prepared row or a packed panel. Records are as long as this block of depth needs."""
    layout = frame.plan.layouts[name]
    product = layout.prepared or layout.packed
    assert product

    def length(axis: Var) -> Index:
        return frame.span(axis).length if axis in product.inner else frame.capacity(axis)

    shape = tuple(map(expr.as_index, layout.shape(length, frame.lanes)))
    offsets = [at[x] - (frame.span(x).start if x in frame.plan.cuts else 0) for x in layout.stored]
    if layout.packed:
        offsets[-1] //= product.vectors * frame.lanes
    address = flatten((*offsets, ZERO, ZERO)[: len(shape)], shape)
    return Load(DType.UINT8, name + frame.suffix, (address,), ONE)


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
