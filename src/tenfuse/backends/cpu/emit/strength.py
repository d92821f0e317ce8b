"""Replace a division by a constant with a multiplication, where no result can tell."""

from __future__ import annotations

import math

import numpy as np

from tenfuse.backends.cpu.plan import Plan
from tenfuse.expr import Op
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Apply, Const, Load, Value, call, const
from tenfuse.kernel.region import Task

# Nobody can count on an exact result from these, as one can from 98 / 49.
_SMOOTH = frozenset({Op.ERF, Op.TANH, Op.EXP})
_CONTINUOUS = frozenset({Op.ADD, Op.SUB, Op.MAX, Op.SELECT})


@remembered
def reduce_strength(task: Task, plan: Plan) -> Value:
    """x / c == x * (1 / c) when c is a power of two, and nearly so for other c."""
    body = task.body
    if not (isinstance(body, Apply) and body.op is Op.DIV and body.dtype.is_float):
        return body
    x, divisor = body.operands
    limits = np.finfo(body.dtype.numpy)
    if not isinstance(divisor, Const) or not limits.tiny <= abs(divisor.number) <= 1 / limits.tiny:
        return body
    if abs(math.frexp(divisor.number)[0]) == 0.5 or _ends_smoothly(task, plan):
        return call(Op.MUL, x, const(1 / divisor.number, body.dtype))
    return body


def _ends_smoothly(first: Task, plan: Plan) -> bool:
    """Whether the value is seen only through functions whose own results are rounded."""
    tasks = [task for nest in plan.nests for task in nest.tasks]
    reached = [first]
    for task in reached:
        for reader in (x for x in tasks if any(load.buffer == task.name for load in x.loads)):
            op = reader.body.op if isinstance(reader.body, Apply) else None
            if op not in _SMOOTH and reader not in reached:
                if op not in _CONTINUOUS and not isinstance(reader.body, Load):
                    return False
                reached.append(reader)
    return not any(task.place for task in reached)
