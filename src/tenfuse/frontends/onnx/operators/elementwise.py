"""Arithmetic, comparisons, logic, activations and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import activations, arithmetic, normalization
from tenfuse.frontends.composites.reductions import as_float
from tenfuse.frontends.onnx.registry import Call, element_type, operator
from tenfuse.frontends.primitives import bitcast, cast, elementwise, where

_SAME_NAME = "Abs Neg Sqrt Exp Expm1 Log Log1p Tanh Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh"
_UNARY = {name: Op[name.upper()] for name in f"{_SAME_NAME} Acosh Atanh Not".split()}
_UNARY["BitwiseNot"] = Op.NOT
_ROUNDING = {"Floor": Op.FLOOR, "Ceil": Op.CEIL, "Round": Op.ROUND}
_BINARY = {name: Op[name.upper()] for name in ("Add", "Mul", "Div", "And", "Or", "Xor")}
_BINARY |= {"BitwiseAnd": Op.AND, "BitwiseOr": Op.OR, "BitwiseXor": Op.XOR}
_BINARY |= {"Equal": Op.EQ, "Less": Op.LT, "LessOrEqual": Op.LE}
_MIRRORED = {"Greater": Op.LT, "GreaterOrEqual": Op.LE}
_VARIADIC = {"Max": Op.MAX, "Min": Op.MIN, "Sum": Op.ADD}
_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "Relu": activations.relu,
    "Sigmoid": activations.sigmoid,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "HardSwish": activations.hard_swish,
    "Mish": activations.mish,
    "Sign": arithmetic.sign,
    "IsNaN": arithmetic.is_nan,
    "Reciprocal": lambda x: 1 / x,
    "Erf": lambda x: cast(elementwise(Op.ERF, x if x.dtype.is_float else as_float(x)), x.dtype),
}
_FLOAT32_MAX = 3.4028234663852886e38


@operator(*_UNARY)
def unary(x: Tensor, *, call: Call) -> Tensor:
    return elementwise(_UNARY[call.op_type], x)


@operator(*_ROUNDING)
def rounding(x: Tensor, *, call: Call) -> Tensor:
    return x if x.dtype.is_integer else elementwise(_ROUNDING[call.op_type], x)


@operator(*_PLAIN)
def plain(x: Tensor, *, call: Call) -> Tensor:
    return _PLAIN[call.op_type](x)


@operator(*_BINARY)
def binary(a: Tensor, b: Tensor, *, call: Call) -> Tensor:
    return elementwise(_BINARY[call.op_type], a, b)


@operator("Sub")
def subtract(a: Tensor, b: Tensor) -> Tensor:
    return normalization.subtract(a, b)


@operator(*_MIRRORED)
def mirrored(a: Tensor, b: Tensor, *, call: Call) -> Tensor:
    return elementwise(_MIRRORED[call.op_type], b, a)


@operator(*_VARIADIC)
def variadic(first: Tensor, *rest: Tensor, call: Call) -> Tensor:
    return functools.reduce(functools.partial(elementwise, _VARIADIC[call.op_type]), rest, first)


@operator("Mean")
def mean(first: Tensor, *rest: Tensor) -> Tensor:
    return cast(sum(map(as_float, rest), as_float(first)) / (len(rest) + 1), first.dtype)


@operator("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    return arithmetic.power(base, exponent)


@operator("Mod", since=10)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return elementwise(Op.REM, a, b) if fmod else arithmetic.floor_mod(a, b)


@operator("BitShift", since=11)
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise x.builder.error(f"direction must be LEFT or RIGHT, not {direction!r}")
    return elementwise(Op.SHL if direction == "LEFT" else Op.SHR, x, count)


@operator("Where", since=9)
def choose(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return where(condition, then, otherwise)


@operator("IsInf", since=10)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return elementwise(Op.EQ, elementwise(Op.ABS, x), float("inf"))
    if detect_negative or detect_positive:
        return elementwise(Op.EQ, x, float("inf" if detect_positive else "-inf"))
    return views.broadcast_to(x.builder.constant(False), x.shape)


@operator("Clip", since=6)
def clip_by_attributes(
    x: Tensor, *, min: float = -_FLOAT32_MAX, max: float = _FLOAT32_MAX
) -> Tensor:
    return activations.clip(x, min, max)


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    low, high = (None if bound is None else views.reshape(bound, ()) for bound in (low, high))
    return activations.clip(x, low, high)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return activations.leaky_relu(x, alpha)


@operator("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return activations.leaky_relu(x, views.broadcast_to(slope, x.shape))


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(x, alpha)


@operator("Selu", since=6)
def selu(
    x: Tensor, *, alpha: float = 1.67326319217681885, gamma: float = 1.05070102214813232
) -> Tensor:
    return activations.elu(x, alpha, gamma)


@operator("Celu", since=12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(x, alpha, input_scale=1 / alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return activations.hard_sigmoid(x, alpha, beta)


@operator("Gelu", since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise x.builder.error(f"approximate must be none or tanh, not {approximate!r}")
    return activations.gelu(x, tanh=approximate == "tanh")


@operator("Swish", since=24)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.silu(x, alpha)


@operator("Shrink", since=9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    wide = as_float(x)
    return cast(where(wide < -lambd, wide + bias, where(wide > lambd, wide - bias, 0)), x.dtype)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused as types.
@operator("Cast", since=6)
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, element_type(to))


@operator("CastLike", since=15)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, like.dtype)


@operator("BitCast", since=26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_type(to)
    if x.dtype.bytes == dtype.bytes and DType.BOOL in (x.dtype, dtype):
        return cast(x, dtype)
    return bitcast(x, dtype)
