"""Find the blocks of a streamed sum that a mask hides, so that they can be skipped.

    s = x if j <= i else -inf   ->   exp(s - max(s)) is 0 in a block whose least j is above every i

That follows from a mask on positions. One that is data is looked at as each block begins. A hidden
block leaves each running value as it is. Its other factors are not read, so an infinity or NaN
among them does not reach the sum, where multiplying it by 0 would have. Nor does a score of over
2^99 that the addition of a mask would not have hidden.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace
from functools import cache
from typing import Any

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, Index, Op, Var, rewrite, substitute
from tenfuse.expr.index import Positive
from tenfuse.expr.value import Apply, FromIndex, Load, Value, call, cast, const
from tenfuse.ir.stages import Map, Reduce
from tenfuse.kernel.region import Task

# What a score is taken not to reach before it is masked, and what has an exponential of 0.
_HIGHEST, _VANISHING = 2.0**99, -750


def needed_bounds(score: Value, definitions: Mapping[Any, Value]) -> tuple[Index, ...]:
    """Indices that are all positive wherever the score is not minus infinity."""
    bounds: list[Index] = []
    hidden = const(score.dtype.lowest, score.dtype)
    while isinstance(body := definitions.get(score), Apply) and body.op is Op.SELECT:
        test, then, otherwise = body.operands
        if hidden not in (then, otherwise):
            break
        score = otherwise if then is hidden else then
        if isinstance(test, FromIndex) and len(test.index.terms) == 1 and not test.index.reads_data:
            found = [atom.operand for atom in test.index.atoms if isinstance(atom, Positive)]
            if otherwise is hidden:
                bounds += found
            elif len(test.index.atoms) == 1:
                bounds += [1 - bound for bound in found]
    return tuple(bounds)


def may_be_positive(bound: Index, ranges: Mapping[Var, tuple[Index, Index]]) -> Index:
    """Fails only if the bound is nowhere positive, given the start and length of each axis."""
    best = {}
    for axis in bound.variables & ranges.keys():
        step, (start, length) = bound.stride(axis), ranges[axis]
        if step is None or step.value is None:
            return ONE
        best[axis] = start + (length - 1) * (step.value > 0)
    return expr.less(0, substitute(bound, best))


def probe(
    maximum: Task, running: Load, maps: Mapping[Load, Value], tasks: Set[str]
) -> tuple[Task, ...]:
    """Tasks that tell whether any score of a block may come near its row's `running` maximum."""
    dtype = maximum.body.dtype

    @cache
    def from_operands(value: Value) -> Value | None:
        """The value in terms of what lies outside the kernel, if it needs no reduction."""
        inner = {x: maps.get(x) for x in value.loads if x.buffer in tasks}
        found = {x: body and from_operands(body) for x, body in inner.items()}
        return None if None in found.values() else rewrite(value, found.get)

    def ceiling(value: Value) -> Value:
        body = maps.get(value, value) if isinstance(value, Load) else value
        if exact := from_operands(body):
            return exact
        if isinstance(body, Apply) and body.op is Op.ADD:
            return call(Op.ADD, *map(ceiling, body.operands))
        operands = body.operands if isinstance(body, Apply) and body.op is Op.SELECT else ()
        if operands and (test := from_operands(operands[0])):
            return call(Op.SELECT, test, *map(ceiling, operands[1:]))
        return const(_HIGHEST, dtype)

    highest = ceiling(maximum.body)
    reads_a_mask = any(not x.variables.isdisjoint(maximum.inner) for x in highest.loads)
    if not reads_a_mask or from_operands(maximum.body):
        return ()
    axes = tuple(x for x in (*maximum.axes, *maximum.inner) if x in highest.variables)
    name = maximum.name
    most = Task(f"{name}_ceiling", (), Reduce(Op.MAX, axes), highest, inner=axes)
    least = Task(f"{name}_least", (), Reduce(Op.MIN, maximum.axes), running, inner=maximum.axes)
    least = least if maximum.axes else replace(least, kind=Map())
    is_hidden = call(Op.LT, call(Op.SUB, most.own, least.own), const(_VANISHING, dtype))
    return (
        most,
        least,
        Task(f"{name}_visible", (), Map(), cast(call(Op.NOT, is_hidden), DType.INT64)),
    )
