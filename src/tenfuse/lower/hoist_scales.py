"""Scale the result of a product of two variable tensors, not its factors.

    sum((a * c) * (b * d)) == sum(a * b) * (c * d)     for moderate constants c and d

Every tile of the product reads the whole of one factor, so a scaling of that cannot share its
kernel and would be a pass of its own. The result's scaling joins the epilogue.
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.expr import ONE, Op, substitute
from tenfuse.expr.value import Apply, Const, Load, Value, call, const, load
from tenfuse.ir.stages import Map, Stage, Stages, indices

_MODERATE = 2.0**-8, 2.0**8


def hoist_scales(program: Stages) -> Stages:
    stages = tuple(new for stage in program.stages for new in _hoisted(stage, program))
    return replace(program, stages=stages).pruned()


def _hoisted(stage: Stage, program: Stages) -> list[Stage]:
    if not stage.factors or any(name in program.constants for name in stage.reads):
        return [stage]
    factors, scale, views = list[Value](), 1.0, stage.views
    for factor in stage.factors:
        if isinstance(factor, Load) and (found := _scaling(factor, program)):
            scaling, operand, number = found
            factor = substitute(operand, dict(zip(scaling.axes, factor.index, strict=True)))
            own = set() if scaling.source is None else {scaling.source}
            scale, views = scale * number, views | scaling.views | own
        factors.append(factor)
    if tuple(factors) == stage.factors:
        return [stage]
    plain = replace(stage, name=f"{stage.name}u", body=call(Op.MUL, *factors), views=views)
    result = load(stage.dtype, plain.name, indices(stage.axes))
    return [plain, replace(stage, kind=Map(), body=call(Op.MUL, result, const(scale, stage.dtype)))]


def _scaling(factor: Load, program: Stages) -> tuple[Stage, Load, float] | None:
    """The stage that makes the factor, if it only multiplies a tensor by a number."""
    if (
        factor.guard is not ONE
        or factor.buffer not in program.position
        or not factor.dtype.is_float
    ):
        return None
    stage = program.stages[program.position[factor.buffer]]
    body = stage.body
    if not (isinstance(stage.kind, Map) and isinstance(body, Apply) and body.op is Op.MUL):
        return None
    for operand, scale in (body.operands, body.operands[::-1]):
        if isinstance(operand, Load) and isinstance(scale, Const):
            moderate = _MODERATE[0] <= abs(scale.number) <= _MODERATE[1]
            return (stage, operand, scale.number) if moderate else None
    return None
