"""Losses."""

from __future__ import annotations

from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.losses import negative_log_likelihood
from tenfuse.frontends.composites.normalization import log_softmax, widen
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.primitives import cast


@operator("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    return negative_log_likelihood(scores, labels, weights, ignore_index, reduction)


@operator("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Tensor]:
    logs = log_softmax(widen(scores), [1])
    loss = negative_log_likelihood(logs, labels, weights, ignore_index, reduction)
    return [cast(loss, scores.dtype), cast(logs, scores.dtype)]
