"""Square brackets, and the functions that pick elements by index.

A key's integers, slices and Nones each make a view. Its arrays then gather, or scatter.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse import expr
from tenfuse.base.errors import InputError
from tenfuse.expr import ONE, ZERO, Index, Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.subscripts import coordinates, replace_slice
from tenfuse.frontends.numpy.array import TracedArray, lift, result_type, weak_type, writable
from tenfuse.frontends.numpy.registry import implements, unsupported
from tenfuse.frontends.numpy.selection import Selection
from tenfuse.frontends.numpy.stencils import written_over
from tenfuse.frontends.numpy.trace import Number, Trace, Traced, to_size
from tenfuse.frontends.primitives import gather, scatter

# For each axis of a view, its start and its step in the base, or None if the axis is new.
Origins = list[tuple[Index, int] | None]


@implements(operator.getitem)
def _read(trace: Trace, x: TracedArray, key: Any) -> Any:
    if _is_leading_mask(x, key):
        return Selection(trace, x, _parts(key)[0])
    view, arrays, origins = _locate(trace, x, key)
    if any(array is not None for array in arrays):
        trace.row_major &= arrays[0] is not None
        places = coordinates(view.tensor, arrays)
        # A computed scalar, such as an argmax, indexes as a number does, and so makes a view.
        if places[0].rank and not any(
            isinstance(part, np.ndarray | Sequence) for part in _parts(key)
        ):
            return x.viewed(
                lambda _: gather(view.tensor, places),
                lambda base, new: scatter(base, _in_base(places, origins), new),
            )
        return gather(view.tensor, places)
    has_ellipsis = any(part is ... for part in _parts(key))
    return view if view.ndim or has_ellipsis else view.tensor


def _is_leading_mask(x: TracedArray, key: Any) -> bool:
    """As in x[mask] and x[mask, :]."""
    mask, *rest = _parts(key) or (None,)
    if not (isinstance(mask, TracedArray) and mask.dtype == bool):
        return False
    whole = all(part is ... or (isinstance(part, slice) and part == slice(None)) for part in rest)
    return whole and mask.ndim + len(rest) <= x.ndim and mask.shape == x.shape[: mask.ndim]


@implements(operator.setitem)
def _write(trace: Trace, x: TracedArray, key: Any, value: Any) -> None:
    if x.is_scalar:
        raise InputError("a NumPy scalar cannot be assigned to")
    if isinstance(value, Selection) and _is_leading_mask(x, key):
        mask = _parts(key)[0]
        if (whole := value.under(mask, x.ndim - mask.ndim + 1)) is not None:
            aligned = mask[(..., *[None] * (x.ndim - mask.ndim))]
            x[...] = np.where(aligned, lift(trace, whole, x.dtype), x)
            return
    values = lift(trace, value, x.dtype)
    if _write_by_mask(trace, x, key, values):
        return
    view, arrays, origins = _locate(trace, x, key)
    if any(array is not None for array in arrays):
        _scatter(trace, x, _in_base(coordinates(view.tensor, arrays), origins), values, None)
    elif view.tensor.node is not values.tensor.node:  # `x[1:] += 1` has written already.
        view.store(values.tensor)


def _scatter(
    trace: Trace, x: TracedArray, places: Sequence[Tensor], values: TracedArray, combiner: Op | None
) -> None:
    updates = TracedArray(trace, gather(x.tensor, places))
    updates.store(values.tensor)
    x.store(scatter(x.tensor, places, updates.tensor, combiner))


def _in_base(places: Sequence[Tensor], origins: Origins) -> list[Tensor]:
    """A write goes straight to the array, so that a loop can make it in place."""
    pairs = zip(places, origins, strict=True)
    return [x if at == (ZERO, 1) else x * at[1] + at[0] for x, at in pairs if at]


def combine_at(trace: Trace, combiner: Op, x: TracedArray, key: Any, values: TracedArray) -> None:
    """As `np.add.at`: a place that is named twice takes both values."""
    view, arrays, origins = _locate(trace, x, key)
    if all(array is None for array in arrays):
        raise unsupported("ufunc.at without an array of indices", "write x[key] += values")
    _scatter(trace, x, _in_base(coordinates(view.tensor, arrays), origins), values, combiner)


def _write_by_mask(trace: Trace, x: TracedArray, key: Any, values: TracedArray) -> bool:
    """x[mask] = number, or row, is a choice between the two, also with slices around the mask."""
    parts = _spelled_out(trace, x, key)
    arrays = [n for n, part in enumerate(parts) if isinstance(part, TracedArray)]
    if len(arrays) != 1 or (mask := parts[arrays[0]]).dtype != bool:
        return False
    before, after = parts[: arrays[0]], parts[arrays[0] + 1 :]
    view = x[(*before, ..., *after)]
    first = sum(part is None or isinstance(part, slice) for part in before)
    if mask.shape != view.shape[first : first + mask.ndim]:
        raise InputError(f"a mask of shape {mask.shape} does not fit an array of shape {x.shape}")
    if values.ndim > view.ndim - first - mask.ndim:
        return False
    aligned = mask[(..., *[None] * (view.ndim - first - mask.ndim))]
    view.store(lift(trace, np.where(aligned, values, view)).tensor)
    return True


def _locate(
    trace: Trace, x: TracedArray, key: Any
) -> tuple[TracedArray, list[Tensor | None], Origins]:
    """The view that the key's basic parts select, and the array, if any, for each of its axes."""
    parts = _spelled_out(trace, x, key)
    arrays: list[Tensor | None] = []
    origins: Origins = []
    advanced = any(isinstance(part, TracedArray) for part in parts)
    x = x.viewed(lambda base: base, lambda _, value: value, keeps_order=True)
    for part in parts:
        axis = len(arrays)
        if part is None:
            x = with_shape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
            arrays.append(None)
            origins.append(None)
        elif isinstance(part, slice):
            start, length, step = _range(x, axis, part)
            x = _part(x, axis, start, length, step)
            arrays.append(None)
            origins.append((start, step))
        elif isinstance(part, TracedArray):
            found = _positions(x, axis, part) if part.dtype == bool else [part.tensor]
            arrays += found
            origins += [(ZERO, 1)] * len(found)
        else:
            extent = x.shape[axis]
            if isinstance(extent, Traced):
                message = "index {} is out of bounds for an axis of size {}"
                needed, size = to_size(~part if part < 0 else part), to_size(extent)
                trace.builder.require(expr.less(needed, size), message, to_size(part), size)
            elif not -extent <= part < extent:
                raise InputError(f"index {part} is out of bounds for an axis of size {extent}")
            position = part + extent if part < 0 else part
            if advanced:  # Beside arrays, a number is one too, and so moves their axes.
                arrays.append(trace.builder.sizes(to_size(position)))
                origins.append((ZERO, 1))
            else:
                x = _part(x, axis, to_size(position), ONE, 1)
                x = with_shape(x, x.shape[:axis] + x.shape[axis + 1 :])
    return x, arrays, origins


def _positions(x: TracedArray, axis: int, mask: Any) -> list[Tensor]:
    if not mask.ndim:
        raise unsupported("indexing with True or False", "add the axis with None")
    for have, want in zip(mask.tensor.shape, x.tensor.shape[axis:], strict=False):
        x.tensor.builder.same(have, want, "a mask of size {} does not fit an axis of size {}")
    return [positions.tensor for positions in mask.nonzero()]


def _spelled_out(trace: Trace, x: TracedArray, key: Any) -> list[Any]:
    """The key with slices for its ellipsis, and positions for the masks that are constant."""
    parts: list[Any] = []
    checked: dict[int, Any] = {}
    for part in _parts(key):
        if isinstance(part, bool | np.bool_) and not isinstance(part, TracedArray):
            raise unsupported("indexing with True or False", "add the axis with None")
        if isinstance(part, TracedArray):
            parts.append(part)
        elif isinstance(part, np.ndarray | list | tuple | range):
            array = lift(trace, part, None if np.size(part) else np.intp)
            if array.dtype == bool:
                checked.update(enumerate(array.shape, len(parts)))
                parts.extend(lift(trace, positions) for positions in np.asarray(part).nonzero())
            else:
                parts.append(array)
        elif isinstance(part, float):
            raise InputError(f"the index {part} is a float; divide with // or round with int()")
        elif part is None or part is ... or isinstance(part, slice | Number):
            parts.append(part)
        else:
            parts.append(operator.index(part))
    widths = [_axes_taken(part) for part in parts]
    spare, dots = x.ndim - sum(widths), [n for n, part in enumerate(parts) if part is ...]
    if spare < 0 or len(dots) > 1:
        raise InputError(f"there are too many indices for an array of rank {x.ndim}")
    dot = dots[0] if dots else len(parts)
    for number, size in checked.items():
        if size != (extent := x.shape[sum(widths[:number]) + spare * (number > dot)]):
            raise InputError(f"a mask of size {size} does not fit an axis of size {extent}")
    around = [any(isinstance(p, TracedArray) for p in side) for side in (parts[:dot], parts[dot:])]
    indexed = [any(_indexes(p) for p in side) for side in (parts[:dot], parts[dot + 1 :])]
    if dots and not spare and any(around) and all(indexed):
        raise unsupported("an ellipsis for no axes between indices", "leave it out")
    return [*parts[:dot], *[slice(None)] * spare, *parts[dot + 1 :]]


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _indexes(part: Any) -> bool:
    return part is not None and not isinstance(part, slice)


def _axes_taken(part: Any) -> int:
    if isinstance(part, TracedArray) and part.dtype == bool:
        return part.ndim
    return int(part is not None and part is not ...)


def sliced(x: TracedArray, axis: int, key: slice) -> TracedArray:
    return _part(x, axis, *_range(x, axis, key))


def _range(x: TracedArray, axis: int, key: slice) -> tuple[Index, Index, int]:
    """Bounds are clamped as in this call, under guards, so the sizes stay simple formulas."""
    trace = x._trace
    extent, step = x.tensor.shape[axis], 1 if key.step is None else operator.index(key.step)
    if step == 0:
        raise InputError("a slice's step cannot be zero")
    low, high = (ZERO, extent) if step > 0 else (-ONE, extent - 1)

    def larger(a: Index, b: Index) -> Index:
        if trace.never_negative(a - b):
            return a
        return b if trace.never_negative(b - a) else expr.maximum(a, b)

    def bound(value: Any, default: Index) -> Index:
        if value is None:
            return default
        if trace.never_negative(value := to_size(value)):
            return -larger(-value, -high)
        from_end = larger(value + extent, low)
        if trace.never_negative(-1 - value):
            return from_end
        return expr.select(expr.less(value, 0), from_end, expr.minimum(value, high))

    start, stop = map(bound, (key.start, key.stop), (low, high)[:: 1 if step > 0 else -1])
    distance = larger(stop - start if step > 0 else start - stop, ZERO)
    return start, (distance + abs(step) - 1) // abs(step), step


def _part(x: TracedArray, axis: int, start: Index, length: Index, step: int) -> TracedArray:
    start = ZERO if length is ZERO else start

    def write(base: Tensor, value: Tensor) -> Tensor:
        if not (base.builder.is_computed(start) or base.builder.is_computed(length)):
            spare = x._trace.example(4 * length - 3 * base.shape[axis])
            is_most = step == 1 and length is not base.shape[axis] and spare > 0
            fused = written_over(base, axis, start, value) if is_most else None
            return replace_slice(base, axis, start, step, value) if fused is None else fused
        places = [views.positions(base.builder, value.shape, n) for n in range(base.rank)]
        places[axis] = places[axis] * step + start
        return scatter(base, places, value)

    return x.viewed(
        lambda base: views.slice_axis(base, axis, start, length, step),
        write,
        keeps_order=axis == 0 and step == 1,
    )


def with_shape(x: TracedArray, shape: Any, *, certain: bool = True) -> TracedArray:
    dims = tuple(map(to_size, shape))
    return x.viewed(
        lambda base: views.reshape(base, dims),
        lambda base, value: views.reshape(value, base.shape),
        certain=certain,
        keeps_order=True,
    )


@implements(np.take)
def _take(
    trace: Trace, a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise"
) -> Any:
    x = lift(trace, a).ravel() if axis is None else lift(trace, a)
    axis = normalize_axis_index(axis or 0, x.ndim)
    places: Any = lift(trace, indices)
    places = places.astype(np.intp, casting="same_kind")
    if mode == "wrap":
        places = places % x.shape[axis]
    elif mode == "clip":
        places = np.clip(places, 0, x.shape[axis] - 1)
    elif mode != "raise":
        raise InputError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return x[(*[slice(None)] * axis, places)].tensor


def _along_axis(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != x.ndim:
        raise InputError("the indices must have the rank of the array")
    key = list(np.ix_(*(np.arange(size, like=x) for size in x.shape)))
    key[normalize_axis_index(axis, x.ndim)] = indices
    return tuple(key)


@implements(np.take_along_axis)
def _take_along_axis(trace: Trace, arr: Any, indices: Any, axis: int | None = -1) -> Any:
    x = lift(trace, arr).ravel() if axis is None else lift(trace, arr)
    return x[_along_axis(x, lift(trace, indices), axis or 0)]


@implements(np.put_along_axis)
def _put_along_axis(trace: Trace, arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    x = writable(arr).ravel() if axis is None else writable(arr)
    x[_along_axis(x, lift(trace, indices), axis or 0)] = values


@implements(np.put)
def _put(trace: Trace, a: Any, ind: Any, v: Any) -> None:
    flat, places = writable(a).flatten(), lift(trace, ind).ravel()
    flat[places] = np.resize(lift(trace, v, a.dtype), places.shape)
    a[...] = flat.reshape(a.shape)


@implements(np.choose)
def _choose(trace: Trace, a: Any, choices: Any) -> Any:
    dtype = result_type(trace, *choices)
    picks, *arms = np.broadcast_arrays(lift(trace, a), *(lift(trace, x, dtype) for x in choices))
    picks = np.where(picks < 0, len(arms), picks.astype(np.intp, casting="safe"))  # out of range
    return np.take_along_axis(np.stack(arms), picks[None], 0)[0]


@implements(np.copyto)
def _copyto(
    trace: Trace, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True
) -> None:
    weak = type(weak_type(trace, src)) is type
    values = lift(trace, src, result_type(trace, dst, src) if weak else None)
    writable(dst)[...] = np.where(where, values.astype(dst.dtype, casting=casting), dst)


@implements(np.ix_)
def _open_mesh(trace: Trace, *vectors: Any) -> tuple[Any, ...]:
    lifted = [lift(trace, x) for x in vectors]
    if any(x.dtype == bool or x.ndim != 1 for x in lifted):
        raise unsupported("np.ix_ of masks or matrices", "give it vectors of integers")
    axes = range(len(lifted))
    return tuple(
        x[tuple(slice(None) if n == own else None for n in axes)] for own, x in enumerate(lifted)
    )


@implements(np.ravel_multi_index)
def _ravel_multi_index(trace: Trace, multi_index: Any, dims: Sequence[Any]) -> Any:
    flat: Any = 0
    for place, size in zip(multi_index, dims, strict=True):
        flat = flat * size + _unravel_index(trace, place, (size,))[0]
    return flat


@implements(np.unravel_index)
def _unravel_index(trace: Trace, indices: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    # Taking them from a range is what refuses those that are out of it.
    count, flat = math.prod(shape), lift(trace, indices).astype(np.intp, casting="same_kind")
    flat = np.take(np.arange(count, like=flat), np.where(flat < 0, count, flat))
    return tuple(flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
