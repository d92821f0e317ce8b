"""Losses over class scores of [batch, classes, ...] and labels of [batch, ...]."""

from __future__ import annotations

from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.normalization import widen
from tenfuse.frontends.primitives import cast, elementwise, gather, reduce, where


def negative_log_likelihood(
    scores: Tensor, labels: Tensor, weights: Tensor | None, ignored: int | None, reduction: str
) -> Tensor:
    """`reduction` is "none", "sum" or "mean", which divides by the weights of the labels."""
    builder = scores.builder
    if reduction not in ("none", "sum", "mean"):
        raise builder.error(f"the reduction cannot be {reduction!r}")
    if not 0 < labels.rank == scores.rank - 1:
        raise builder.error(f"labels of rank {labels.rank} do not suit a rank of {scores.rank}")
    for axis, size in enumerate((scores.shape[0], *scores.shape[2:])):
        labels = views.conform(labels, axis, size, "there are {} scores for {} labels")
    counts = None if ignored is None else elementwise(Op.NE, labels, ignored)
    labels = labels if counts is None else where(counts, labels, 0)
    first, *others = (views.positions(builder, labels.shape, axis) for axis in range(labels.rank))
    losses = -gather(widen(scores), [first, labels, *others])
    shares = views.broadcast_to(builder.constant(1, losses.dtype), labels.shape)
    if weights is not None:
        shares = gather(cast(weights, losses.dtype), [labels])
        losses = losses * shares
    if counts is not None:
        losses, shares = where(counts, losses, 0.0), where(counts, shares, 0.0)
    if reduction != "none":
        losses = reduce(Op.ADD, losses, range(labels.rank))
    if reduction == "mean":
        losses = losses / reduce(Op.ADD, shares, range(labels.rank))
    return cast(losses, scores.dtype)
