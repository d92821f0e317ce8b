"""Let vectors run across small groups that lie side by side, as a group norm's channels do.

    m[g] = sum over p, c of x[p, g, c]   ->   s[g, c] = sum over p of x[p, g, c];  m[g] = sum of s
    y[p, g, c] = x[p, g, c] - m[g]       ->   e[g, c] = m[g];  y[p, g, c] = x[p, g, c] - e[g, c]

The large stages then treat g and c alike, so the two merge into one axis that fills the lanes.
Runs once layouts are chosen.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tenfuse.expr import ONE, Var, product, rewrite
from tenfuse.expr.value import Load, load
from tenfuse.ir.stages import Map, Reduce, Stage, Stages, extent, indices

# Groups of these sizes would leave many lanes empty.
_RAGGED = frozenset(size for size in range(2, 48) if size % 16)
# How many elements of the large stage there must be for each of the small one that is added.
_LEAST_REUSE = 64


def spread_groups(program: Stages) -> Stages:
    def steps(stage: Stage) -> list[Stage]:
        if isinstance(stage.kind, Map):
            return _spread_operands(stage, program)
        return _reduced_in_two(stage, program)

    return replace(program, stages=tuple(x for stage in program.stages for x in steps(stage)))


def _spread_operands(stage: Stage, program: Stages) -> list[Stage]:
    if len(stage.axes) < 3 or extent(stage.axes[-1]).value not in _RAGGED:
        return [stage]
    *_, group, member = stage.axes
    added: list[Stage] = []
    spread: dict[object, Load] = {}
    for old in stage.loads:
        axes = (*(x for x in stage.axes if x in old.variables), member)
        others = (x for x in stage.axes if x not in axes)
        plain = old.guard is ONE and len(old.loads) == 1
        by_group = group in old.variables and member not in old.variables
        if plain and by_group and _are_many(others, program):
            name = f"{stage.name}g{len(added)}"
            added.append(replace(stage, name=name, axes=axes, body=old).numbered())
            spread[old] = Load(old.dtype, name, indices(axes), ONE)
    return [*added, replace(stage, body=rewrite(stage.body, spread.get)) if added else stage]


def _reduced_in_two(stage: Stage, program: Stages) -> list[Stage]:
    kind, body = stage.kind, stage.body
    if not isinstance(kind, Reduce) or not isinstance(body, Load) or len(body.index) < 3:
        return [stage]
    group, member = (index.variable for index in body.index[-2:])
    if not group or not member or group not in stage.axes or member not in kind.axes:
        return [stage]
    others = tuple(x for x in kind.axes if x is not member)
    if extent(member).value not in _RAGGED or not _are_many(others, program):
        return [stage]
    # Threads divide the first of several axes, as they did when they wrote the operand.
    ordered = sorted(others, key=lambda x: [x in index.variables for index in body.index])
    apart = ordered[-1:] if len(others) > 1 else []
    others = tuple(x for x in others if x not in apart)
    axes = (*(x for x in stage.axes if x is not group), *apart, group, member)
    first = replace(stage, name=f"{stage.name}g", axes=axes, kind=replace(kind, axes=others))
    partial = load(stage.dtype, first.name, indices(axes))
    second = replace(stage, kind=replace(kind, axes=(*apart, member)), body=partial)
    return [first.numbered(), second.numbered()]


def _are_many(axes: Iterable[Var], program: Stages) -> bool:
    return product(map(extent, axes)).evaluate(program.signature.typical) >= _LEAST_REUSE
