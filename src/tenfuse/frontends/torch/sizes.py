"""Torch's symbolic numbers, which are SymPy expressions, as sizes and as scalar tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import torch

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.base.options import Dim
from tenfuse.expr import Index, Op, as_index
from tenfuse.frontends.builder import Builder, DimSpec, Tensor
from tenfuse.frontends.primitives import cast, elementwise
from tenfuse.frontends.torch.tensors import example

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# By the name of the expression's class. A test is 0 or 1.
_ON_SIZES: dict[str, Any] = {
    "Add": lambda *xs: expr.total(xs),
    "Mul": lambda *xs: expr.product(xs),
    "And": expr.minimum,
    "Max": expr.maximum,
    "Or": expr.maximum,
    "Min": expr.minimum,
    "Abs": lambda x: expr.maximum(x, -x),
    "Identity": lambda x: x,
    "Not": lambda x: 1 - x,
    "Equality": expr.equal,
    "Unequality": lambda a, b: 1 - expr.equal(a, b),
    "StrictLessThan": expr.less,
    "StrictGreaterThan": lambda a, b: expr.less(b, a),
    "LessThan": lambda a, b: expr.less(a, b + 1),
    "GreaterThan": lambda a, b: expr.less(b, a + 1),
}
_DIVISIONS: dict[str, Callable[..., Index]] = {
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "CeilDiv": expr.ceil_divide,
}
_ROUNDINGS: dict[str, Callable[..., Index]] = {
    "FloorToInt": operator.floordiv,
    "TruncToInt": operator.floordiv,
    "CeilToInt": expr.ceil_divide,
}
# A size times a fraction of such terms is exact in float64, so integers give the same result.
_LARGEST_TERM = 1 << 12
_ON_FLOATS = {
    "Add": Op.ADD,
    "Mul": Op.MUL,
    "Max": Op.MAX,
    "Min": Op.MIN,
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), Op.DIV),
    **dict.fromkeys(("Pow", "FloatPow"), Op.POW),
    **{f"OpaqueUnaryFn_{op.value}": op for op in (Op.SQRT, Op.EXP, Op.LOG)},
}


def numbers_in(value: Any) -> Iterator[Any]:
    """The expressions of a symbolic number, of a tensor's sizes, or of a list of those."""
    if isinstance(value, SYMBOLIC):
        yield value.node.expr
    elif isinstance(value, torch.Tensor | list | tuple):
        for part in value.shape if isinstance(value, torch.Tensor) else value:
            yield from numbers_in(part)


def free_dim(size: Any) -> DimSpec:
    if isinstance(size, int) or size.node.expr.is_Integer:
        return int(size)
    spelled = size.node.expr
    return Dim(spelled.name if spelled.is_Symbol else "", typical=example(size) or None)


class Sizes:
    """What each of torch's symbols stands for in one graph."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.symbols: dict[Any, Index] = {}

    def bind(self, pairs: list[tuple[Any, Index]]) -> None:
        """Learn from inputs, and check, that each expression has the size beside it."""
        for spelled, size in sorted(pairs, key=lambda pair: not pair[0].is_Symbol):
            if len(unknown := spelled.free_symbols - self.symbols.keys()) == 1:
                offset, multiple = spelled.as_coeff_Add()
                factor, symbol = multiple.as_coeff_Mul()
                if symbol in unknown and factor > 0:
                    self.symbols[symbol] = (size - int(offset)) // int(factor)
            self.builder.same(self.index(spelled), size, "torch traced a size of {}, but it is {}")

    def of(self, size: Any) -> Index:
        return self.index(size.node.expr) if isinstance(size, SYMBOLIC) else as_index(size)

    def index(self, spelled: Any) -> Index:
        kind = type(spelled).__name__
        if kind in ("BooleanTrue", "BooleanFalse"):
            return as_index(bool(spelled))
        if spelled.is_Integer:
            return as_index(int(spelled))
        if spelled in self.symbols:
            return self.builder.resolve(self.symbols[spelled])
        if kind in _ON_SIZES:
            return as_index(_ON_SIZES[kind](*map(self.index, spelled.args)))
        if kind in _DIVISIONS:
            dividend, divisor = map(self.index, spelled.args)
            if expr.at_most(0, divisor) or spelled.args[1].is_positive:
                return _DIVISIONS[kind](dividend, divisor)
        if kind in ("Pow", "PowByNatural") and spelled.args[1].is_Integer and spelled.args[1] >= 0:
            return expr.product([self.index(spelled.args[0])] * int(spelled.args[1]))
        if kind in _ROUNDINGS and (ratio := self._ratio(spelled.args[0])):
            return _ROUNDINGS[kind](*ratio)
        raise UnsupportedError(f"it needs the size {spelled}")

    def _ratio(self, spelled: Any) -> tuple[Index, Index] | None:
        """A float that is not negative, as in `n / 4` or `n * 0.5`, as a quotient of sizes."""
        factor, rest = spelled.as_coeff_Mul()
        kind = type(rest).__name__
        if kind == "IntTrueDiv" and factor == 1 and rest.args[1].is_positive:
            above, below = map(self.index, rest.args)
        elif kind == "ToFloat" and 0 < factor < math.inf:
            terms = float(factor).as_integer_ratio()
            if max(terms) > _LARGEST_TERM:
                return None
            above, below = self.index(rest.args[0]) * terms[0], as_index(terms[1])
        else:
            return None
        return (above, below) if rest.args[0].is_nonnegative or expr.at_most(0, above) else None

    def scalar(self, number: Any) -> Tensor:
        if isinstance(number, torch.SymFloat):
            return self._real(number.node.expr)
        whole = self.builder.sizes(self.of(number))
        return cast(whole, DType.BOOL) if isinstance(number, torch.SymBool) else whole

    def _real(self, spelled: Any) -> Tensor:
        kind = type(spelled).__name__
        if spelled.is_Number and math.isfinite(spelled):
            return self.builder.constant(float(spelled), DType.FLOAT64)
        if kind == "ToFloat":
            return self._real(spelled.args[0])
        if spelled.is_integer or kind not in _ON_FLOATS:
            return cast(self.builder.sizes(self.index(spelled)), DType.FLOAT64)
        op, parts = _ON_FLOATS[kind], list(map(self._real, spelled.args))
        if len(parts) == 1:
            return elementwise(op, *parts)
        return reduce(lambda a, b: elementwise(op, a, b), parts)
