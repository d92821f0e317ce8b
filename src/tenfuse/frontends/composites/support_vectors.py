"""Support vector machines, with the layout and the probabilities of LIBSVM.

A classifier of k classes has one decision for each pair i < j, in lexical order. One above 0 is
a vote for i.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import Array
from tenfuse.expr import Index, Op
from tenfuse.frontends import control, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.activations import clip, sigmoid
from tenfuse.frontends.composites.arithmetic import power
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.composites.shaping import unsqueeze
from tenfuse.frontends.control import Tensors
from tenfuse.frontends.primitives import cast, contract, elementwise, reduce, where

_LEAST_PROBABILITY = 1e-7
_MOST_SWEEPS = 100
_TOLERANCE = 0.005


def similarities(x: Tensor, vectors: Array, kernel: str, parameters: Sequence[float]) -> Tensor:
    """Of each row to each vector."""
    gamma, offset, degree = parameters or (0, 0, 0)
    others = x.builder.constant(vectors, x.dtype)
    x = views.conform(x, 1, others.shape[1], "the model takes {} features, but a row has {}")
    if kernel == "RBF":
        # Expanding the square would make this a matrix product, but cancels far from the origin.
        apart = unsqueeze(x, [2]) - x.builder.constant(vectors.T.copy(), x.dtype)
        return elementwise(Op.EXP, reduce(Op.ADD, apart * apart, [1]) * -gamma)
    products = contract(x, "rf", others, "vf", "rv")
    match kernel:
        case "LINEAR":
            return products
        case "POLY":
            return power(products * gamma + offset, x.builder.constant(degree, x.dtype))
        case "SIGMOID":
            return elementwise(Op.TANH, products * gamma + offset)
    raise x.builder.error(f"there is no kernel {kernel!r}")


def pair_weights(coefficients: Array, per_class: Sequence[int]) -> Array:
    """[vector, pair], from k - 1 coefficients for each vector: one against each other class."""
    owner = np.repeat(np.arange(len(per_class)), per_class)[:, None]
    first, second = np.triu_indices(len(per_class), 1)
    own = coefficients.reshape(len(per_class) - 1, len(owner)).T
    return np.where(owner == first, own[:, second - 1], np.where(owner == second, own[:, first], 0))


def votes(decisions: Tensor, classes: int) -> Tensor:
    first, second = np.eye(classes)[np.array(np.triu_indices(classes, 1))]
    constant, dtype = decisions.builder.constant, decisions.dtype
    won = contract(cast(decisions > 0, dtype), "rp", constant(first - second, dtype), "pk", "rk")
    return won + constant(second.sum(0), dtype)


def probabilities(decisions: Tensor, slopes: Array, offsets: Array, classes: int) -> Tensor:
    """Platt's sigmoid for each pair, coupled by the second method of Wu, Lin and Weng.

    That minimizes p'Qp by sweeps over the classes. It stops early, so agreeing with LIBSVM takes
    its very steps and its rule for stopping, row by row.
    """
    builder, dtype = decisions.builder, decisions.dtype
    pairs = sigmoid(
        -(decisions * builder.constant(slopes, dtype) + builder.constant(offsets, dtype))
    )
    pairs = clip(pairs, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    number = np.zeros((classes, classes), np.int64)
    number[np.triu_indices(classes, 1)] = np.arange(len(slopes))
    both = take(views.transpose(pairs, [1, 0]), builder.constant(number + number.T), 0)
    i, j = (views.positions(builder, both.shape, axis) for axis in (0, 1))
    loses = where(i < j, 1 - both, where(j < i, both, 0))  # [i, j, row]
    diagonal = reduce(Op.ADD, loses * loses, [1])
    q = where(elementwise(Op.EQ, i, j), unsqueeze(diagonal, [1]), both * (both - 1))

    def residual(p: Tensor) -> Tensor:
        products = reduce(Op.ADD, q * p, [1])
        return reduce(Op.ADD, products * p, [0]) - products

    def is_settled(p: Tensor) -> Tensor:
        return ~(reduce(Op.MAX, elementwise(Op.ABS, residual(p)), [0]) >= _TOLERANCE / classes)

    def update(chosen: Index, carried: Tensors, _: Tensors) -> tuple[Tensors, Tensors]:
        (p,) = carried
        is_chosen = elementwise(Op.EQ, views.positions(builder, p.shape, 0), chosen)
        change = where(is_chosen, residual(p) / diagonal, 0)
        return [(p + change) / (1 + reduce(Op.ADD, change, [0]))], []

    def sweep(_: Index, carried: Tensors, __: Tensors) -> tuple[Tensors, Tensors]:
        p = carried[1]
        (swept,), _rows = control.loop(builder, expr.constant(classes), update, [p])
        p = where(is_settled(p), p, swept)
        return [reduce(Op.MAX, ~is_settled(p), [0]), p], []

    even = views.broadcast_to(builder.constant(1 / classes, dtype), diagonal.shape)
    most, start = expr.constant(max(_MOST_SWEEPS, classes)), [builder.constant(True), even]
    (_, p), _ = control.loop(builder, most, sweep, start, conditional=True)
    return views.transpose(p, [1, 0])
