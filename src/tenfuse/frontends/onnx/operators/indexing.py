"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.base.dtypes import DType
from tenfuse.expr import Op, Shape
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import indexing
from tenfuse.frontends.composites.arithmetic import floor_mod
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.primitives import cast, gather, scatter, where

_COMBINERS = {"none": None, "add": Op.ADD, "mul": Op.MUL, "max": Op.MAX, "min": Op.MIN}
_ON_BOOLS = {"add": "max", "mul": "min"}


@operator("Gather")
def take(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.take(data, indices, axis)


@operator("GatherElements", since=11)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.take_along_axis(data, indices, axis)


@operator("GatherND", since=11)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return gather(data, indexing.by_tuples(data, indices, batch_dims)[0])


@operator("Scatter", since=9)
@operator("ScatterElements", since=11)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    places = indexing.along_axis(data, indices, axis)
    return _scattered(data, places, indices.shape, updates, reduction)


@operator("ScatterND", since=11)
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return _scattered(data, *indexing.by_tuples(data, indices), updates, reduction)


@operator("TensorScatter", since=24)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    builder, axis = cache.builder, views.axis_of(cache, axis)
    if axis == 0 or mode not in ("linear", "circular"):
        raise builder.error("the axis cannot be 0, and the mode must be linear or circular")
    shape = views.with_dim(cache.shape, axis, update.shape[views.axis_of(update, axis)])
    places = [views.positions(builder, shape, each) for each in range(cache.rank)]
    if starts is not None:
        places[axis] += _along(starts, cache, 0)
    if mode == "circular":
        places[axis] = floor_mod(places[axis], builder.sizes(cache.shape[axis]))
    return _scattered(cache, places, shape, update, "none")


@operator("ReverseSequence", since=10)
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    time = views.positions(x.builder, x.shape, views.axis_of(x, time_axis))
    length = _along(lengths, x, views.axis_of(x, batch_axis))
    return indexing.take_along_axis(x, where(time < length, length - 1 - time, time), time_axis)


def _along(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    """One integer for each position along an axis of `x`, shaped to broadcast with it."""
    shape = [dim if each == axis else 1 for each, dim in enumerate(x.shape)]
    return views.reshape(cast(vector, DType.INT64), shape)


def _scattered(
    data: Tensor, places: Sequence[Tensor], shape: Shape, updates: Tensor, reduction: str
) -> Tensor:
    if updates.rank != len(shape):
        raise data.builder.error(f"the updates must have rank {len(shape)}, not {updates.rank}")
    for axis, size in enumerate(shape):
        updates = views.conform(updates, axis, size, "there are {} places, but {} updates")
    if reduction == "mean":
        return indexing.scatter_mean(data, places, updates)
    if reduction not in _COMBINERS:
        raise data.builder.error(f"there is no reduction {reduction!r}")
    if data.dtype is DType.BOOL:
        reduction = _ON_BOOLS.get(reduction, reduction)
    return scatter(data, places, updates, _COMBINERS[reduction])
