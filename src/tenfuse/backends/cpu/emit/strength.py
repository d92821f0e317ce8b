"""Replace an operator with a cheaper one, where no result can tell, or only by a stated rule.

tanh(x / 3)   ->   tanh(x * 0.33333334)
"""

from __future__ import annotations

import math

import numpy as np

from tenfuse.backends.cpu.plan import Plan
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Apply, Const, Load, Value, call, const
from tenfuse.ir.stages import Map, Reduce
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


@remembered
def may_flush(first: Task, plan: Plan) -> bool:
    """Whether the task is an exponential that counts as zero below 2^-126.

    Subnormal operands are many times slower on some processors. It must only feed sums, and either
    be relative to a maximum or feed a product. Or it is only added to numbers that absorb it.
    """
    body, tasks = first.body, [task for nest in plan.nests for task in nest.tasks]
    if not (isinstance(body, Apply) and body.op is Op.EXP and body.dtype is DType.FLOAT32):
        return False
    readers = (x for x in tasks if any(load.buffer == first.name for load in x.loads))
    if not first.place and all(map(_adds_a_number, readers)):
        return True
    reached = [first]
    for task in reached:
        for reader in (x for x in tasks if any(load.buffer == task.name for load in x.loads)):
            if isinstance(reader.kind, Reduce) and reader.kind.combiner is Op.ADD:
                continue
            if not isinstance(reader.kind, Map) or not _passes_on(reader, task):
                return False
            if reader not in reached:
                reached.append(reader)
    is_relative = any(isinstance(x.kind, Reduce) and x.kind.combiner is Op.MAX for x in tasks)
    is_stored = any(task.place for task in reached)
    return not is_stored and (is_relative or any(nest.multiplies_matrices for nest in plan.nests))


def _adds_a_number(reader: Task) -> bool:
    """One that is too large for a subnormal to change, as in 1 + exp(x)."""
    body = reader.body
    if not isinstance(body, Apply) or body.op not in (Op.ADD, Op.SUB):
        return False
    return any(isinstance(x, Const) and abs(x.number) > 2.0**-100 for x in body.operands)


def _passes_on(reader: Task, task: Task) -> bool:
    """Whether it copies, tests or masks the task's value, or divides it by a total."""
    body = reader.body
    if not isinstance(body, Apply):
        return isinstance(body, Load)
    if body.op is Op.DIV:
        divisor = body.operands[1]
        return body.operands[0] is task.own and divisor.variables < task.own.variables
    return body.op in (Op.SELECT, Op.NE, Op.NOT)
