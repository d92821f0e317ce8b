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

from tenfuse.base.errors import InputError
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.subscripts import coordinates, replace_slice
from tenfuse.frontends.numpy.array import TracedArray, lift, result_type, weak_type, writable
from tenfuse.frontends.numpy.registry import implements, unsupported
from tenfuse.frontends.numpy.selection import Selection, size_shows
from tenfuse.frontends.numpy.trace import Number, Trace, to_size
from tenfuse.frontends.primitives import gather, scatter


@implements(operator.getitem)
def _read(trace: Trace, x: TracedArray, key: Any) -> Any:
    if _is_leading_mask(x, key):
        return Selection(trace, x, _parts(key)[0])
    view, arrays = _locate(trace, x, key)
    if any(array is not None for array in arrays):
        trace.row_major &= arrays[0] is not None
        places = coordinates(view.tensor, arrays)
        # A computed scalar, such as an argmax, indexes as a number does, and so makes a view.
        if places[0].rank and not any(
            isinstance(part, np.ndarray | Sequence) for part in _parts(key)
        ):
            return view.viewed(lambda x: gather(x, places), lambda x, new: scatter(x, places, new))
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
        new = lift(trace, value.under(mask, x.ndim - mask.ndim + 1), x.dtype)
        x[...] = np.where(mask[(..., *[None] * (x.ndim - mask.ndim))], new, x)
        return
    values = lift(trace, value, x.dtype)
    if _write_by_mask(trace, x, key, values):
        return
    view, arrays = _locate(trace, x, key)
    if any(array is not None for array in arrays):
        _scatter(trace, view, arrays, values, None)
    elif view.tensor.node is not values.tensor.node:  # `x[1:] += 1` has written already.
        view.store(values.tensor)


def _scatter(
    trace: Trace, view: TracedArray, arrays: Any, values: TracedArray, combiner: Op | None
) -> None:
    places = coordinates(view.tensor, arrays)
    updates = TracedArray(trace, gather(view.tensor, places))
    updates.store(values.tensor)
    view.store(scatter(view.tensor, places, updates.tensor, combiner))


def combine_at(trace: Trace, combiner: Op, x: TracedArray, key: Any, values: TracedArray) -> None:
    """As `np.add.at`: a place that is named twice takes both values."""
    view, arrays = _locate(trace, x, key)
    if all(array is None for array in arrays):
        raise unsupported("ufunc.at without an array of indices", "write x[key] += values")
    _scatter(trace, view, arrays, values, combiner)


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
        raise unsupported("assigning an array under a mask", "write x = np.where(mask, new, x)")
    aligned = mask[(..., *[None] * (view.ndim - first - mask.ndim))]
    view.store(lift(trace, np.where(aligned, values, view)).tensor)
    return True


def _locate(trace: Trace, x: TracedArray, key: Any) -> tuple[TracedArray, list[Tensor | None]]:
    """The view that the key's basic parts select, and the array, if any, for each of its axes."""
    parts = _spelled_out(trace, x, key)
    arrays: list[Tensor | None] = []
    advanced = any(isinstance(part, TracedArray) for part in parts)
    x = x.viewed(lambda base: base, lambda _, value: value, keeps_order=True)
    for part in parts:
        axis = len(arrays)
        if part is None:
            x = with_shape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
            arrays.append(None)
        elif isinstance(part, slice):
            x = sliced(x, axis, part)
            arrays.append(None)
        elif isinstance(part, TracedArray):
            if part.dtype == bool:
                raise size_shows()
            arrays.append(part.tensor)
        else:
            extent = x.shape[axis]
            if not -extent <= part < extent:
                raise InputError(f"index {part} is out of bounds for an axis of size {extent}")
            position = part + extent if part < 0 else part
            if advanced:  # Beside arrays, a number is one too, and so moves their axes.
                arrays.append(trace.builder.sizes(to_size(position)))
            else:
                x = _part(x, axis, position, 1, 1)
                x = with_shape(x, x.shape[:axis] + x.shape[axis + 1 :])
    return x, arrays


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
    """Bounds are clamped as in this call, under guards, so the sizes stay simple formulas."""
    extent, step = x.shape[axis], 1 if key.step is None else operator.index(key.step)
    if step == 0:
        raise InputError("a slice's step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(value: Any, default: Any) -> Any:
        if value is None:
            return default
        value = value if isinstance(value, Number) else operator.index(value)
        return max(value + extent, low) if value < 0 else min(value, high)

    start, stop = map(bound, (key.start, key.stop), (low, high)[:: 1 if step > 0 else -1])
    distance = max(stop - start if step > 0 else start - stop, 0)
    return _part(x, axis, start, (distance + abs(step) - 1) // abs(step), step)


def _part(x: TracedArray, axis: int, start: Any, length: Any, step: int) -> TracedArray:
    start, length = to_size(start), to_size(length)
    start = 0 if length.value == 0 else start
    return x.viewed(
        lambda base: views.slice_axis(base, axis, start, length, step),
        lambda base, value: replace_slice(base, axis, start, step, value),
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


@implements(np.unravel_index)
def _unravel_index(trace: Trace, indices: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    # Taking them from a range is what refuses those that are out of it.
    count, flat = math.prod(shape), lift(trace, indices).astype(np.intp, casting="same_kind")
    flat = np.take(np.arange(count, like=flat), np.where(flat < 0, count, flat))
    return tuple(flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
