"""The scalar operators, and what each means in NumPy. Generated code must agree with `apply`.

Operands share one type, but for the condition of `SELECT`. Integers wrap. Nothing traps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum

import numpy as np

from tenfuse.base.dtypes import Array, DType, Scalar


class Op(Enum):
    __hash__ = object.__hash__  # far quicker than that of Enum

    # Any number.
    NEG = "neg"
    ABS = "abs"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"  # integers truncate, and x / 0 is 0
    REM = "rem"  # has the dividend's sign; for integers x % 0 is 0
    POW = "pow"  # for integers a negative power is the exact result, truncated; 0 ** -n is 0
    FMA = "fma"  # a * b + c, which may round once or twice
    # Any type. MAX and MIN return NaN if either operand is NaN.
    MAX = "max"
    MIN = "min"
    EQ = "eq"
    NE = "ne"
    LT = "lt"
    LE = "le"
    SELECT = "select"
    # Integers and bool.
    NOT = "not"
    AND = "and"
    OR = "or"
    XOR = "xor"
    # Integers. A count outside the width shifts every bit out.
    SHL = "shl"
    SHR = "shr"
    # Floats.
    SQRT = "sqrt"
    EXP = "exp"
    EXPM1 = "expm1"
    LOG = "log"
    LOG1P = "log1p"
    TANH = "tanh"
    ERF = "erf"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    ASIN = "asin"
    ACOS = "acos"
    ATAN = "atan"
    ATAN2 = "atan2"
    SINH = "sinh"
    COSH = "cosh"
    ASINH = "asinh"
    ACOSH = "acosh"
    ATANH = "atanh"
    FLOOR = "floor"
    CEIL = "ceil"
    TRUNC = "trunc"
    ROUND = "round"  # halves go to the even neighbor

    def __repr__(self) -> str:
        return self.value


COMPARISONS = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE})
COMBINERS = frozenset({Op.ADD, Op.MUL, Op.MAX, Op.MIN})
_ANY_TYPE = COMPARISONS | {Op.MAX, Op.MIN, Op.SELECT}
_ANY_NUMBER = {Op.NEG, Op.ABS, Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM, Op.POW, Op.FMA}


def accepts(op: Op, dtype: DType) -> bool:
    if op in _ANY_TYPE:
        return True
    if op in _ANY_NUMBER:
        return dtype is not DType.BOOL
    if op in (Op.NOT, Op.AND, Op.OR, Op.XOR):
        return not dtype.is_float
    return dtype.is_integer if op in (Op.SHL, Op.SHR) else dtype.is_float


def identity(combiner: Op, dtype: DType) -> Scalar:
    """The result of combining nothing."""
    return {Op.ADD: 0, Op.MUL: 1, Op.MAX: dtype.lowest, Op.MIN: dtype.highest}[combiner]


def apply(op: Op, *operands: Array) -> Array:
    dtype = DType.of(operands[-1].dtype)
    if op is not Op.SELECT:
        operands = tuple(x.astype(dtype.arithmetic.numpy, copy=False) for x in operands)
    with np.errstate(all="ignore"):
        result = np.asarray(function_of(op)(*operands))
        return result if op in COMPARISONS else result.astype(dtype.numpy, copy=False)


def convert(x: Array, dtype: DType) -> Array:
    """A float becomes an integer by truncating to 64 bits, then wrapping like any integer.

    Where that has no answer (NaN, or beyond 64 bits) the result is some value of the type.
    """
    with np.errstate(all="ignore"):
        if dtype.is_integer and DType.of(x.dtype).is_float:
            wide = x.astype(np.float64)
            x = np.where(wide >= 2.0**63, wide - 2.0**64, wide).astype(np.int64)
        return x.astype(dtype.numpy, copy=False)


def function_of(op: Op) -> Callable[..., Array]:
    return _FUNCTIONS.get(op) or getattr(np, op.value)


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "u":
        return a**b
    if a.dtype.kind != "i":  # NumPy takes a root for a scalar 0.5, which differs at -0.0 and -inf.
        return np.where((b == 0.5) & ((a == 0) | np.isinf(a)), abs(a), a**b)
    return np.where(b >= 0, a ** np.maximum(b, 0), np.where(abs(a) == 1, a ** (b & 1), 0))


_FUNCTIONS: dict[Op, Callable[..., Array]] = {
    Op.NEG: np.negative,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.REM: np.fmod,
    Op.POW: _power,
    Op.FMA: lambda a, b, c: a * b + c,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.SELECT: np.where,
    Op.NOT: np.invert,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    Op.ROUND: np.rint,
}
