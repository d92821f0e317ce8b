"""The linear models and the support vector machines of `ai.onnx.ml`. They compute in float32."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import support_vectors as svm
from tenfuse.frontends.onnx import ml_scores
from tenfuse.frontends.onnx.ml_scores import ML, as_rows, both_classes, transformed
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.primitives import cast, where

Floats = Sequence[float]


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return transformed(_linear(x, _matrix(coefficients, targets), intercepts), post_transform)


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Tensor,
    *,
    call: Call,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,  # how it was trained
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    labels = ml_scores.class_labels(call, classlabels_ints, classlabels_strings)
    x = as_rows(x)
    count = len(intercepts) or len(coefficients) // (x.shape[1].value or 1)
    count = count if intercepts or x.shape[1].value else len(labels)
    scores = _linear(x, _matrix(coefficients, count), intercepts)
    if (count, len(labels)) == (1, 2):
        both = both_classes(scores, post_transform, is_probability=post_transform != "LOGISTIC")
        return ml_scores.label_at(ml_scores.is_above(scores, 0), labels), both
    if count != len(labels):
        raise x.builder.error(f"it has {count} scores for {len(labels)} classes")
    return ml_scores.label_at(ml_scores.best(scores), labels), transformed(scores, post_transform)


@operator("SVMRegressor", domain=ML)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    if n_supports:
        vectors = _matrix(support_vectors, n_supports)
        x = svm.similarities(_features(x), vectors, kernel_type, kernel_params)
    score = _linear(x, _matrix(coefficients, 1), rho[:1])
    if one_class:
        return where(score > 0, x.builder.constant(1, score.dtype), -1)
    return transformed(score, post_transform)


@operator("SVMClassifier", domain=ML)
def svm_classifier(
    x: Tensor,
    *,
    call: Call,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """Without probabilities the scores are the pairs' decisions. The votes choose the label."""
    labels = ml_scores.class_labels(call, classlabels_ints, classlabels_strings)
    classes = len(labels)
    if not sum(vectors_per_class):
        scores = _linear(x, _matrix(coefficients, classes), rho[:1])
        label = ml_scores.label_at(ml_scores.best(scores), labels)
        return label, transformed(scores, post_transform)
    if len(vectors_per_class) != classes:
        raise x.builder.error(f"it has vectors of {len(vectors_per_class)} of {classes} classes")
    vectors = _matrix(support_vectors, sum(vectors_per_class))
    x = svm.similarities(_features(x), vectors, kernel_type, kernel_params)
    scores = _linear(x, svm.pair_weights(np.array(coefficients), vectors_per_class).T, rho)
    label = ml_scores.label_at(ml_scores.best(svm.votes(scores, classes)), labels)
    if prob_a and call.wants(1):
        scores = svm.probabilities(scores, np.array(prob_a), np.array(prob_b), classes)
    elif classes == 2:
        return label, both_classes(scores, post_transform, is_probability=False)
    return label, transformed(scores, post_transform)


def _features(x: Tensor) -> Tensor:
    return cast(as_rows(x), DType.FLOAT32)


def _matrix(values: Floats, rows: int) -> Array:
    return np.array(values, np.float32).reshape(rows, -1)


def _linear(x: Tensor, weights: Array, intercepts: Floats) -> Tensor:
    y = svm.similarities(_features(x), weights, "LINEAR", ())
    return y + x.builder.constant(np.array(intercepts, np.float32)) if intercepts else y
