"""Operators that work element by element, and those that make a tensor from numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.expr.operators import convert
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import activations, arithmetic, scalar_math
from tenfuse.frontends.primitives import bitcast, cast, elementwise, where
from tenfuse.frontends.torch.registry import Call, implements, numbers
from tenfuse.frontends.torch.tensors import dtype_of


def _promoting(function: Callable[..., Tensor], *names: str) -> None:
    """All arguments are operands, which take the result's type."""
    implements(*names)(
        lambda call, *xs: function(*(x if x is None else call.operand(x) for x in xs))
    )


def _scaling(function: Callable[[Tensor, Tensor], Tensor], *names: str) -> None:
    implements(*names)(lambda call, x, by: function(call.operand(x), call.factor(by)))


def _both(name: str) -> tuple[str, str]:
    return f"{name}.Tensor", f"{name}.Scalar"


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    return a & b if a.dtype is DType.BOOL else a * b


def _rounding(op: Op, x: Tensor) -> Tensor:
    return elementwise(op, x) if x.dtype.is_float else x


_SAME_NAME = """
    neg sqrt exp expm1 log log1p tanh erf sin cos tan asin acos atan atan2
    sinh cosh asinh acosh atanh
"""
_DEFAULTS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(elementwise, Op(name)) for name in _SAME_NAME.split()},
    **{name: partial(_rounding, Op(name)) for name in ("floor", "ceil", "trunc", "round")},
    "abs": lambda x: elementwise(Op.ABS, x) if x.dtype.is_signed else x,
    "sign": lambda x: where(arithmetic.is_nan(x), 0, arithmetic.sign(x)),
    "reciprocal": lambda x: 1.0 / x,
    "rsqrt": partial(scalar_math.power_by, exponent=-0.5),
    "exp2": partial(elementwise, Op.POW, 2.0),
    "log2": partial(scalar_math.logarithm, base=2.0),
    "log10": partial(scalar_math.logarithm, base=10.0),
    "hypot": scalar_math.hypotenuse,
    "maximum": partial(elementwise, Op.MAX),
    "minimum": partial(elementwise, Op.MIN),
    "fmax": partial(scalar_math.extreme_number, Op.MAX),
    "fmin": partial(scalar_math.extreme_number, Op.MIN),
    **dict.fromkeys(("bitwise_not", "logical_not"), operator.invert),
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    **dict.fromkeys(("clamp", "hardtanh"), activations.clip),
    "relu": activations.relu,
    "sigmoid": activations.sigmoid,
    "silu": activations.silu,
}
_OF_TWO: dict[str, Callable[..., Tensor]] = {
    "fmod": partial(elementwise, Op.REM),
    "remainder": arithmetic.floor_mod,
    "copysign": scalar_math.copy_sign,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "__lshift__": partial(elementwise, Op.SHL),
    "__rshift__": partial(elementwise, Op.SHR),
}
for _name, _function in _DEFAULTS.items():
    _promoting(_function, f"{_name}.default")
for _name, _function in _OF_TWO.items():
    _promoting(_function, *_both(_name))
_promoting(activations.clip, "clamp.Tensor")
_scaling(_multiply, *_both("mul"))
_scaling(operator.truediv, *_both("div"), "true_divide.Tensor")  # from resizing to a free size
_scaling(scalar_math.floor_divide, "floor_divide.default")
_scaling(activations.leaky_relu, "leaky_relu.default")
_promoting(_OF_TWO["__lshift__"], "bitwise_left_shift.Tensor", "bitwise_left_shift.Tensor_Scalar")
_promoting(_OF_TWO["__rshift__"], "bitwise_right_shift.Tensor", "bitwise_right_shift.Tensor_Scalar")

implements("isnan.default")(lambda call, x: arithmetic.is_nan(x))
implements("isinf.default")(lambda call, x: scalar_math.is_infinite(x))
implements("signbit.default")(lambda call, x: scalar_math.sign_bit(x))
implements("gelu.default")(lambda call, x, form: activations.gelu(x, tanh=form == "tanh"))
implements("elu.default")(lambda call, x, *settings: activations.elu(x, *numbers(settings)))
implements("where.self")(
    lambda call, test, *arms: where(cast(test, DType.BOOL), *map(call.tensor, arms))
)


def _scaled_sum(op: Op, call: Call, a: Any, b: Any, alpha: Any) -> Tensor:
    a, b = call.operand(a), call.operand(b)
    b = b if alpha == 1 else _multiply(b, call.operand(alpha))
    return elementwise(Op.OR if a.dtype is DType.BOOL else op, a, b)


implements(*_both("add"))(partial(_scaled_sum, Op.ADD))
implements(*_both("sub"))(partial(_scaled_sum, Op.SUB))


@implements("div.Tensor_mode", "div.Scalar_mode")
def _divide(call: Call, a: Any, b: Any, rounding: str | None) -> Tensor:
    a, b = call.operand(a), call.factor(b)
    if rounding == "floor":
        return scalar_math.floor_divide(a, b)
    quotient = call.tensor(a / b) if b.rank else a / b
    return _rounding(Op.TRUNC, quotient) if rounding else quotient


@implements("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _power(call: Call, base: Any, exponent: Any) -> Tensor:
    if call.dtype is DType.BOOL:
        return call.operand(base) | ~call.operand(exponent)
    # Except in float16, torch takes a root for the power 0.5, which shows at -0.0 and -inf.
    if isinstance(exponent, Tensor) or (call.dtype is DType.FLOAT16 and abs(exponent) == 0.5):
        return elementwise(Op.POW, call.operand(base), call.operand(exponent))
    if call.dtype.is_float:
        exponent = convert(np.asarray(exponent), call.dtype).item()
    return scalar_math.power_by(call.operand(base), exponent)


@implements("round.decimals")
def _round(call: Call, x: Tensor, decimals: int) -> Tensor:
    x, scale = call.operand(x), math.pow(10, abs(decimals))
    if decimals < 0:
        return elementwise(Op.ROUND, x / scale) * scale
    return elementwise(Op.ROUND, x * scale) / scale


def _compare(op: Op, swap: bool, call: Call, *operands: Any) -> Tensor:
    given = [x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in call.node.args]
    kinds = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    common = dtype_of(torch.result_type(*(kinds.get(type(x), x) for x in given)))
    return elementwise(op, *(call.tensor(x, common) for x in operands[:: -1 if swap else 1]))


for _name in ("eq", "ne", "lt", "le"):
    implements(*_both(_name))(partial(_compare, Op(_name), False))
implements(*_both("gt"))(partial(_compare, Op.LT, True))
implements(*_both("ge"))(partial(_compare, Op.LE, True))


@implements(
    "_to_copy.default",
    "prims.convert_element_type.default",
    "clone.default",
    "alias.default",
    "lift_fresh_copy.default",
    "scalar_tensor.default",
)
def _same_values(call: Call, x: Any, *_: Any) -> Tensor:
    return call.tensor(x)


@implements("full.default", "full_like.default", "fill.Scalar", "fill.Tensor", "copy.default")
def _fill(call: Call, like: Any, value: Any, *_: Any) -> Tensor:
    if isinstance(value, Tensor) and value.rank > len(call.shape):
        value = views.reshape(value, value.shape[value.rank - len(call.shape) :])
    return call.filled(value)


implements("empty.memory_format", "empty_permuted.default", "empty_strided.default")(
    lambda call, *_: call.filled(0)
)
implements("view.dtype")(lambda call, x, _: bitcast(x, call.dtype))


@implements("arange.start_step")
def _arange(call: Call, start: Any, end: Any, step: Any, *_: Any) -> Tensor:
    wide = DType.FLOAT64 if call.dtype.is_float else DType.INT64
    if all(isinstance(x, int) for x in (start, step)):
        wide = DType.INT64
    values = cast(call.builder.iota(call.shape[0]), wide)
    values = values if step == 1 else values * call.tensor(step, wide)
    return values if start == 0 else values + call.tensor(start, wide)


implements("prims.iota.default")(
    lambda call, _, start, step, *rest: _arange(call, start, None, step)
)
