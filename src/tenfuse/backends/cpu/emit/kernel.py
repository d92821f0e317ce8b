"""Put a kernel together: find the tile, then run its nests.

tile 5 of 4 x 3   ->   a0_piece = 1, a1_piece = 2;  then a phase for each nest
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse import expr
from tenfuse.backends.cpu.count_tiles import count_tiles
from tenfuse.backends.cpu.emit.frame import Frame, when
from tenfuse.backends.cpu.emit.nests import emit_nest
from tenfuse.backends.cpu.emit.prefetch import prefetches
from tenfuse.backends.cpu.emit.spans import piece, piece_count
from tenfuse.backends.cpu.plan import Plan
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Size, Var, as_index
from tenfuse.expr.value import Load, Lookup, Value, from_index
from tenfuse.ir.loops import (
    THREADS,
    Body,
    Define,
    If,
    Intrinsic,
    Kernel,
    Let,
    Once,
    Parameter,
    Phase,
    Statement,
)
from tenfuse.ir.memory import Block
from tenfuse.ir.stages import extent
from tenfuse.kernel.hidden_blocks import may_be_positive
from tenfuse.kernel.parameters import overwritten, parameters
from tenfuse.kernel.weights import Packing


@record
class Variant:
    """A plan for the sizes that pass `test`, and pass that of no variant before it."""

    plan: Plan
    test: Index = ONE


def emit_kernel(name: str, variants: Sequence[Variant]) -> tuple[Kernel, list[Packing]]:
    """The kernel's parameters are the region's, in order, and then the weights to pack."""
    packings: dict[Packing, str] = {}
    frames = [Frame(x.plan, f"_{n}" if n else "", packings) for n, x in enumerate(variants)]
    counts = [_counts(frame) for frame in frames]
    tiles = ZERO
    for variant, each in reversed(list(zip(variants, counts, strict=True))):
        tiles = expr.select(variant.test, expr.product(each[1].values()), tiles)
    number, body = Var("tile", tiles), tuple[Statement, ...]()
    for variant, frame, each in reversed(list(zip(variants, frames, counts, strict=True))):
        own = _tile_body(frame, each[1], number.index)
        body = own if variant.test is ONE else (If(variant.test, own, body),)
    blocks = [
        Block(block + frame.suffix, as_index(size))
        for frame in frames
        for block, size in frame.plan.scratch(frame.capacity).items()
    ]
    weights = (Parameter(name, packing.element, False) for packing, name in packings.items())
    overwrites = frozenset.intersection(*(overwritten(variant.plan) for variant in variants))
    routines = (nest.routine for variant in variants for nest in variant.plan.nests)
    kernel = Kernel(
        name,
        (*parameters(variants[0].plan), *weights),
        tuple(blocks),
        tuple(define for defines, _ in counts for define in defines),
        number,
        body,
        tuple(sorted(overwrites)),
        common=tuple(
            Block(name, size * variant.test)
            for variant in variants
            if variant.plan.split
            for name, size in variant.plan.split.common.items()
        ),
        routines=tuple(dict.fromkeys(x for frame in frames for x in frame.routines)),
        features=frozenset(x.feature for x in routines if x and x.feature),
        notes=tuple(note for variant in variants for note in _notes(variant)),
    )
    return kernel, list(packings)


def _counts(frame: Frame) -> tuple[list[Define], dict[Var, Index]]:
    """The digits of a tile's number, outermost first."""
    setup: list[Define] = []

    def named(count: Size) -> Index:
        if isinstance(count, int) or THREADS.variables.union(x.var for x in setup).isdisjoint(
            count.variables
        ):
            return as_index(count)
        setup.append(Define(Var(f"count{len(setup)}{frame.suffix}", None), count))
        return setup[-1].var.index

    counts, split = count_tiles(frame.plan, extent, THREADS, named), frame.plan.split
    return setup, counts | ({split.own: extent(split.own)} if split else {})


def _tile_body(frame: Frame, counts: dict[Var, Index], tile: Index) -> Body:
    plan, body, digits, rest = frame.plan, list[Statement](), dict.fromkeys(counts, ZERO), tile
    for position, (axis, count) in reversed(list(enumerate(counts.items()))):
        is_part = plan.split and axis is plan.split.own
        if count is not ONE or is_part:
            digit = axis if is_part else Var(frame.name(f"{axis}_piece"), count)
            body.append(Define(digit, rest % count if position else rest))
            digits[axis], rest = digit.index, rest // count
    key = ZERO
    for axis in plan.region.shared:
        defines, frame.spans[axis] = piece(axis, plan.cuts[axis], counts[axis], digits[axis])
        body += defines
        if axis in plan.invariant_axes:
            key = key * counts[axis] + digits[axis]
    body += [Once(key, _phases(frame, plan.invariant))] if plan.invariant else []
    body += _phases(frame, [nest for nest in plan.before if nest not in plan.invariant])
    body += _blocks(frame, plan.streamed) if plan.streamed else ()
    if not plan.split:
        return (*body, *_phases(frame, plan.after))
    parts, is_last = extent(plan.split.own), frame.local("is_last", DType.INT64, False)
    arrival = Intrinsic(DType.INT64, "is_last", (from_index(tile // parts), from_index(parts)))
    body += [*_phases(frame, plan.after[: plan.spilling]), Let(is_last, arrival)]
    return (*body, If(_holds(is_last), _phases(frame, plan.after[plan.spilling :])))


def _blocks(frame: Frame, axis: Var) -> Body:
    """Of the whole axis, or of the tile's part."""
    plan, cut = frame.plan, frame.plan.cuts[axis]
    count = each = piece_count(axis, cut)
    first, setup = ZERO, tuple[Statement, ...]()
    if plan.split:
        parts, each = extent(plan.split.own), Var(frame.name("blocks"), None).index
        assert each.variable
        setup = (Define(each.variable, expr.ceil_divide(count, parts)),)
        first, count = plan.split.own.index * each, each * parts

    def block(number: Index) -> Body:
        defines, frame.spans[axis] = piece(axis, cut, count, first + number)
        ranges = {x: (frame.span(x).start, frame.span(x).length) for x in plan.lengths}
        visible = expr.product(may_be_positive(bound, ranges) for bound in plan.sections.bounds)
        return defines + when(visible, lambda: _unless_hidden(frame))

    return setup + frame.loop("block", each, block)


def _holds(flag: Value) -> Index:
    return expr.less(0, Lookup(flag, expr.constant(2)).index)


def _unless_hidden(frame: Frame) -> Body:
    plan, visible = frame.plan, ONE
    for task in plan.sections.probe[-1:]:
        visible = _holds(Load(task.body.dtype, task.name + frame.suffix, (ZERO,), ONE))
    looking = _phases(frame, plan.loop[: plan.probing])
    return looking + when(visible, lambda: _phases(frame, plan.loop[plan.probing :]))


def _phases(frame: Frame, nests: Sequence[VectorNest]) -> Body:
    phases = []
    for nest in nests:
        step, suffix, frame.ahead = frame.plan.step(nest), frame.suffix, prefetches(frame, nest)
        defines = tuple(name + suffix for name in sorted(step.defines))
        overwrites = tuple((new + suffix, old + suffix) for new, old in step.overwrites)
        comment = ", ".join(task.name for task in nest.tasks)
        phases.append(Phase(comment, emit_nest(frame, nest), defines, overwrites))
    return tuple(phases)


def _notes(variant: Variant) -> list[str]:
    plan = variant.plan
    tile = " x ".join(
        str(plan.cuts[axis].capacity) for axis in plan.cuts if axis is not plan.streamed
    )
    notes = [f"tiles of up to {tile}" if tile else "one tile"]
    shapes = {
        f"{x.rows} x {x.vectors * plan.target.lanes}" for x in plan.nests if x.multiplies_matrices
    }
    notes += [f"{shape} in registers" for shape in sorted(shapes)]
    notes += sorted({x.microkernel.note for x in plan.nests if x.microkernel} - {""})
    if plan.streamed:
        notes.append(f"streams blocks of {plan.cuts[plan.streamed].capacity}")
    if plan.split:
        notes.append("splits the stream among tiles")
    if plan.skips_blocks:
        notes.append("skips hidden blocks")
    return notes if variant.test is ONE else [f"for few rows: {', '.join(notes)}"]
