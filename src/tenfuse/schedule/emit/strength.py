"""Replace a division by a constant with a multiplication, where no result can tell."""

from __future__ import annotations

import math

import numpy as np

from tenfuse.expr import Op
from tenfuse.expr.value import Apply, Const, Value, call, const
from tenfuse.schedule.nests import Nest
from tenfuse.schedule.plan import Plan
from tenfuse.schedule.region import Task

# Their results move by less than their own error when an operand moves by one rounding.
_FLAT = frozenset({Op.ERF, Op.TANH})


def reduce_strength(task: Task, nest: Nest, plan: Plan) -> Value:
    """x / c == x * (1 / c) when c is a power of two, and nearly so for other c."""
    body = task.body
    if not (isinstance(body, Apply) and body.op is Op.DIV and body.dtype.is_float):
        return body
    x, divisor = body.operands
    limits = np.finfo(body.dtype.numpy)
    if not isinstance(divisor, Const) or not limits.tiny <= abs(divisor.number) <= 1 / limits.tiny:
        return body
    readers = [other.body for other in nest.tasks if task.own in other.loads]
    unseen = not task.place and task.name not in plan.layouts
    unseen = unseen and all(isinstance(y, Apply) and y.op in _FLAT for y in readers)
    if unseen or abs(math.frexp(divisor.number)[0]) == 0.5:
        return call(Op.MUL, x, const(1 / divisor.number, body.dtype))
    return body
