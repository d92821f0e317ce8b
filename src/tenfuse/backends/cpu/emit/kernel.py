"""Put a kernel together: find the tile, then run its nests.

tile 5 of 4 x 3   ->   a0_piece = 1, a1_piece = 2;  then a phase for each nest
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from tenfuse import expr
from tenfuse.backends.cpu.emit.frame import Frame, when
from tenfuse.backends.cpu.emit.nests import emit_nest
from tenfuse.backends.cpu.emit.prefetch import prefetches
from tenfuse.backends.cpu.emit.spans import piece, piece_count
from tenfuse.backends.cpu.plan import OWN_ROWS, Plan
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.expr import ONE, ZERO, Index, Var, as_index
from tenfuse.expr.value import Load, Lookup
from tenfuse.ir.loops import THREADS, Body, Define, If, Kernel, Once, Parameter, Phase, Statement
from tenfuse.ir.memory import Block
from tenfuse.ir.stages import extent
from tenfuse.kernel.hidden_blocks import may_be_positive
from tenfuse.kernel.parameters import overwritten, parameters
from tenfuse.kernel.weights import Packing


@dataclass(frozen=True)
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
        routines=tuple(dict.fromkeys(x for frame in frames for x in frame.routines)),
        features=frozenset(x.feature for x in routines if x and x.feature),
        notes=tuple(note for variant in variants for note in _notes(variant)),
    )
    return kernel, list(packings)


def _counts(frame: Frame) -> tuple[list[Define], dict[tuple[Var, bool], Index]]:
    """The digits of a tile's number, outermost first. The last may cut the rows again."""
    plan = frame.plan
    counts = {
        (x, False): piece_count(x, cut) for x, cut in plan.cuts.items() if x is not plan.streamed
    }
    if (rows := plan.divisible) is None:
        return [], counts
    fewest = counts[rows, False]
    outer = expr.product(counts[x] for x in takewhile(lambda x: x[0] is not rows, counts))
    even = expr.ceil_divide(expr.ceil_divide(outer * fewest, THREADS) * THREADS, outer)
    setup = []
    pieces = expr.maximum(fewest, expr.minimum(even, extent(rows) // OWN_ROWS))
    if pieces is not fewest:
        setup = [Define(Var(f"pieces{frame.suffix}", None), pieces)]
        counts[rows, False] = setup[0].var.index
    tiles = expr.product(counts.values())
    units = expr.ceil_divide(extent(rows), plan.cuts[rows].granule) // counts[rows, False]
    uneven = expr.less(0, tiles % THREADS) * expr.less(tiles, plan.few_tiles * THREADS)
    most = expr.select(expr.less(THREADS, tiles), units // 4, units)
    parts = Var(f"parts{frame.suffix}", None)
    counts[rows, True] = parts.index
    return [*setup, Define(parts, expr.maximum(1, uneven * expr.minimum(THREADS, most)))], counts


def _tile_body(frame: Frame, counts: dict[tuple[Var, bool], Index], rest: Index) -> Body:
    plan, body, digits = frame.plan, list[Define](), {}
    for position, (digit, count) in reversed(list(enumerate(counts.items()))):
        digits[digit] = ZERO
        if count is not ONE:
            body.append(
                Define(
                    Var(frame.name(f"{digit[0]}_piece"), count), rest % count if position else rest
                )
            )
            digits[digit], rest = body[-1].var.index, rest // count
    key = ZERO
    for axis in plan.region.shared:
        parts = counts.get((axis, True), ONE)
        number = digits[axis, False] * parts + digits.get((axis, True), ZERO)
        defines, frame.spans[axis] = piece(
            axis, plan.cuts[axis], counts[axis, False] * parts, number
        )
        body += defines  # type: ignore[arg-type]
        if axis in plan.invariant_axes:
            key = key * counts[axis, False] * parts + number
    once = [Once(key, _phases(frame, plan.invariant))] if plan.invariant else []
    before = _phases(frame, [nest for nest in plan.before if nest not in plan.invariant])
    loop: Body = ()
    if axis_streamed := plan.streamed:
        cut = plan.cuts[axis_streamed]
        count = piece_count(axis_streamed, cut)

        def block(number: Index) -> Body:
            defines, frame.spans[axis_streamed] = piece(axis_streamed, cut, count, number)
            ranges = {x: (frame.span(x).start, frame.span(x).length) for x in plan.lengths}
            visible = expr.product(may_be_positive(bound, ranges) for bound in plan.sections.bounds)
            return defines + when(visible, lambda: _unless_hidden(frame))

        loop = frame.loop("block", count, block)
    return (*body, *once, *before, *loop, *_phases(frame, plan.after))


def _unless_hidden(frame: Frame) -> Body:
    plan, visible = frame.plan, ONE
    for task in plan.sections.probe[-1:]:
        answer = Load(task.body.dtype, task.name + frame.suffix, (ZERO,), ONE)
        visible = expr.less(0, Lookup(answer, expr.constant(2)).index)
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
    if plan.skips_blocks:
        notes.append("skips hidden blocks")
    return notes if variant.test is ONE else [f"for few rows: {', '.join(notes)}"]
