"""Functions of C's and Python's math libraries, from the scalar operators that there are."""

from __future__ import annotations

import math

from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.arithmetic import is_nan
from tenfuse.frontends.primitives import bitcast, cast, elementwise, where


def is_infinite(x: Tensor) -> Tensor:
    return elementwise(Op.EQ, elementwise(Op.ABS, x), math.inf) if x.dtype.is_float else x < x


def sign_bit(x: Tensor) -> Tensor:
    """Also set for -0.0."""
    return bitcast(x, DType[f"INT{8 * x.dtype.bytes}"]) < 0 if x.dtype.is_float else x < 0


def copy_sign(magnitude: Tensor, sign: Tensor) -> Tensor:
    size = elementwise(Op.ABS, magnitude)
    return where(sign_bit(sign), -size, size)


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """Python's a // b, which agrees with the remainder: 1.0 // 0.1 is 9. An integer // 0 is 0."""
    if not a.dtype.is_signed:
        return a / b
    rest = elementwise(Op.REM, a, b)
    borrow = cast(elementwise(Op.NE, rest, 0) & ((rest < 0) ^ (b < 0)), a.dtype)
    if not a.dtype.is_float:
        return a / b - borrow
    whole = elementwise(Op.ROUND, (a - rest) / b - borrow)
    whole = where(elementwise(Op.EQ, whole, 0), copy_sign(whole, a / b), whole)
    return where(elementwise(Op.EQ, b, 0), a / b, whole)


def power_by(x: Tensor, exponent: float) -> Tensor:
    """x ** exponent, by products and roots where NumPy or torch uses those."""
    if exponent in (1, 2, 3):
        return math.prod([x] * (int(exponent) - 1), start=x)
    if x.dtype.is_float and exponent in (-0.5, -1, -2):
        return 1.0 / power_by(x, -exponent)
    return elementwise(Op.SQRT, x) if exponent == 0.5 else elementwise(Op.POW, x, exponent)


def logarithm(x: Tensor, base: float) -> Tensor:
    """A whole power of the base gives a whole number, since results are often rounded down."""
    rough = elementwise(Op.LOG, x) * (1 / math.log(base))
    whole = elementwise(Op.ROUND, rough)
    return where(elementwise(Op.EQ, elementwise(Op.POW, base, whole), x), whole, rough)


def hypotenuse(a: Tensor, b: Tensor) -> Tensor:
    """Nothing overflows on the way."""
    a, b = elementwise(Op.ABS, a), elementwise(Op.ABS, b)
    long = elementwise(Op.MAX, a, b)
    ratio = elementwise(Op.MIN, a, b) / where(long > 0, long, 1.0)
    length = long * elementwise(Op.SQRT, ratio * ratio + 1.0)
    return where(is_infinite(a) | is_infinite(b), math.inf, length)


def extreme_number(combiner: Op, a: Tensor, b: Tensor) -> Tensor:
    """C's fmax or fmin: NaN only if both are."""
    return where(is_nan(a), b, where(is_nan(b), a, elementwise(combiner, a, b)))
