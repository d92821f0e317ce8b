"""What NumPy and torch mean by square brackets: arrays as indices, and writes to a slice."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.expr import Op, Size
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.resizing import repeat
from tenfuse.frontends.composites.shaping import flip
from tenfuse.frontends.primitives import concat, elementwise, gather, where


def coordinates(x: Tensor, key: Sequence[Tensor | None]) -> list[Tensor]:
    """For x[key], where None is `:`, the position along each axis of every element taken.

    The arrays broadcast together. Their axes replace the indexed ones if those are neighbors,
    and else come first.
    """
    if len(key) > x.rank:
        raise x.builder.error(f"{len(key)} indices are too many for an array of rank {x.rank}")
    arrays = {axis: index for axis, index in enumerate(key) if index is not None}
    joint = views.broadcast_shape(x.builder, *(index.shape for index in arrays.values()))
    kept = [axis for axis in range(x.rank) if axis not in arrays]
    place = min(arrays) if max(arrays) - min(arrays) < len(arrays) else 0
    dims = [x.shape[axis] for axis in kept]
    shape = [*dims[:place], *joint, *dims[place:]]
    found = {
        axis: views.positions(x.builder, shape, number + len(joint) * (number >= place))
        for number, axis in enumerate(kept)
    }
    for axis, index in arrays.items():
        aligned = views.reshape(index, (*index.shape, *[1] * (len(kept) - place)))
        found[axis] = views.broadcast_to(aligned, shape)
    return [found[axis] for axis in range(x.rank)]


def replace_slice(x: Tensor, axis: int, start: Size, step: int, values: Tensor) -> Tensor:
    """`x` with `values` at start, start + step, ... along `axis`, all of which are inside it."""
    axis = views.axis_of(x, axis)
    length, extent = values.shape[axis], x.shape[axis]
    if length.value == 0:
        return x
    if step < 0:
        values = flip(values, axis)
        start, step = start + (length - 1) * step, -step
    if step == 1:
        after = views.slice_axis(x, axis, start + length, extent - start - length)
        return concat([views.slice_axis(x, axis, 0, start), values, after], axis)
    spread = views.pad(repeat(values, axis, step), axis, start, extent - start - length * step)
    offset = views.positions(x.builder, x.shape, axis) - x.builder.resolve(start)
    on_step = elementwise(Op.EQ, elementwise(Op.REM, offset, step), 0)
    return where(on_step & (offset >= 0) & (offset < length * step), spread, x)


def rotate(x: Tensor, axis: int, tail: Size) -> Tensor:
    """With the last `tail` elements along `axis` moved to the front."""
    rest = x.shape[axis] - tail
    return concat([views.slice_axis(x, axis, rest, tail), views.slice_axis(x, axis, 0, rest)], axis)


def diagonal(x: Tensor, length: Size) -> Tensor:
    """x[..., i, i] for each i below `length`."""
    shape = (*x.shape[:-2], length)
    places = [views.positions(x.builder, shape, axis) for axis in range(len(shape))]
    return gather(x, [*places, places[-1]])
