"""Histograms and counts. Each finds a bin for every element, and then adds to those bins."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tenfuse import expr
from tenfuse.base.errors import InputError
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.numpy.array import lift, result_type
from tenfuse.frontends.numpy.computed import require
from tenfuse.frontends.numpy.registry import implements, unsupported
from tenfuse.frontends.numpy.trace import Trace


def _totals(trace: Trace, bins: Any, count: Any, weights: Any) -> Any:
    totals = np.zeros_like(bins, np.intp if weights is None else float, shape=count)
    if weights is not None and lift(trace, weights).shape != bins.shape:
        raise InputError("the weights must have the shape of the elements")
    np.add.at(totals, bins, 1 if weights is None else lift(trace, weights, float))
    return totals


@implements(np.bincount)
def _bincount(trace: Trace, x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    x = lift(trace, x).astype(np.intp, casting="same_kind")
    if x.ndim != 1 or minlength < 0:
        raise InputError("np.bincount takes a vector, and a minlength that is not negative")
    count = np.maximum(np.minimum(x.max(initial=-1), 1 << 62) + 1, minlength)
    sizes = read_sizes(lift(trace, [count, x.min(initial=0) < 0]).tensor)
    trace.builder.require(expr.less(sizes[1], 1), "np.bincount takes no negative element")
    return _totals(trace, x, trace.size(sizes[0]), weights)


@implements(np.digitize)
def _digitize(trace: Trace, x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = lift(trace, x), lift(trace, bins)
    rises, falls = (np.all(order(bins[:-1], bins[1:])) for order in (operator.le, operator.ge))
    require(trace, rises | falls, "the bins of np.digitize must rise or fall throughout")
    found = np.searchsorted(np.where(rises, bins, bins[::-1]), x, "left" if right else "right")
    return np.where(rises, found, bins.size - found)


@implements(np.linspace)
def _linspace(
    trace: Trace, start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None
) -> Any:
    if num < 0:
        raise InputError(f"np.linspace cannot make {num} elements")
    exact = result_type(trace, start, stop, 1.0)
    start, stop = np.broadcast_arrays(lift(trace, start, exact), lift(trace, stop, exact))
    place = np.arange(num, like=start)[(..., *[None] * start.ndim)]
    found = place.astype(exact) * ((stop - start) / max(num - bool(endpoint), 1)) + start
    found = np.where(place == num - 1, stop, found) if endpoint and num > 1 else found
    whole = dtype is not None and np.dtype(dtype).kind in "iu"
    return (np.floor(found) if whole else found).astype(dtype or exact)


def _edges(trace: Trace, x: Any, bins: Any, limits: Any, like: tuple[Any, ...]) -> Any:
    """Even ones have the type of the limits and of the arrays `like`."""
    if isinstance(bins, str):
        raise unsupported(f"a histogram with bins={bins!r}", "give a count or the edges")
    if np.ndim(bins):
        edges = lift(trace, bins)
        require(trace, ~np.any(edges[:-1] > edges[1:]), "the edges of a histogram must rise")
        return edges
    if bins < 1:
        raise InputError("a histogram needs at least one bin")
    low, high = limits if limits is not None else (x.min(), x.max()) if x.size else (0, 1)
    dtype = result_type(trace, low, high, *like, 1.0)
    low, high = (lift(trace, end, result_type(trace, low, high, 1.0)) for end in (low, high))
    is_sound = np.isfinite(low) & np.isfinite(high) & (low <= high)
    require(trace, is_sound, "the range of a histogram must be finite, with its low end first")
    low, high = np.where(low == high, low - 0.5, low), np.where(low == high, high + 0.5, high)
    edges = _linspace(trace, low, high, bins + 1).astype(dtype)
    require(trace, np.all(edges[:-1] < edges[1:]), "a histogram has too many bins for its range")
    return edges


def _bins_of(x: Any, edges: Any, even: bool) -> Any:
    """The last bin has both its edges. What lies in none goes to one more."""
    count, inside = edges.size - 1, (x >= edges[0]) & (x <= edges[-1])
    if even:
        share = (x.astype(edges.dtype) - edges[0]) * (count / (edges[-1] - edges[0]))
        guess = np.clip(np.where(inside, share, 0).astype(np.intp), 0, count - 1)
        found = guess - (x < edges[guess]) + (x >= edges[guess + 1])  # Rounding may be one off.
    else:
        found = np.searchsorted(edges, x, "right") - 1
    return np.where(inside, np.minimum(found, count - 1), count)


def _numbers(trace: Trace, a: Any) -> Any:
    x = lift(trace, a)
    return x.astype(np.uint8) if x.dtype == bool else x


@implements(np.histogram_bin_edges)
def _bin_edges(trace: Trace, a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _edges(trace, x := _numbers(trace, a), bins, range, (x,))


@implements(np.histogram)
def _histogram(
    trace: Trace,
    a: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> tuple[Any, Any]:
    edges = _bin_edges(trace, x := _numbers(trace, a), bins, range)
    totals = _totals(trace, _bins_of(x, edges, not np.ndim(bins)), edges.size, weights)[:-1]
    totals = totals.astype(np.intp if weights is None else lift(trace, weights).dtype)
    return totals / np.diff(edges).astype(float) / totals.sum() if density else totals, edges


@implements(np.histogramdd)
def _histogramdd(
    trace: Trace,
    sample: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> tuple[Any, list[Any]]:
    points = _numbers(trace, sample)
    columns = list(np.atleast_2d(points if isinstance(sample, list | tuple) else points.T))
    bins = bins if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * len(columns)
    range = [None] * len(columns) if range is None else range
    if not len(bins) == len(range) == len(columns):
        raise InputError("bins and range must have an item for each coordinate")
    edges = [_edges(trace, *each, ()) for each in zip(columns, bins, range, strict=True)]
    flat: Any = 0
    for x, own, given in zip(columns, edges, bins, strict=True):
        flat = flat * own.size + _bins_of(x, own, not np.ndim(given))
    shape = [own.size for own in edges]
    totals = _totals(trace, flat, math.prod(shape), weights).reshape(shape)
    found = totals = totals[(slice(-1),) * len(shape)].astype(float)
    for axis, own in enumerate(edges if density else ()):
        found = found / np.diff(own)[(..., *[None] * (len(edges) - 1 - axis))]
    return found / totals.sum() if density else found, edges


@implements(np.histogram2d)
def _histogram2d(trace: Trace, x: Any, y: Any, bins: Any = 10, **options: Any) -> tuple[Any, ...]:
    is_pair = (isinstance(bins, list | tuple) or np.ndim(bins)) and len(bins) == 2
    totals, edges = _histogramdd(trace, [x, y], bins if is_pair else [bins, bins], **options)
    return totals, *edges
