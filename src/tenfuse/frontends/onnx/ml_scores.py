"""What the models of `ai.onnx.ml` share: rows of features in, and scores and a label out.

The standard says little of two classes with one score. There this follows ONNX Runtime, which the
converters are written against.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.activations import sigmoid
from tenfuse.frontends.composites.indexing import select
from tenfuse.frontends.composites.normalization import softmax
from tenfuse.frontends.composites.reductions import arg_extreme
from tenfuse.frontends.onnx.registry import Call
from tenfuse.frontends.primitives import cast, concat, elementwise, gather, reduce, where

ML = "ai.onnx.ml"
ONLY_LABELS = "strings are supported only as labels that go straight to an output"


def as_rows(x: Tensor) -> Tensor:
    """A vector is one row."""
    if x.rank not in (1, 2):
        raise x.builder.error(f"the features must be a vector or a matrix, not of rank {x.rank}")
    return x if x.rank == 2 else views.reshape(x, (1, *x.shape))


def transformed(scores: Tensor, how: str) -> Tensor:
    match how:
        case "NONE":
            return scores
        case "LOGISTIC":
            return sigmoid(scores)
        case "SOFTMAX":
            return softmax(scores, [1])
        case "SOFTMAX_ZERO":
            return _softmax_of_nonzero(scores)
        case "PROBIT":
            return _probit(scores)
    raise scores.builder.error(f"there is no post_transform {how!r}")


def both_classes(score: Tensor, how: str, *, is_probability: bool) -> Tensor:
    """From the one column of the second class."""
    if how == "PROBIT" or (how == "LOGISTIC" and not is_probability):
        return transformed(concat([1 - score if how == "PROBIT" else -score, score], 1), how)
    return concat([1 - score if is_probability else -score, score], 1)


def best(scores: Tensor) -> Tensor:
    return arg_extreme(Op.MAX, scores, 1)


def is_above(score: Tensor, bound: float) -> Tensor:
    """The position of the class that one column of scores chooses."""
    return cast(select(score, 1, 0) > bound, DType.INT64)


def class_labels(call: Call, numbers: Sequence[int], strings: Sequence[str]) -> Array:
    """Strings that reach an output are numbers by now: see `frontends.onnx.labels`."""
    if strings and call.wants(0):
        raise UnsupportedError(ONLY_LABELS)
    if not (numbers or strings):
        raise call.builder.error("it has no class labels")
    return np.array(numbers or range(len(strings)), np.int64)


def label_at(position: Tensor, labels: Array) -> Tensor:
    if np.array_equal(labels, np.arange(len(labels))):
        return position
    return gather(position.builder.constant(labels), [position])


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    powers = elementwise(Op.EXP, scores - reduce(Op.MAX, scores, [1], keepdims=True))
    powers = where(elementwise(Op.ABS, scores) <= 1e-7, 0, powers)
    return powers / reduce(Op.ADD, powers, [1], keepdims=True)


def _probit(p: Tensor) -> Tensor:
    """By Winitzki's closed form of the inverse error function, as in ONNX's own reference."""
    x, a = 2 * p - 1, 0.147
    log = elementwise(Op.LOG, (1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + log / 2
    root = elementwise(Op.SQRT, elementwise(Op.SQRT, middle * middle - log / a) - middle)
    return where(x < 0, -root, root) * math.sqrt(2)
