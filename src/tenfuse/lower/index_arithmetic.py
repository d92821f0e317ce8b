"""Arithmetic on positions, done on indices so that it stays visible to the scheduler.

less(iota[j], iota[i] + 1)   ->   the test [i - j + 1 > 0]
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Index, Op, Shape
from tenfuse.expr.index import Positive
from tenfuse.expr.operators import COMPARISONS
from tenfuse.expr.value import Const, FromIndex, Value, from_index
from tenfuse.ir.stages import flatten, unflatten

# Indices are exact and tensors wrap, so only modest numbers and short formulas count as indices.
_LARGEST_NUMBER = 1 << 31
_LONGEST_FORMULA = 400

_RULES: dict[Op, Callable[..., Index]] = {
    Op.ADD: lambda a, b: a + b,
    Op.SUB: lambda a, b: a - b,
    Op.MUL: lambda a, b: a * b,
    Op.NEG: lambda a: -a,
    Op.ABS: lambda a: expr.maximum(a, -a),
    Op.MAX: expr.maximum,
    Op.MIN: expr.minimum,
    Op.LT: expr.less,
    Op.LE: lambda a, b: expr.less(a, b + 1),
    Op.EQ: expr.equal,
}


def index_arithmetic(op: Op, operands: Sequence[Value]) -> Value | None:
    """The result, if the operands are indices and so is it."""
    if op in (Op.AND, Op.NOT) and operands[0].dtype is DType.BOOL:
        return _logic(op, operands)
    indices = [index for operand in operands if (index := _as_index(operand)) is not None]
    if len(indices) < len(operands):
        return None
    if op in _RULES:
        result = _RULES[op](*indices)
    elif op in (Op.DIV, Op.REM) and expr.at_most(0, indices[0]) and expr.at_most(1, indices[1]):
        result = indices[0] // indices[1] if op is Op.DIV else indices[0] % indices[1]
    else:
        return None
    return from_index(result, DType.BOOL if op in COMPARISONS else DType.INT64)


def _logic(op: Op, operands: Sequence[Value]) -> Value | None:
    tests = [operand.index for operand in operands if isinstance(operand, FromIndex)]
    if len(tests) < len(operands):
        return None
    if op is Op.AND:
        return from_index(expr.product(tests), DType.BOOL)
    bound = tests[0].atoms[0]
    if isinstance(bound, Positive) and bound.index is tests[0]:
        return from_index(expr.less(bound.operand, 1), DType.BOOL)
    return None


def known_position(value: Value, extent: Index) -> Index | None:
    """The position that an index value names, if it is sure to be in range."""
    index = _as_index(value)
    if index is None:
        return None
    return next((i for i in (index, index + extent) if expr.within(i, extent)), None)


def reshaped_index(index: Shape, shape: Shape, other: Shape) -> Shape:
    """The index in `other` of an element of `shape`. Dims that a reshape keeps stay apart."""
    ends = {expr.product(other[:end]): end for end in range(len(other) + 1)}
    result: list[Index] = []
    start = 0
    for stop in range(1, len(shape) + 1):
        end = len(other) if stop == len(shape) else ends.get(expr.product(shape[:stop]), 0)
        if end > len(result):
            flat = flatten(index[start:stop], shape[start:stop])
            dims = other[len(result) : end]
            wide = iter(unflatten(flat, tuple(dim for dim in dims if dim is not ONE)))
            result += [ZERO if dim is ONE else next(wide) for dim in dims]
            start = stop
    return (*result, *[ZERO] * (len(other) - len(result)))


def _as_index(value: Value) -> Index | None:
    if value.dtype is not DType.INT64 or not isinstance(value, Const | FromIndex):
        return None
    index = value.index if isinstance(value, FromIndex) else expr.constant(int(value.number))
    modest = all(abs(coefficient) < _LARGEST_NUMBER for _, coefficient in index.terms)
    return index if modest and len(str(index)) < _LONGEST_FORMULA else None
