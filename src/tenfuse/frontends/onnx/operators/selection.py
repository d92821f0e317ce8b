"""Operators whose results have a size that depends on values."""

from __future__ import annotations

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import selection
from tenfuse.frontends.composites.indexing import select, take
from tenfuse.frontends.composites.shaping import unsqueeze
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.primitives import elementwise


@operator("NonZero", since=9)
def nonzero(x: Tensor) -> Tensor:
    return selection.nonzero(x)


@operator("Compress", since=9)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """What the condition has beyond the axis is ignored."""
    if condition.rank != 1 or condition.dtype is not DType.BOOL:
        raise x.builder.error("the condition must be a vector of bools")
    x, axis = _along(x, axis)
    length = expr.minimum(condition.shape[0], x.shape[axis])
    return take(x, selection.true_positions(views.slice_axis(condition, 0, 0, length)), axis)


@operator("Unique", since=11)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    return selection.unique(*_along(x, axis), in_order=not sorted)


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    builder = boxes.builder
    if boxes.rank != 3 or scores.rank != 3:
        raise builder.error("the boxes and the scores must have rank 3")
    for axis, size in enumerate((scores.shape[0], scores.shape[2], expr.constant(4))):
        boxes = views.conform(boxes, axis, size, "the boxes need a size of {}, not of {}")
    a, b, c, d = (unsqueeze(select(boxes, 2, n), [1]) for n in range(4))
    if center_point_box:
        corners = [a - c / 2.0, a + c / 2.0, b - d / 2.0, b + d / 2.0]
    else:
        corners = [elementwise(op, *ends) for ends in ((a, c), (b, d)) for op in (Op.MIN, Op.MAX)]
    count = expr.ZERO if most is None else known.count(most, "the most boxes of a class")
    candidates = views.broadcast_to(builder.constant(True), scores.shape)
    if least_score is not None:
        candidates = scores > views.reshape(least_score, ())
    overlap = builder.constant(0, boxes.dtype) if overlap is None else views.reshape(overlap, ())
    return selection.suppress_overlaps(corners, scores, candidates, count, overlap)


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    if axis is None:
        return views.reshape(x, [expr.product(x.shape)]), 0
    return x, views.axis_of(x, axis)
