"""The graph's primitives on small object arrays of symbolic sizes.

Integers and bools are `Index`. Exporters also round sizes in floating point, as in
`Floor(Cast(n) / 3)`, so a float is a ratio of sizes, for as long as the float is exact.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record
from tenfuse.expr import ONE, Index, Op, as_index
from tenfuse.expr.operators import identity
from tenfuse.frontends.builder import Builder
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import evaluate_node

# Whole numbers below this are exact in the type, and so is the floor of their quotient.
_EXACT_BELOW = {DType.FLOAT32: 1 << 24, DType.FLOAT64: 1 << 53}
_FINEST_FRACTION = 256
# Sizes are taken to fit these types.
_WHOLE = (DType.INT32, DType.INT64, DType.BOOL)
_MAX_TERMS = 64


class _Inexpressible(Exception):
    pass


@record
class _Ratio:
    top: Index
    bottom: Index

    @property
    def exact(self) -> bool:
        """Whether the float is this very number, which holds for a power of two below."""
        return self.bottom.value is not None and self.bottom.value.bit_count() == 1


def evaluate(builder: Builder, node: g.Node, operands: Sequence[Array]) -> Array | None:
    """The node's elements, or None if sizes cannot express them."""
    if any(x.dtype not in (*_WHOLE, *_EXACT_BELOW) for x in (node, *node.operands)):
        return None
    try:
        lifted = [_each(_lift, x) for x in operands]
        match node.primitive:
            case g.Reshape() | g.Transpose() | g.Broadcast() | g.Slice() | g.Concat():
                return evaluate_node(node, lifted, {})
            case g.Gather() if all(x.dtype != object for x in operands[1:]):
                return evaluate_node(node, [lifted[0], *operands[1:]], {})
            case g.Scatter(None) if all(x.dtype != object for x in operands[2:]):
                return evaluate_node(node, [*lifted[:2], *operands[2:]], {})
            case g.Cast(keep_bits=False):
                source = node.operands[0].dtype
                return _each(lambda x: _cast(builder, x, source, node.dtype), lifted[0])
            case g.Elementwise(op):
                dtype = node.operands[-1].dtype
                return _each(lambda *xs: _apply(builder, op, dtype, xs), *lifted)
            case g.Reduce(op, axes) if not node.dtype.is_float:
                rows = np.moveaxis(lifted[0], axes, range(-len(axes), 0))
                result = np.empty(rows.shape[: -len(axes)], object)
                for place in np.ndindex(result.shape):
                    row = list(rows[place].flat) or [as_index(int(identity(op, node.dtype)))]
                    result[place] = reduce(lambda *xs: _apply(builder, op, node.dtype, xs), row)
                return result
    except _Inexpressible:
        pass
    return None


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    results = [function(*elements) for elements in zip(*(x.flat for x in arrays), strict=True)]
    return np.array(results, object).reshape(arrays[0].shape)


def _lift(element: Any) -> Index | _Ratio:
    if isinstance(element, Index | _Ratio):
        return element
    if not isinstance(element, np.floating):
        return as_index(int(element))
    if not np.isfinite(element) or Fraction(float(element)).denominator > _FINEST_FRACTION:
        raise _Inexpressible
    return _Ratio(*map(as_index, float(element).as_integer_ratio()))


def _cast(builder: Builder, x: Any, source: DType, target: DType) -> Index | _Ratio:
    if source.is_float:
        if target is DType.BOOL or (target.is_float and not x.exact):
            raise _Inexpressible
        x = _checked(builder, x, source)
        return x if target.is_float else _truncated(x.top, x.bottom)
    if target.is_float:
        return _Ratio(x, ONE)
    if x.value is not None:
        return as_index(int(np.array(x.value, source.numpy).astype(target.numpy)))
    return 1 - expr.equal(x, 0) if target is DType.BOOL else as_index(x)


def _apply(builder: Builder, op: Op, dtype: DType, operands: Sequence[Any]) -> Index | _Ratio:
    if dtype.is_float:
        return _apply_to_ratios(builder, op, dtype, operands)
    function = (_ON_BOOLS if dtype is DType.BOOL else _ON_INTEGERS).get(op)
    if function is None or any(len(x.terms) > _MAX_TERMS for x in operands):
        raise _Inexpressible
    result = function(*operands)
    if any(not dtype.lowest <= c <= dtype.highest for _, c in result.terms) and dtype.is_integer:
        raise _Inexpressible
    return result


def _apply_to_ratios(builder: Builder, op: Op, dtype: DType, operands: Sequence[Any]) -> _Ratio:
    a, b = operands[0], operands[-1]
    if op in (Op.FLOOR, Op.CEIL, Op.TRUNC):
        rounded = {Op.FLOOR: Index.__floordiv__, Op.CEIL: expr.ceil_divide, Op.TRUNC: _truncated}
        function: Any = rounded[op]
        return _Ratio(function(_checked(builder, a, dtype).top, a.bottom), ONE)
    if op not in (Op.ADD, Op.SUB, Op.MUL, Op.DIV) or not (a.exact and b.exact):
        raise _Inexpressible
    if op is Op.DIV and not expr.at_most(0 if b.top.value is None else 1, b.top):
        raise _Inexpressible
    left, right = _checked(builder, a, dtype).top * b.bottom, _checked(builder, b, dtype).top
    if op is Op.DIV:
        return _Ratio(left, right * a.bottom)
    top = a.top * right if op is Op.MUL else _ON_INTEGERS[op](left, right * a.bottom)
    return _Ratio(top, a.bottom * b.bottom)


def _checked(builder: Builder, x: _Ratio, dtype: DType) -> _Ratio:
    test = expr.less(expr.maximum(x.top, -x.top), _EXACT_BELOW[dtype])
    if test.value == 0:
        raise _Inexpressible
    builder.require(test, f"a size of {{}} is too large to compute in {dtype.numpy}", x.top)
    return x


def _truncated(a: Index, b: Index) -> Index:
    if b.value == 0:
        return b
    if b.value is not None and b.value < 0:
        return _truncated(-a, -b)
    if not expr.at_most(0, b):
        raise _Inexpressible
    return a if b is ONE else expr.maximum(a, 0) // b - expr.maximum(-a, 0) // b


def _power(a: Index, b: Index) -> Index:
    if b.value is None or not 0 <= b.value <= 4:
        raise _Inexpressible
    return expr.product([a] * b.value)


_ON_BOTH: dict[Op, Callable[..., Index]] = {
    Op.MAX: expr.maximum,
    Op.MIN: expr.minimum,
    Op.EQ: expr.equal,
    Op.NE: lambda a, b: 1 - expr.equal(a, b),
    Op.LT: expr.less,
    Op.LE: lambda a, b: expr.less(a, b + 1),
    Op.SELECT: expr.select,
}
_ON_BOOLS: dict[Op, Callable[..., Index]] = _ON_BOTH | {
    Op.NOT: lambda a: 1 - a,
    Op.AND: lambda a, b: a * b,
    Op.OR: expr.maximum,
    Op.XOR: _ON_BOTH[Op.NE],
}
_ON_INTEGERS: dict[Op, Callable[..., Index]] = _ON_BOTH | {
    Op.NEG: lambda a: -a,
    Op.ABS: lambda a: expr.maximum(a, -a),
    Op.ADD: lambda a, b: a + b,
    Op.SUB: lambda a, b: a - b,
    Op.MUL: lambda a, b: a * b,
    Op.DIV: _truncated,
    Op.REM: lambda a, b: b if b.value == 0 else a - _truncated(a, b) * b,
    Op.POW: _power,
}
