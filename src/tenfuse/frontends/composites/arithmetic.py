"""Arithmetic that the scalar operators do not have under the same meaning."""

from __future__ import annotations

from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends.builder import Operand, Tensor
from tenfuse.frontends.primitives import cast, elementwise, where


def sign(x: Tensor) -> Tensor:
    """Zeros and NaN stay as they are."""
    return where(x > 0, 1, where(x < 0, -1, x) if x.dtype.is_signed else x)


def is_nan(x: Tensor) -> Tensor:
    return elementwise(Op.NE, x, x)


def floor_mod(a: Tensor, b: Operand) -> Tensor:
    """The remainder with the divisor's sign. For integers x % 0 is 0."""
    rest = elementwise(Op.REM, a, b)
    if not a.dtype.is_signed:
        return rest
    below = (b if isinstance(b, Tensor) else where(rest < rest, rest, b)) < 0
    zero = where(below, -0.0, a.builder.constant(0, a.dtype)) if a.dtype.is_float else rest
    return where(elementwise(Op.EQ, rest, 0), zero, where((rest < 0) ^ below, rest + b, rest))


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """In the type of `base`, whatever that of `exponent`."""
    if base.dtype is exponent.dtype:
        wide = base.dtype
    elif not base.dtype.is_float:
        wide = DType.FLOAT64 if exponent.dtype.is_float else DType.INT64
    else:
        wide = base.dtype.arithmetic
    return cast(elementwise(Op.POW, cast(base, wide), cast(exponent, wide)), base.dtype)
