"""Ufuncs, and the other functions that work element by element.

NumPy itself resolves each ufunc's types, so promotion and weak scalars are its own.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import InputError
from tenfuse.expr import Op
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import activations, arithmetic, scalar_math
from tenfuse.frontends.composites.einsum import einsum
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.numpy.array import (
    TracedArray,
    lift,
    number_class,
    result_type,
    weak_type,
    writable,
    write_out,
)
from tenfuse.frontends.numpy.computed import ComputedNumber
from tenfuse.frontends.numpy.indexing import combine_at
from tenfuse.frontends.numpy.products import over_numbers
from tenfuse.frontends.numpy.reductions import COMBINERS, accumulate, combine
from tenfuse.frontends.numpy.registry import implements, unsupported
from tenfuse.frontends.numpy.trace import Trace
from tenfuse.frontends.primitives import cast, elementwise, where

Function = Callable[..., Tensor]


def _on(op: Op, bools: Op | None = None) -> Function:
    return lambda *xs: elementwise(bools if bools and xs[0].dtype is DType.BOOL else op, *xs)


def _on_floats(op: Op) -> Function:
    return lambda x: elementwise(op, x) if x.dtype.is_float else x


def _on_truth(op: Op) -> Function:
    return lambda *xs: elementwise(op, *(cast(x, DType.BOOL) for x in xs))


def _compare(op: Op, a: Tensor, b: Tensor) -> Tensor:
    """NumPy compares int64 with uint64 exactly, though no type holds both."""
    if a.dtype is b.dtype:
        return elementwise(op, a, b)
    by_sign = elementwise(op, *(cast(x >= 0, DType.INT8) for x in (a, b)))
    by_size = elementwise(op, cast(a, DType.UINT64), cast(b, DType.UINT64))
    return where((a < 0) | (b < 0), by_sign, by_size)


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    gap = where(elementwise(Op.EQ, a, b), 0.0, -elementwise(Op.ABS, a - b))
    return elementwise(Op.MAX, a, b) + elementwise(Op.LOG1P, elementwise(Op.EXP, gap))


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return where(x > 0, 1.0, where(x < 0, 0.0, where(arithmetic.is_nan(x), x, at_zero)))


_COMPARISONS: dict[Any, Function] = {
    np.equal: partial(_compare, Op.EQ),
    np.not_equal: partial(_compare, Op.NE),
    np.less: partial(_compare, Op.LT),
    np.less_equal: partial(_compare, Op.LE),
    np.greater: lambda a, b: _compare(Op.LT, b, a),
    np.greater_equal: lambda a, b: _compare(Op.LE, b, a),
}
_SAME_NAME = (
    "sqrt exp expm1 log log1p tanh sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh"
)
_UFUNCS: dict[Any, Function] = {
    **_COMPARISONS,
    **{getattr(np, name): _on(Op(name)) for name in _SAME_NAME.split()},
    **{getattr(np, name): _on_floats(Op(name)) for name in ("floor", "ceil", "trunc")},
    np.rint: _on_floats(Op.ROUND),
    np.add: _on(Op.ADD, Op.OR),
    np.subtract: operator.sub,
    np.multiply: _on(Op.MUL, Op.AND),
    np.divide: operator.truediv,
    np.floor_divide: scalar_math.floor_divide,
    np.remainder: arithmetic.floor_mod,
    np.fmod: _on(Op.REM),
    np.power: _on(Op.POW),
    np.float_power: _on(Op.POW),
    np.negative: operator.neg,
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.absolute: lambda x: elementwise(Op.ABS, x) if x.dtype.is_signed else x,
    np.fabs: _on(Op.ABS),
    np.sign: lambda x: arithmetic.sign(x) + 0,
    np.signbit: scalar_math.sign_bit,
    np.copysign: scalar_math.copy_sign,
    np.heaviside: _heaviside,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.cbrt: lambda x: scalar_math.copy_sign(elementwise(Op.POW, elementwise(Op.ABS, x), 1 / 3), x),
    np.exp2: lambda x: elementwise(Op.POW, 2.0, x),
    np.log2: partial(scalar_math.logarithm, base=2.0),
    np.log10: partial(scalar_math.logarithm, base=10.0),
    np.logaddexp: _log_add_exp,
    np.hypot: scalar_math.hypotenuse,
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
    np.maximum: _on(Op.MAX),
    np.minimum: _on(Op.MIN),
    np.fmax: partial(scalar_math.extreme_number, Op.MAX),
    np.fmin: partial(scalar_math.extreme_number, Op.MIN),
    np.isnan: arithmetic.is_nan,
    np.isinf: scalar_math.is_infinite,
    np.isfinite: lambda x: ~(scalar_math.is_infinite(x) | arithmetic.is_nan(x)),
    np.logical_and: _on_truth(Op.AND),
    np.logical_or: _on_truth(Op.OR),
    np.logical_xor: _on_truth(Op.XOR),
    np.logical_not: _on_truth(Op.NOT),
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
    np.left_shift: _on(Op.SHL),
    np.right_shift: _on(Op.SHR),
    np.matmul: partial(over_numbers, matmul),
    np.vecdot: partial(over_numbers, lambda *xs: einsum("...k,...k->...", xs)),
}
# These count only if the user has imported them.
_OF_SCIPY: dict[str, Function] = {"erf": _on(Op.ERF), "expit": activations.sigmoid}


def _function_of(ufunc: np.ufunc) -> Function | None:
    if ufunc is getattr(sys.modules.get("scipy.special"), ufunc.__name__, None):
        return _OF_SCIPY.get(ufunc.__name__)
    return _UFUNCS.get(ufunc)


@implements(np.ufunc)
def _ufunc(trace: Trace, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    name = ("np." if hasattr(np, ufunc.__name__) else "") + ufunc.__name__
    compute = _function_of(ufunc)
    if ufunc is np.divmod and method == "__call__" and not options:
        return np.floor_divide(*inputs), np.remainder(*inputs)
    (out,) = options.pop("out", (None,)) if compute else (None,)
    if method == "at" and ufunc in COMBINERS:
        return _at(trace, ufunc, *inputs)
    if method in ("reduce", "accumulate") and ufunc in COMBINERS:
        options.setdefault("axis", 0)
        function: Any = combine if method == "reduce" else accumulate
        result = function(ufunc, trace, *inputs, **options)
        return result if out is None else write_out(out, result.tensor)
    if compute is None or method not in ("__call__", "outer"):
        raise unsupported(name if method == "__call__" else f"{name}.{method}")
    if method == "outer":
        first, second = (lift(trace, x) for x in inputs)
        inputs = (first[(..., *[None] * second.ndim)], second)
    dtype, mask = options.pop("dtype", None), options.pop("where", True)
    casting = options.pop("casting", "same_kind")
    if options or (mask is not True and out is None):
        raise unsupported(f"{name} with {next(iter(options), 'where')}=", "do without it")

    kinds = [weak_type(trace, x) for x in inputs]
    if ufunc in _COMPARISONS and any(kind is int for kind in kinds) and _is_whole(*kinds):
        kinds = [_holding(x, *kinds) if k is int else k for x, k in zip(inputs, kinds, strict=True)]
    stored = None if out is None or np.isscalar(out) or isinstance(out, np.generic) else out.dtype
    *types, wanted = ufunc.resolve_dtypes(
        (*kinds, stored), signature=(*[None] * ufunc.nin, dtype), casting=casting
    )
    narrow = [lift(trace, x, each).tensor for x, each in zip(inputs, types, strict=True)]
    operands = [cast(x, x.dtype.arithmetic) for x in narrow]
    value = (partial(_power, inputs[1], wanted) if ufunc is np.power else compute)(*operands)
    value = cast(value, DType.of(wanted))
    if mask is not True:
        old = lift(trace, out).tensor
        value = where(lift(trace, mask, bool).tensor, cast(value, old.dtype), old)
    return TracedArray(trace, value) if out is None else write_out(out, value)


def _power(given: Any, dtype: np.dtype[Any], x: Tensor, exponent: Tensor) -> Tensor:
    """For a scalar 0.5 NumPy takes a square root, which shows at -0.0 and -inf."""
    is_number, takes_root = (
        number_class(given) in (int, float),
        dtype.itemsize > 2 and dtype.kind == "f",
    )
    if is_number and given < 0 and dtype.kind != "f":
        raise InputError("integers cannot be raised to negative powers; use a float")
    # A free number is compared under guards, so it meets the exact formulas that a fixed one does.
    for simple in (2, -1, *[0.5] * takes_root) if is_number else ():
        if given == simple:
            return scalar_math.power_by(x, simple)
    power = elementwise(Op.POW, x, exponent)
    if takes_root and not (is_number or exponent.rank):
        return where(elementwise(Op.EQ, exponent, 0.5), elementwise(Op.SQRT, x), power)
    return power


@implements(operator.pow)
def _power_of_scalars(trace: Trace, base: Any, exponent: Any) -> Tensor:
    dtype = result_type(trace, base, exponent)
    operands = (lift(trace, x, dtype).tensor for x in (base, exponent))
    return cast(
        elementwise(Op.POW, *(cast(x, x.dtype.arithmetic) for x in operands)), DType.of(dtype)
    )


def _at(trace: Trace, ufunc: np.ufunc, x: Any, key: Any, values: Any) -> None:
    # NumPy rounds to the array's type after each step, which only shows between kinds of types.
    types = (
        np.result_type(x.dtype, lift(trace, values).dtype),
        ufunc.reduce(np.ones(1, x.dtype)).dtype,
    )
    if x.dtype == bool or any((each.kind in "iu") != (x.dtype.kind in "iu") for each in types):
        raise unsupported(f"np.{ufunc.__name__}.at on these types", "give both one type of number")
    combine_at(trace, COMBINERS[ufunc], writable(x), key, lift(trace, lift(trace, values), x.dtype))


def _is_whole(*kinds: Any) -> bool:
    return all(kind is int or (kind is not float and kind.kind in "iu") for kind in kinds)


def _holding(number: Any, *kinds: Any) -> Any:
    """A Python int may be compared with an array whose type cannot hold it."""
    own = next((kind for kind in kinds if kind is not int), np.dtype(np.int64))
    if number_class(number) is int and np.iinfo(own).min <= number <= np.iinfo(own).max:
        return int
    return number.dtype if isinstance(number, TracedArray) else np.asarray(number).dtype


@implements(np.where)
def _where(trace: Trace, condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    dtype = result_type(trace, x, y)
    # Unlike a ufunc, np.where lets a Python int that does not fit wrap around.
    arms = (lift(trace, lift(trace, arm), dtype).tensor for arm in (x, y))
    return where(lift(trace, condition, bool).tensor, *arms)


@implements(np.clip)
def _clip(
    trace: Trace, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    x = lift(trace, a)
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if x.dtype.kind in "iu":
        low = None if number_class(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if number_class(high) is int and high >= np.iinfo(x.dtype).max else high
    result: Any = x.astype(result_type(trace, *(y for y in (x, low, high) if y is not None)))
    result = result if low is None else np.maximum(result, low)
    return result if high is None else np.minimum(result, high)


@implements(np.round, np.around)
def _round(trace: Trace, a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy()
    scale = 10.0 ** abs(operator.index(decimals))
    if decimals < 0:
        return (np.rint(a / scale) * scale).astype(a.dtype)
    return np.rint(a * scale) / scale if decimals else np.rint(a)


@implements(np.nan_to_num)
def _nan_to_num(
    trace: Trace, x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if x.dtype.kind != "f":
        return x.copy() if copy else x
    limits = np.finfo(x.dtype)
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    result = x.copy()
    for place, value in ((np.isnan(x), nan), (x == np.inf, high), (x == -np.inf, low)):
        result = np.where(place, lift(trace, value, x.dtype), result)
    return result if copy else write_out(x, result.tensor)


@implements(np.select)
def _select(trace: Trace, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result: Any = lift(trace, default, dtype := result_type(trace, *choicelist, default))
    for condition, choice in list(zip(condlist, choicelist, strict=True))[::-1]:
        result = np.where(condition, lift(trace, choice, dtype), result)
    return result


implements(np.real)(lambda trace, val: val)
implements(np.fix)(lambda trace, x: np.trunc(x))
implements(np.iscomplexobj)(lambda trace, x: False)
implements(np.isposinf)(lambda trace, x: x == np.inf)
implements(np.isneginf)(lambda trace, x: x == -np.inf)


@implements(np.isclose)
def _isclose(
    trace: Trace, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    b = b * 1.0 if isinstance(b, int | float) else lift(trace, b, result_type(trace, b, 1.0))
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@implements(np.allclose)
def _allclose(trace: Trace, a: Any, b: Any, **options: Any) -> Any:
    return ComputedNumber(trace, lift(trace, _isclose(trace, a, b, **options)).all().tensor)


@implements(np.array_equal)
def _array_equal(trace: Trace, a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if (a := lift(trace, a1)).shape != (b := lift(trace, a2)).shape:
        return False
    return ComputedNumber(trace, ((a == b) | (a != a) & (b != b) & equal_nan).all().tensor)
