"""Functions that pick elements by their values, so that the result's size is a computed one."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.base.errors import InputError
from tenfuse.frontends.composites import selection
from tenfuse.frontends.numpy.array import TracedArray, lift, writable
from tenfuse.frontends.numpy.computed import require
from tenfuse.frontends.numpy.registry import implements, unsupported
from tenfuse.frontends.numpy.trace import Trace


@implements(np.flatnonzero)
def _flatnonzero(trace: Trace, a: Any) -> Any:
    return TracedArray(trace, selection.true_positions(lift(trace, a, bool).tensor))


@implements(np.nonzero)
def _nonzero(trace: Trace, a: Any) -> tuple[Any, ...]:
    if not a.ndim:
        raise InputError("np.nonzero needs an array with an axis; use np.atleast_1d")
    flat, places = _flatnonzero(trace, a), []
    for size in a.shape[:0:-1]:
        places.append(flat - (rest := flat // size) * size)
        flat = rest
    return flat, *reversed(places)


@implements(np.argwhere)
def _argwhere(trace: Trace, a: Any) -> Any:
    return np.stack(_nonzero(trace, a), 1) if a.ndim else _argwhere(trace, a[None])[:, :0]


@implements(np.compress)
def _compress(trace: Trace, condition: Any, a: Any, axis: int | None = None) -> Any:
    if np.ndim(condition) != 1:
        raise InputError("the condition of np.compress must be a vector")
    return np.take(lift(trace, a), _flatnonzero(trace, condition), axis)


@implements(np.extract)
def _extract(trace: Trace, condition: Any, arr: Any) -> Any:
    return np.take(lift(trace, arr), _flatnonzero(trace, condition))


@implements(np.putmask)
def _putmask(trace: Trace, a: Any, mask: Any, values: Any) -> None:
    new = np.resize(lift(trace, values, a.dtype), a.shape) if np.ndim(values) else values
    np.copyto(a, lift(trace, new, a.dtype), where=lift(trace, mask, bool).reshape(a.shape))


@implements(np.place)
def _place(trace: Trace, arr: Any, mask: Any, vals: Any) -> None:
    chosen = lift(trace, mask, bool).reshape(writable(arr).shape)
    new = np.take(lift(trace, vals, arr.dtype), chosen.cumsum() - 1, mode="wrap")
    np.copyto(arr, new.reshape(arr.shape), where=chosen)


@implements(np.delete)
def _delete(trace: Trace, arr: Any, obj: Any, axis: int | None = None) -> Any:
    x = lift(trace, arr).ravel() if axis is None else lift(trace, arr)
    axis = normalize_axis_index(axis or 0, x.ndim)
    if isinstance(obj, int | np.integer):  # One fewer is a size that Python knows.
        places = np.arange(x.shape[axis], like=x)
        return np.take(x, places[:-1] + (places[:-1] >= places[obj]), axis)
    kept = np.ones_like(x, bool, shape=x.shape[axis])
    kept[obj] = False
    return _compress(trace, kept, x, axis)


@implements(np.trim_zeros)
def _trim_zeros(trace: Trace, filt: Any, trim: str = "fb") -> Any:
    if filt.ndim != 1 or trim.lower() not in ("f", "b", "fb", "bf"):
        raise unsupported("np.trim_zeros of these", "give it a vector, and 'f', 'b' or 'fb'")
    places = np.arange(filt.size, like=filt)
    start = places.min(where=filt != 0, initial=filt.size) if "f" in trim.lower() else None
    stop = places.max(where=filt != 0, initial=-1) + 1 if "b" in trim.lower() else None
    return filt[start:stop]


def repeated(trace: Trace, x: Any, counts: Any, axis: int) -> Any:
    """Each element along the axis as often as its count says."""
    counts = np.broadcast_to(counts.astype(np.intp, casting="safe"), x.shape[axis])
    require(trace, np.all(counts >= 0), "np.repeat takes no negative count")
    # Each element's end moves all later places on by one.
    ends = np.bincount(counts.cumsum(), minlength=1)[:-1]
    return np.take(x, ends.cumsum(), axis)


@implements(np.unique)
def _unique(
    trace: Trace,
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    x, found = lift(trace, ar), list[Any]()
    if axis is None or x.ndim == 1:
        order = np.argsort(x, axis=None)
        ordered = x.ravel()[order] if return_index or return_inverse else np.sort(x, axis=None)
        before = np.pad(ordered, (1, 0))[:-1]
        differs = (ordered != before) & ((before == before) | (not equal_nan))
        opens = differs | (np.arange(x.size, like=x) == 0)
        starts, inverse = _flatnonzero(trace, opens), np.zeros_like(order)
        inverse[order] = opens.cumsum() - 1
        counts = np.append(starts, x.size)[1:] - starts
        found = [ordered[starts], order[starts], inverse.reshape(x.shape).copy(), counts]
    else:
        parts = selection.unique(x.tensor, normalize_axis_index(axis, x.ndim), in_order=False)
        found = [TracedArray(trace, part) for part in parts]
    wanted = (True, return_index, return_inverse, return_counts)
    results = tuple(part for part, is_wanted in zip(found, wanted, strict=True) if is_wanted)
    return results if len(results) > 1 else results[0]


@implements(np.union1d)
def _union(trace: Trace, ar1: Any, ar2: Any) -> Any:
    return _unique(trace, np.concatenate([lift(trace, ar1), lift(trace, ar2)], axis=None))


@implements(np.intersect1d)
def _intersection(trace: Trace, ar1: Any, ar2: Any) -> Any:
    own = _unique(trace, ar1)
    return own[np.isin(own, ar2)].astype(np.result_type(own, lift(trace, ar2)))


@implements(np.setdiff1d)
def _difference(trace: Trace, ar1: Any, ar2: Any) -> Any:
    own = _unique(trace, ar1)
    return own[np.isin(own, ar2, invert=True)]
