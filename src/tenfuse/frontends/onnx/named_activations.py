"""Activations that an attribute names, as recurrent cells and fused operators do."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tenfuse.base.errors import UnsupportedError
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import activations
from tenfuse.frontends.composites.recurrent import Activation, tanh
from tenfuse.frontends.primitives import where

# Each function, with the defaults of the parameters that it takes.
_NAMED: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (activations.sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (activations.softplus, ()),
    "hardswish": (activations.hard_swish, ()),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "elu": (activations.elu, (1.0,)),
    "selu": (activations.elu, (1.67326319217681885, 1.05070102214813232)),
    "parametricsoftplus": (lambda x, a, b: activations.softplus(x * b) * a, (1.0, 1.0)),
    "thresholdedrelu": (lambda x, alpha: where(x > alpha, x, 0.0), (1.0,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, (1.0, 1.0)),
    "clip": (activations.clip, (-float("inf"), float("inf"))),
}


def named_activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    """Takes the next alpha and the next beta only if the function has such a parameter."""
    if name.lower() not in _NAMED:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    function, defaults = _NAMED[name.lower()]
    parameters = list(map(next, (alphas, betas), defaults))
    return lambda x: function(x, *parameters)
