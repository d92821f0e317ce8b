"""Rules of arithmetic that hold for every value, NaN, infinities and signed zeros included.

So x * 0 and x + 0.0 stay, and so does a division by a constant.
"""

from __future__ import annotations

import math

import numpy as np

from tenfuse.base.dtypes import DType
from tenfuse.expr import Op, operators
from tenfuse.ir import graph as g
from tenfuse.ir.rewriting import Rewriter, op_of

_LARGEST_POWER = 4


def compute_uniform(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """f(c, d) is a constant when each operand is the same constant everywhere."""
    if not isinstance(node.primitive, g.Elementwise) and node.primitive != g.Cast():
        return None
    values = [value for x in node.operands if (value := rewriter.uniform(x)) is not None]
    if len(values) < len(node.operands):
        return None
    op = op_of(node)
    return rewriter.full(node, operators.apply(op, *values) if op else values[0])


def drop_neutral(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """x op e == x for the e that op ignores. Of floats, + ignores -0.0 and - ignores +0.0."""
    if (op := op_of(node)) is None or len(node.operands) != 2:
        return None
    dtype = node.dtype
    neutral = {
        Op.ADD: -0.0,
        Op.SUB: 0,
        Op.MUL: 1,
        Op.DIV: 1,
        Op.OR: 0,
        Op.XOR: 0,
        Op.AND: -1,
        Op.MAX: dtype.lowest,
        Op.MIN: dtype.highest,
    }.get(op)
    if neutral is None:
        return None
    a, b = node.operands
    bits = operators.convert(np.asarray(neutral), dtype).tobytes()
    for x, other in [(a, b)] if op in (Op.SUB, Op.DIV) else [(a, b), (b, a)]:
        if (value := rewriter.uniform(other)) is not None and value.tobytes() == bits:
            return x
    return None


def decide_logic(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """Of bools: x & false == false, x | true == true, and ~~x == x."""
    op = op_of(node)
    if op is Op.NOT and op_of(node.operands[0]) is Op.NOT:
        return node.operands[0].operands[0]
    if op in (Op.AND, Op.OR) and node.dtype is DType.BOOL:
        for x in node.operands:
            if (value := rewriter.uniform(x)) is not None and bool(value) == (op is Op.OR):
                return x
    return None


def compare_with_itself(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """x == x, and never x != x, where x cannot be NaN."""
    if (op := op_of(node)) not in (Op.EQ, Op.NE):
        return None
    a, b = node.operands
    return rewriter.full(node, op is Op.EQ) if a is b and not a.dtype.is_float else None


def decide_select(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """select(c, a, b) is one arm when c is a constant or the arms are the same node."""
    if op_of(node) is not Op.SELECT:
        return None
    condition, then, otherwise = node.operands
    if (value := rewriter.uniform(condition)) is not None:
        return then if value else otherwise
    return then if then is otherwise else None


def drop_cast(_: Rewriter, node: g.Node) -> g.Node | None:
    """A cast to the same type is nothing, and so is one there and back through a type with room."""
    if node.primitive != g.Cast():
        return None
    x = node.operands[0]
    if x.dtype is node.dtype:
        return x
    if x.primitive == g.Cast() and x.operands[0].dtype is node.dtype:
        return x.operands[0] if _holds_all(x.dtype, node.dtype) else None
    return None


def expand_power(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """x ** c by multiplications or a root, to within their rounding, for a small constant c.

    Unlike the root, x ** 0.5 is +0 at -0 and +inf at -inf. A negative power is taken of 1 / x,
    since x * x can overflow where its reciprocal is still above zero.
    """
    if op_of(node) is not Op.POW or (value := rewriter.uniform(node.operands[1])) is None:
        return None
    x, power, apply = node.operands[0], float(value), rewriter.elementwise
    if node.dtype.arithmetic is not node.dtype and power not in (-1, 0, 0.5, 1, 2):
        return None  # Each step would round to 16 bits.
    if abs(power) == 0.5:
        endless = apply(Op.EQ, x, rewriter.full(x, -math.inf))
        root = apply(Op.ABS, apply(Op.SQRT, x))
        root = apply(Op.SELECT, endless, rewriter.full(x, math.inf), root)
        return root if power > 0 else apply(Op.DIV, rewriter.full(x, 1), root)
    if not power.is_integer() or not (-2 if node.dtype.is_float else 0) <= power <= _LARGEST_POWER:
        return None
    if power < 0:
        x = apply(Op.DIV, rewriter.full(x, 1), x)
    if abs(power) < 2:
        return x if power else rewriter.full(x, 1)
    square = apply(Op.MUL, x, x)
    return square if abs(power) == 2 else apply(Op.MUL, square, x if power == 3 else square)


def _holds_all(wide: DType, narrow: DType) -> bool:
    """Whether each value of `narrow` comes back from `wide` as it was."""
    if narrow is DType.BOOL:
        return True
    return (
        wide.bytes > narrow.bytes
        and (wide.is_float or not narrow.is_float)
        and (wide is not DType.BFLOAT16)
    )
