"""Keep memory busy while a nest works on scratch alone, by fetching what other nests will read.

    read x | sum the squares in scratch, and fetch the next tile's x | write the result

An operand is fetched in the costliest nest that runs over its axes. One more axis may be missing
there, if the operand is dense along it for a few cache lines.
"""

from __future__ import annotations

import math

from tenfuse import expr
from tenfuse.backends.cpu.emit.frame import Frame
from tenfuse.backends.cpu.plan import Plan
from tenfuse.backends.cpu.vector_nest import VectorNest, nest_cycles
from tenfuse.expr import ONE, ZERO, Index, Var, substitute
from tenfuse.expr.value import Load
from tenfuse.ir.stages import extent

LINE_BYTES = 64
_MOST_LINES = 8
_LONG_STEP, _STEPS_AHEAD = 512, 16


def prefetches(frame: Frame, host: VectorNest) -> list[Load]:
    """The places to fetch at each point of the nest, in terms of its axes."""
    plan, found = frame.plan, _further_down(frame, host) + _for_next_product(frame, host)
    for position, reader in enumerate(plan.nests):
        for load in _far_operands(plan, reader):
            hosts = [nest for nest in plan.nests if _lines(plan, nest, load)]
            if (
                max(hosts, key=lambda x: nest_cycles(x, plan.lengths, frame.lanes), default=None)
                is host
            ):
                address = load.index[0]
                if position < plan.nests.index(host):
                    address += _next(frame, address, reader in plan.loop and host in plan.loop)
                starts = (substitute(address, line) for line in _lines(plan, host, load))
                found += [Load(load.dtype, load.buffer, (start,), ONE) for start in starts]
    return list(dict.fromkeys(found))


def _further_down(frame: Frame, nest: VectorNest) -> list[Load]:
    """A sum down columns takes steps too long for the processor to foresee."""
    if not nest.register_tiled or nest.lane is None or (nest.multiplies_matrices and nest.rows > 1):
        return []
    found = []
    for load in _far_operands(frame.plan, nest):
        address, step = load.index[0], load.index[0].stride(nest.inner[-1])
        far = step is not None and (
            step.value is None or abs(step.value) * load.dtype.bytes >= _LONG_STEP
        )
        if (
            step is not None
            and far
            and address.stride(nest.lane) is ONE
            and frame.plan.lengths[nest.inner[-1]] > 2 * _STEPS_AHEAD
        ):
            found.append(Load(load.dtype, load.buffer, (address + step * _STEPS_AHEAD,), ONE))
    return found


def _for_next_product(frame: Frame, host: VectorNest) -> list[Load]:
    """With few rows, a stream's products wait for memory. Each fetches the rows of the next one.

    Each vector of its own row takes another part of them, since several runs come faster than one.
    """
    plan, axis, lane, found = frame.plan, frame.plan.streamed, host.lane, []
    products = [x for x in plan.loop if x.anchor and x.anchor.factors and not x.routine]
    if not plan.split or not axis or host not in products or not lane or lane is axis:
        return []
    reader, span = products[(products.index(host) + 1) % len(products)], frame.span(axis)
    for load in filter(plan.is_parameter, reader.loads):
        address, own = load.index[0], {*host.axes, *host.inner} - {lane}
        others = [x for x in plan.lengths if x in load.variables and x not in own]
        if len(others) != 1 or len(load.loads) > 1 or address.stride(others[0]) is not ONE:
            continue
        if address.stride(axis) is extent(others[0]):
            first = span.start + span.length * (reader is products[0])
            start = substitute(address, {others[0]: ZERO, axis: first})
            offset = lane.index * span.length + (axis.index - span.start) * frame.lanes
            found.append(Load(load.dtype, load.buffer, (start + offset,), ONE))
    return found


def _far_operands(plan: Plan, nest: VectorNest) -> list[Load]:
    """Those that are too large to stay in the first-level cache from tile to tile."""
    return [
        load
        for load in nest.loads
        if plan.is_parameter(load)
        and len(load.loads) == 1
        and load.guard is ONE
        and plan.bytes(load) > plan.target.l1_bytes * 2
    ]


def _lines(plan: Plan, host: VectorNest, load: Load) -> list[dict[Var, Index]]:
    """Values for the axis that the host lacks, one for each cache line. Empty if it cannot host."""
    own = {*host.axes, *host.inner}
    if host.multiplies_matrices or host.transposes or host.lane is None:
        return []
    if any(x.buffer == load.buffer for x in host.loads):
        return []
    address, axes = load.index[0], load.variables & plan.lengths.keys()
    if axes == own and address.stride(host.lane) is ONE:
        return [{}]
    missing = [axis for axis in axes if axis not in own]
    if len(missing) != 1 or host.lane in axes or not own - axes <= plan.cuts.keys():
        return []
    step, length = LINE_BYTES // load.dtype.bytes, extent(missing[0]).value or math.inf
    if (
        address.stride(missing[0]) is not ONE
        or length > _MOST_LINES * step
        or missing[0] in plan.cuts
    ):
        return []
    return [{missing[0]: expr.constant(start)} for start in range(0, int(length), step)]


def _next(frame: Frame, address: Index, in_blocks: bool) -> Index:
    """How far on the same element of the next block or tile lies."""
    plan, distance = frame.plan, ZERO
    for axis in plan.cuts:
        if axis is not plan.streamed and axis in address.variables:
            span, stride = frame.span(axis), address.stride(axis)
            if stride is not None and span.length is not span.total:
                distance = stride * span.length
    if in_blocks and plan.streamed and (stride := address.stride(plan.streamed)) is not None:
        span = frame.span(plan.streamed)
        more = expr.less(span.start + span.length, span.total)
        return expr.select(more, stride * span.length, distance - stride * span.start)
    return distance
