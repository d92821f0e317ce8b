"""Functions that make, rearrange, join and split arrays. What is a view in NumPy is one here."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tenfuse import expr
from tenfuse.base.errors import InputError
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import resizing, shaping, subscripts
from tenfuse.frontends.composites.indexing import pad_from_itself, triangle
from tenfuse.frontends.numpy.array import TracedArray, lift, result_type
from tenfuse.frontends.numpy.indexing import sliced, with_shape
from tenfuse.frontends.numpy.picking import repeated
from tenfuse.frontends.numpy.registry import implements, unsupported
from tenfuse.frontends.numpy.trace import Number, Trace, to_size
from tenfuse.frontends.primitives import concat

implements(np.shape)(lambda trace, a: a.shape)
implements(np.ndim)(lambda trace, a: a.ndim)
implements(np.matrix_transpose)(lambda trace, x: x.mT)


@implements(np.size)
def _size(trace: Trace, a: Any, axis: Any = None) -> Any:
    return a.size if axis is None else math.prod(a.shape[along] for along in _tuple(axis))


@implements(np.result_type)
def _result_type(trace: Trace, *values: Any) -> Any:
    known = (x.example if isinstance(x, Number) else x for x in values)
    return np.result_type(*(x.dtype if isinstance(x, TracedArray) else x for x in known))


@implements(np.astype)
def _astype(
    trace: Trace, x: Any, dtype: Any, copy: bool = True, casting: Any = "unsafe", order: str = "K"
) -> Any:
    np.empty(0, x.dtype).astype(dtype, casting=casting)  # Raises as NumPy would.
    result = lift(trace, x, dtype)
    if result is x and not copy and order == "K":
        return x
    if not copy and order != "K":
        raise unsupported("astype with both order= and copy=False", "leave out one of them")
    result = _copy(trace, result, order)
    result.is_scalar = x.is_scalar
    return result


@implements(np.copy)
def _copy(trace: Trace, a: Any, order: str = "K") -> TracedArray:
    trace.row_major &= order != "F"
    result = TracedArray(trace, a.tensor)
    result.is_scalar, result.row_major = a.is_scalar, result.row_major or order == "C"
    return result


@implements(np.full_like)
def _full_like(
    trace: Trace, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None
) -> Any:
    fill = lift(trace, fill_value, a.dtype if dtype is None else dtype).tensor
    dims = a.shape if shape is None else _tuple(shape)
    result = TracedArray(trace, views.broadcast_to(fill, list(map(to_size, dims))))
    result.is_scalar = False
    return result


def _filled_like(fill: int, trace: Trace, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(trace, a, fill, dtype, shape=shape)


implements(np.zeros_like, np.empty_like)(partial(_filled_like, 0))
implements(np.ones_like)(partial(_filled_like, 1))


@implements(np.full)
def _full(trace: Trace, shape: Any, fill_value: Any, dtype: Any = None, **defaults: Any) -> Any:
    """NumPy sends this and the next here when given `like=`."""
    trace.row_major &= defaults.get("order") != "F"
    return _full_like(trace, lift(trace, fill_value), fill_value, dtype, shape=shape)


def _filled(fill: float, trace: Trace, shape: Any, dtype: Any = None, **defaults: Any) -> Any:
    return _full(trace, shape, fill, dtype, **defaults)


implements(np.zeros, np.empty)(partial(_filled, 0.0))
implements(np.ones)(partial(_filled, 1.0))


@implements(np.arange)
def _arange(trace: Trace, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(stop, TracedArray) and stop.dtype.kind in "iu":
        stop = trace.size(stop.as_size())
    if not all(isinstance(bound, int) for bound in (start, stop, step)):
        bounds = (x.pin() if isinstance(x, Number) else x for x in (start, stop, step))
        return lift(trace, np.arange(*bounds, dtype=dtype))
    distance = stop - start if step > 0 else start - stop
    count = to_size((distance + abs(step) - 1) // abs(step))
    count = count if trace.never_negative(count) else expr.maximum(count, 0)
    return lift(trace, TracedArray(trace, trace.builder.iota(count)) * step + start, dtype)


@implements(np.reshape)
def _reshape(trace: Trace, a: Any, shape: Any, order: str = "C") -> TracedArray:
    if order != "C":
        raise unsupported(f"order={order!r}", "x.T.reshape(shape[::-1]).T is order='F'")
    dims = list(_tuple(shape))
    if free := [axis for axis, dim in enumerate(dims) if dim < 0]:
        rest = math.prod(dim for axis, dim in enumerate(dims) if axis != free[0])
        if len(free) > 1 or rest == 0 or a.size % rest:
            raise InputError(f"cannot reshape {a.size} elements into the shape {tuple(dims)}")
        dims[free[0]] = a.size // rest
    return with_shape(a, dims, certain=a.is_contiguous)


implements(np.ravel)(lambda trace, a, order="C": _reshape(trace, a, a.size, order))


@implements(np.expand_dims)
def _expand_dims(trace: Trace, a: Any, axis: Any) -> TracedArray:
    rank, dims = a.ndim + len(_tuple(axis)), iter(a.shape)
    added = normalize_axis_tuple(axis, rank)
    return with_shape(a, [1 if n in added else next(dims) for n in range(rank)])


@implements(np.squeeze)
def _squeeze(trace: Trace, a: Any, axis: Any = None) -> TracedArray:
    asked = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    dropped = [n for n in asked if a.shape[n] == 1]
    if axis is not None and len(dropped) < len(asked):
        raise InputError("cannot squeeze an axis whose size is not 1")
    return with_shape(a, [dim for n, dim in enumerate(a.shape) if n not in dropped])


@implements(np.transpose)
def _transpose(trace: Trace, a: TracedArray, axes: Any = None) -> TracedArray:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    trace.row_major &= list(order) == sorted(order)
    back = np.argsort(order).tolist()
    return a.viewed(lambda x: views.transpose(x, order), lambda _, x: views.transpose(x, back))


@implements(np.swapaxes)
def _swapaxes(trace: Trace, a: Any, axis1: int, axis2: int) -> TracedArray:
    order = list(range(a.ndim))
    axis1, axis2 = normalize_axis_tuple((axis1, axis2), a.ndim, allow_duplicate=True)
    order[axis1], order[axis2] = axis2, axis1
    return _transpose(trace, a, order)


@implements(np.moveaxis)
def _moveaxis(trace: Trace, a: Any, source: Any, destination: Any) -> TracedArray:
    # An empty array whose sizes name its axes shows the order.
    named = np.moveaxis(np.empty(tuple(range(a.ndim)), "V0"), source, destination)
    return _transpose(trace, a, named.shape)


@implements(np.broadcast_to)
def _broadcast_to(trace: Trace, array: TracedArray, shape: Any) -> TracedArray:
    dims = list(map(to_size, _tuple(shape)))
    return array.viewed(lambda x: views.broadcast_to(x, dims), None)


@implements(np.broadcast_arrays)
def _broadcast_arrays(trace: Trace, *arrays: Any) -> tuple[TracedArray, ...]:
    lifted = [lift(trace, x) for x in arrays]
    dims = views.broadcast_shape(trace.builder, *(x.tensor.shape for x in lifted))
    return tuple(_broadcast_to(trace, x, list(map(trace.size, dims))) for x in lifted)


@implements(np.meshgrid)
def _meshgrid(trace: Trace, *vectors: Any, indexing: str = "xy", sparse: bool = False) -> Any:
    if indexing not in ("xy", "ij"):
        raise InputError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(vectors)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    grids: Sequence[Any] = [
        lift(trace, x).reshape([-1 if axis == own else 1 for axis in range(len(axes))])
        for x, own in zip(vectors, axes, strict=True)
    ]
    return tuple(x.copy() for x in (grids if sparse else _broadcast_arrays(trace, *grids)))


@implements(np.lib.stride_tricks.sliding_window_view)
def _windows(trace: Trace, x: TracedArray, window_shape: Any, axis: Any = None) -> TracedArray:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    trace.row_major = False
    for along, taps in zip(axes, _tuple(window_shape), strict=True):
        x = x.viewed(partial(views.window, axis=along, taps=to_size(taps)), None)
    return x


@implements(np.diagonal)
def _diagonal(trace: Trace, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    square = _moveaxis(trace, a, (axis1, axis2), (-2, -1))
    square = square[..., max(-offset, 0) :, max(offset, 0) :]
    length = to_size(min(square.shape[-2:]))
    return square.viewed(lambda x: subscripts.diagonal(x, length), None)


@implements(np.diag)
def _diag(trace: Trace, v: Any, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise InputError("np.diag takes a vector or a matrix")
    if v.ndim == 2:
        return _diagonal(trace, v, k)
    by_column = np.pad(v, (max(k, 0), max(-k, 0)))
    place = np.arange(by_column.size, like=v)
    return np.where(place - place[:, None] == k, by_column, v.dtype.type(0))


implements(np.diagflat)(lambda trace, v, k=0: _diag(trace, v.ravel(), k))


@implements(np.fill_diagonal)
def _fill_diagonal(trace: Trace, a: Any, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and any(size != a.shape[0] for size in a.shape)):
        raise InputError("np.fill_diagonal takes a matrix, or more axes of one size")
    places = np.ix_(*(np.arange(size, like=a) for size in a.shape))
    on_diagonal = reduce(operator.and_, (place == places[0] for place in places[1:]))
    values: Any = lift(trace, val, a.dtype)
    values = np.take(values, places[0], mode="wrap") if values.ndim else values
    np.copyto(a, values, where=on_diagonal)


@implements(np.resize)
def _resize(trace: Trace, a: Any, new_shape: Any) -> Any:
    if a.size == 0:
        return np.zeros_like(a, shape=new_shape)
    places = np.arange(math.prod(_tuple(new_shape)), like=a)
    return np.take(a, places, mode="wrap").reshape(new_shape).copy()


@implements(np.flip)
def _flip(trace: Trace, m: TracedArray, axis: Any = None) -> TracedArray:
    for along in range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim):
        m = sliced(m, along, slice(None, None, -1))
    return m


implements(np.flipud)(partial(_flip, axis=0))
implements(np.fliplr)(partial(_flip, axis=1))


@implements(np.rot90)
def _rot90(trace: Trace, m: TracedArray, k: int = 1, axes: Any = (0, 1)) -> TracedArray:
    first, second = normalize_axis_tuple(axes, m.ndim)
    for _ in range(k % 4):
        m = _swapaxes(trace, _flip(trace, m, second), first, second)
    return m


@implements(np.roll)
def _roll(trace: Trace, a: Any, shift: Any, axis: Any = None) -> Tensor:
    x: Tensor = a.ravel().tensor if axis is None else a.tensor
    shifts, axes = _tuple(shift), _tuple(axis or 0)
    for number in range(max(len(shifts), len(axes))):
        along, by = (
            normalize_axis_index(axes[number % len(axes)], x.rank),
            shifts[number % len(shifts)],
        )
        if extent := trace.size(x.shape[along]):
            # Told apart under guards, so that the usual shifts need no remainder.
            tail = by if 0 <= by <= extent else by + extent if -extent <= by < 0 else by % extent
            x = subscripts.rotate(x, along, to_size(tail))
    return views.reshape(x, a.tensor.shape)


@implements(np.repeat)
def _repeat(trace: Trace, a: Any, repeats: Any, axis: int | None = None) -> Any:
    x = a.ravel() if axis is None else a
    axis = normalize_axis_index(axis or 0, x.ndim)
    if isinstance(repeats, int | np.integer):
        return resizing.repeat(x.tensor, axis, to_size(repeats))
    if isinstance(repeats, TracedArray):
        return repeated(trace, x, repeats, axis)
    return np.take(x, np.repeat(np.arange(int(x.shape[axis])), np.asarray(repeats)), axis)


@implements(np.tile)
def _tile(trace: Trace, A: Any, reps: Any) -> Tensor:
    x, times = _at_least(len(_tuple(reps)), trace, A), list(map(to_size, _tuple(reps)))
    return shaping.tile(x.tensor, [*[1] * (x.ndim - len(times)), *times])


@implements(np.pad)
def _pad(
    trace: Trace, array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0
) -> Any:
    widths = np.broadcast_to(np.array(pad_width), (array.ndim, 2)).tolist()
    if min((min(pair) for pair in widths), default=0) < 0:
        raise InputError("a width to pad by cannot be negative")
    if mode not in ("constant", "edge", "wrap", "reflect"):
        raise unsupported(f"np.pad with mode={mode!r}", "compute the border, and np.concatenate it")
    x, fills = array.tensor, lift(trace, constant_values, array.dtype)
    for axis, (before, after) in enumerate(widths):
        if mode != "constant":
            x = pad_from_itself(x, axis, before, after, mode)
        elif fills.ndim:
            first, last = _broadcast_to(trace, fills, (array.ndim, 2))[axis]
            x = views.pad(views.pad(x, axis, before, 0, first.tensor), axis, 0, after, last.tensor)
        else:
            x = views.pad(x, axis, before, after, fills.tensor)
    return x


@implements(np.concatenate)
def _concatenate(trace: Trace, arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    parts = [lift(trace, x).ravel() if axis is None else lift(trace, x) for x in arrays]
    dtype = result_type(trace, *arrays) if dtype is None else dtype
    return concat([x.astype(dtype, casting="same_kind").tensor for x in parts], axis or 0)


@implements(np.append)
def _append(trace: Trace, arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return _concatenate(trace, (lift(trace, arr), lift(trace, values)), axis)


@implements(np.stack)
def _stack(trace: Trace, arrays: Any, axis: int = 0, *, dtype: Any = None) -> Tensor:
    return _concatenate(
        trace, [_expand_dims(trace, lift(trace, x), axis) for x in arrays], axis, dtype=dtype
    )


def _at_least(rank: int, trace: Trace, array: Any) -> TracedArray:
    x = lift(trace, array)
    return _expand_dims(trace, x, tuple(range(rank - x.ndim)))


implements(np.atleast_1d)(partial(_at_least, 1))
implements(np.atleast_2d)(partial(_at_least, 2))


@implements(np.atleast_3d)
def _atleast_3d(trace: Trace, array: Any) -> Any:
    x = _at_least(2, trace, array)
    return x[..., None] if x.ndim == 2 else x


@implements(np.vstack)
def _vstack(trace: Trace, tup: Any) -> Tensor:
    return _concatenate(trace, [_at_least(2, trace, x) for x in tup])


@implements(np.hstack)
def _hstack(trace: Trace, tup: Any) -> Tensor:
    parts = [_at_least(1, trace, x) for x in tup]
    return _concatenate(trace, parts, min(parts[0].ndim - 1, 1))


@implements(np.dstack)
def _dstack(trace: Trace, tup: Any) -> Tensor:
    return _concatenate(trace, [_atleast_3d(trace, x) for x in tup], 2)


@implements(np.column_stack)
def _column_stack(trace: Trace, tup: Any) -> Tensor:
    parts = [lift(trace, x) for x in tup]
    return _concatenate(trace, [x.reshape(x.size, 1) if x.ndim < 2 else x for x in parts], 1)


def _split(even: bool, trace: Trace, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    axis = normalize_axis_index(axis, ary.ndim)
    if isinstance(indices_or_sections, int | np.integer):
        count = operator.index(indices_or_sections)
        size, longer = ary.shape[axis] // count, int(ary.shape[axis] % count)
        if even and longer:
            raise InputError(f"a size of {ary.shape[axis]} does not split into {count} equal parts")
        indices_or_sections = [size * n + min(n, longer) for n in range(1, count)]
    bounds = [None, *indices_or_sections, None]
    return [sliced(ary, axis, slice(*pair)) for pair in itertools.pairwise(bounds)]


implements(np.split)(partial(_split, True))
implements(np.array_split)(partial(_split, False))
implements(np.vsplit)(partial(_split, True, axis=0))
implements(np.dsplit)(partial(_split, True, axis=2))
implements(np.hsplit)(
    lambda trace, ary, parts: _split(True, trace, ary, parts, min(ary.ndim - 1, 1))
)
implements(np.ediff1d)(lambda trace, ary: np.diff(ary.ravel()))


@implements(np.diff)
def _diff(
    trace: Trace, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    a = lift(trace, a)
    axis = normalize_axis_index(axis, a.ndim)
    edge = [1 if along == axis else size for along, size in enumerate(a.shape)]
    parts = [lift(trace, x) for x in (prepend, a, append) if x is not None]
    if n and len(parts) > 1:
        a = np.concatenate([x if x.ndim else _broadcast_to(trace, x, edge) for x in parts], axis)
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = difference(sliced(a, axis, slice(1, None)), sliced(a, axis, slice(-1)))
    return a


def _triangle(upper: bool, trace: Trace, m: Any, k: int = 0) -> Tensor:
    matrix = m if m.ndim > 1 else _broadcast_to(trace, m, m.shape * 2)
    return triangle(matrix.tensor, to_size(k), upper=upper)


implements(np.tril)(partial(_triangle, False))
implements(np.triu)(partial(_triangle, True))


def _tuple(value: Any) -> Sequence[Any]:
    several = isinstance(value, list | tuple | range | np.ndarray) and np.iterable(value)
    return tuple(value) if several else (value,)
