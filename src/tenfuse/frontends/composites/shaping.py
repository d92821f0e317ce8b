"""Rearrangements that are views, with Python's and NumPy's rules for bounds and sizes."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse import expr
from tenfuse.expr import ONE, ZERO, Index, Size, as_index
from tenfuse.frontends import views
from tenfuse.frontends.builder import Builder, Tensor

# Exporters write "to the end" as the largest number of some type.
_ENDLESS = (1 << 31) - 1


def reshape_inferring(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """One size may be -1, for what the others leave."""
    builder, dims = x.builder, [x.builder.resolve(dim) for dim in shape]
    open_axes = [axis for axis, dim in enumerate(dims) if dim.value == -1]
    if len(open_axes) > 1:
        raise builder.error("only one size of a new shape can be -1")
    for axis in open_axes:
        have, others = expr.product(x.shape), expr.product(dims[:axis] + dims[axis + 1 :])
        if others is ZERO:
            raise builder.error("a size of -1 has no meaning beside a size of 0")
        quotient = expr.exact_quotient(have, others)
        dims[axis] = have // others if quotient is None else quotient
    return views.reshape(x, dims)


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    dropped = {views.axis_of(x, axis) for axis in axes}
    for axis in sorted(dropped):
        x = views.conform(x, axis, 1, "an axis to drop must have a size of {}, but has {}")
    return views.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`axes` are positions in the result."""
    rank, dims = x.rank + len(axes), iter(x.shape)
    added = {views.axis_of(x, axis, rank) for axis in axes}
    if len(added) < len(axes):
        raise x.builder.error(f"an axis comes twice in {list(axes)}")
    return views.reshape(x, [ONE if axis in added else next(dims) for axis in range(rank)])


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(views.axis_of(x, destination), order.pop(views.axis_of(x, source)))
    return views.transpose(x, order)


def flip(x: Tensor, axis: int) -> Tensor:
    size = x.shape[views.axis_of(x, axis)]
    return views.slice_axis(x, axis, size - 1, size, -1)


def slice_range(x: Tensor, axis: int, start: Size, stop: Size, step: int = 1) -> Tensor:
    """x[start:stop:step] along `axis`: negative bounds count from the end, and both are clamped."""
    builder, size = x.builder, x.shape[views.axis_of(x, axis)]
    if step == 0:
        raise builder.error("the step of a slice cannot be 0")
    low, high = (ZERO, size) if step > 0 else (as_index(-1), size - 1)
    first, last = (_bound(builder, as_index(end), size, low, high) for end in (start, stop))
    span = last - first if step > 0 else first - last
    span = span if builder.usually_at_most(0, span) else expr.maximum(span, 0)
    if abs(step) >= _ENDLESS:
        return views.slice_axis(x, axis, first, expr.minimum(span, 1))
    return views.slice_axis(x, axis, first, expr.ceil_divide(span, abs(step)), step)


def split(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    axis, parts, start = views.axis_of(x, axis), [], ZERO
    total, size = expr.total(lengths), x.shape[axis]
    x.builder.require(expr.equal(total, size), "the parts add up to {}, not to {}", total, size)
    for length in lengths:
        parts.append(views.slice_axis(x, axis, start, length))
        start += length
    return parts


def tile(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    if len(repeats) != x.rank:
        raise x.builder.error(f"a tensor of rank {x.rank} needs as many repeats")
    for axis, count in enumerate(map(as_index, repeats)):
        if count is not ONE:
            shape, spread = x.shape, unsqueeze(x, [axis])
            spread = views.broadcast_to(spread, views.with_dim(spread.shape, axis, count))
            x = views.reshape(spread, views.with_dim(shape, axis, count * shape[axis]))
    return x


def from_front(builder: Builder, position: Index, size: Index) -> Index:
    """A position that counts from the end if it is negative."""
    if builder.usually_at_most(0, position):
        return position
    if builder.usually_at_most(position, -1):
        return position + size
    return position + expr.less(position, 0) * size


def _bound(builder: Builder, bound: Index, size: Index, low: Index, high: Index) -> Index:
    if bound.value is not None and abs(bound.value) >= _ENDLESS and size.value is None:
        if abs(bound.value) < 1 << 62:
            builder.require(expr.less(size, _ENDLESS), "an axis of {} is too long to slice", size)
        return high if bound.value > 0 else low
    bound = from_front(builder, bound, size)
    if builder.usually_at_most(high, bound) and not expr.at_most(bound, high):
        return high
    bound = bound if builder.usually_at_most(low, bound) else expr.maximum(bound, low)
    return bound if builder.usually_at_most(bound, high) else expr.minimum(bound, high)
