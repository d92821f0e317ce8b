"""Find the blocks of a streamed sum that a mask on positions hides, so that they can be skipped.

    s = x if j <= i else -inf   ->   exp(s - max(s)) is 0 in a block whose least j is above every i

Such a block leaves each running value as it is. Its other factors are not read, so an infinity or
NaN among them does not reach the sum, where multiplying it by 0 would have.
"""

from __future__ import annotations

from collections.abc import Mapping

from tenfuse import expr
from tenfuse.expr import ONE, Index, Op, Var, substitute
from tenfuse.expr.index import Positive
from tenfuse.expr.value import Apply, FromIndex, Value, const


def needed_bounds(score: Value, definitions: Mapping[Value, Value]) -> tuple[Index, ...]:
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
