"""The work that the stages of a launch cannot avoid, as formulas of the sizes.

Each element that is read or written outside scratch counts once, however often tiles come back
to it. Each floating-point operator counts once, whatever it takes to compute.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tenfuse import expr
from tenfuse.expr import Index, Op, Var
from tenfuse.expr.value import Apply, Load
from tenfuse.ir.stages import Join, Map, Reduce, Scan, Stage, Stages, extent
from tenfuse.kernel.nests import choosing_axes


def traffic_bytes(program: Stages, launches: Sequence[Sequence[Stage]]) -> list[Index]:
    """For each launch, since what one writes depends on what the others read."""
    reads = [_bytes_read(program, stages) for stages in launches]
    stored = set(program.homes).union(*reads)
    return [
        expr.total(read.values())
        + expr.total(
            program.bytes[stage.name]
            for stage in stages
            if stage.name in stored and not isinstance(stage.kind, Join)
        )
        for stages, read in zip(launches, reads, strict=True)
    ]


def flops(stage: Stage) -> Index:
    if stage.factors:
        each = 2 * stage.dtype.is_float
    else:
        each = (stage.dtype.is_float and isinstance(stage.kind, Reduce | Scan)) + sum(
            2 if node.op is Op.FMA else 1
            for node in expr.walk(stage.body)
            if isinstance(node, Apply) and node.dtype.is_float and node.op is not Op.SELECT
        )
    inner = stage.kind.axes if isinstance(stage.kind, Reduce) else ()
    # The arms that positions choose among have been counted together.
    choosing = choosing_axes(stage.body) if isinstance(stage.kind, Map) else ()
    return _points(x for x in (*stage.axes, *inner) if x not in choosing) * each


def _bytes_read(program: Stages, stages: Sequence[Stage]) -> dict[str, Index]:
    """A slice or a gather reads less than the whole, and nothing reads more."""
    own = {stage.name for stage in stages}
    loads: dict[str, dict[Load, Index]] = {}
    for stage in stages:
        for load in stage.loads:
            if load.buffer not in own:
                moving = frozenset().union(*(index.variables for index in load.index))
                count = _points(a for a in (*stage.axes, *stage.inner_axes) if a in moving)
                loads.setdefault(load.buffer, {})[load] = count * load.dtype.bytes
    return {
        name: expr.minimum(expr.total(sizes.values()), program.bytes[name])
        for name, sizes in loads.items()
    }


def _points(axes: Iterable[Var]) -> Index:
    return expr.product(map(extent, axes))
