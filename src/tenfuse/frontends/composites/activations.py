"""Activation functions. None overflows on the way to a finite result, and each keeps NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

from tenfuse.expr import Op
from tenfuse.frontends.builder import Operand, Tensor
from tenfuse.frontends.composites.normalization import widen
from tenfuse.frontends.primitives import cast, elementwise, where

Rest = ParamSpec("Rest")


def rounded_once(
    function: Callable[Concatenate[Tensor, Rest], Tensor],
) -> Callable[Concatenate[Tensor, Rest], Tensor]:
    """For a function of floats: its first operand is widened, and its result narrowed again."""

    @wraps(function)
    def widened(x: Tensor, /, *arguments: Rest.args, **keywords: Rest.kwargs) -> Tensor:
        return cast(function(widen(x), *arguments, **keywords), x.dtype)

    return widened


def relu(x: Tensor) -> Tensor:
    return elementwise(Op.MAX, x, 0)


def clip(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    """Where the bounds cross, `high` wins."""
    x = x if low is None else elementwise(Op.MAX, x, low)
    return x if high is None else elementwise(Op.MIN, x, high)


def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return where(x < 0, x * slope, x)


@rounded_once
def sigmoid(x: Tensor) -> Tensor:
    return 1.0 / (1.0 + elementwise(Op.EXP, -x))


@rounded_once
def silu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return x / (1.0 + elementwise(Op.EXP, x * -alpha))


@rounded_once
def hard_sigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    return clip(x * alpha + beta, 0.0, 1.0)


@rounded_once
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


@rounded_once
def softplus(x: Tensor) -> Tensor:
    return relu(x) + elementwise(Op.LOG1P, elementwise(Op.EXP, -elementwise(Op.ABS, x)))


@rounded_once
def softsign(x: Tensor) -> Tensor:
    return x / (1.0 + elementwise(Op.ABS, x))


@rounded_once
def mish(x: Tensor) -> Tensor:
    return x * elementwise(Op.TANH, softplus(x))


@rounded_once
def elu(x: Tensor, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Tensor:
    """SELU is this with a `scale`, and CELU with an `input_scale` of 1 / alpha."""
    return where(x < 0, elementwise(Op.EXPM1, x * input_scale) * alpha, x) * scale


@rounded_once
def gelu(x: Tensor, *, tanh: bool = False) -> Tensor:
    if tanh:
        root = math.sqrt(2 / math.pi)
        curve = elementwise(Op.TANH, x * (x * x * (0.044715 * root) + root))
    else:
        curve = elementwise(Op.ERF, x * math.sqrt(0.5))
    return x * (curve * 0.5 + 0.5)
