"""Means, spreads, quantiles and correlations."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import InputError
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.numpy.array import lift, result_type
from tenfuse.frontends.numpy.reductions import axes_of
from tenfuse.frontends.numpy.registry import implements
from tenfuse.frontends.numpy.trace import Trace, to_size


def _averaging(x: Any, dtype: Any) -> tuple[Any, Any]:
    """`x` in the type that its mean is computed in, and the type of that mean."""
    result = np.mean(np.ones(1, x.dtype), dtype=dtype).dtype
    return x.astype(DType.of(result).arithmetic.numpy), result


def _count(x: Any, axis: Any, keepdims: bool, mask: Any, trace: Trace) -> Any:
    if mask is True:
        return math.prod(x.shape[along] for along in axes_of(x, axis))
    chosen: Any = np.broadcast_to(lift(trace, mask, bool), x.shape)
    return chosen.sum(axis, keepdims=keepdims).astype(x.dtype)


@implements(np.mean)
def _mean(
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    x, result = _averaging(lift(trace, a), dtype)
    total = x.sum(axis, keepdims=keepdims, where=where)
    return (total / _count(x, axis, keepdims, where, trace)).astype(result)


def _spread(
    root: bool,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    x, result = _averaging(lift(trace, a), dtype)
    deviation = x - _mean(trace, x, axis, keepdims=True, where=where)
    total = (deviation * deviation).sum(axis, keepdims=keepdims, where=where)
    freedom = _count(x, axis, keepdims, where, trace) - (ddof if correction is None else correction)
    variance = total / np.maximum(lift(trace, freedom, x.dtype), 0)
    return (np.sqrt(variance) if root else variance).astype(result)


implements(np.var)(partial(_spread, False))
implements(np.std)(partial(_spread, True))


@implements(np.average)
def _average(
    trace: Trace, a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False
) -> Any:
    x = lift(trace, a)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    weights, axes = lift(trace, weights), axes_of(x, axis)
    if weights.shape != x.shape:
        if axis is None or weights.shape != tuple(x.shape[along] for along in axes):
            raise InputError(f"weights of shape {weights.shape} do not fit these axes of {x.shape}")
        weights = np.expand_dims(weights, tuple(range(len(axes), x.ndim)))
        weights = np.moveaxis(weights, range(len(axes)), axes)
    dtype = np.result_type(x.dtype, weights.dtype, x.dtype if x.dtype.kind == "f" else float)
    total = np.multiply(x, weights, dtype=dtype).sum(axis, keepdims=keepdims)
    return total / weights.sum(axis, dtype, keepdims=keepdims)


def _sorted_rows(x: Any, axis: Any) -> Any:
    """With the elements along `axis` in order on one last axis, and NaN after the others."""
    axes = axes_of(x, axis)
    rows = np.moveaxis(x, axes, range(-len(axes), 0))
    kept = x.ndim - len(axes)
    return np.sort(rows.reshape(*rows.shape[:kept], math.prod(rows.shape[kept:])))


def _unless_nan(found: Any, x: Any, axis: Any) -> Any:
    """The last in order would tell too, but then the whole row would have to be sorted."""
    if x.dtype.kind != "f":
        return found
    peak = x.max(axes_of(x, axis))
    return np.where(peak != peak, np.nan, found)


@implements(np.median)
def _median(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    rows = _sorted_rows(a, axis)
    if (count := rows.shape[-1]) == 0:
        middle = rows.mean(-1)
    else:
        low, high = (rows[..., place] for place in ((count - 1) // 2, count // 2))
        # The sum of one element with itself may overflow.
        middle = np.where(lift(trace, count % 2, bool), low, np.mean(np.stack([low, high]), 0))
        middle = _unless_nan(middle.astype(_averaging(low, None)[1]), a, axis)
    return np.expand_dims(middle, axes_of(a, axis)) if keepdims else middle


def _quantile(
    whole: int, trace: Trace, a: Any, q: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    x = lift(trace, a)
    dtype, count = result_type(trace, x, q, 1.0), _count(x, axis, False, True, trace)
    share = lift(trace, q, float) / whole
    # An index out of range fails the call, as a share outside [0, 1] must.
    place: Any = np.where((share >= 0) & (share <= 1), share * (count - 1), count)
    below = np.floor(place).astype(np.intp)
    above = np.minimum(below + 1, count - 1)
    # Only as much is sorted as is read, if that is known beforehand.
    first, last = read_sizes(lift(trace, [below.min(initial=count), above.max(initial=0)]).tensor)
    trace.builder.require(expr.less(last, to_size(count)), "there is no quantile of no elements")
    rows = np.moveaxis(_sorted_rows(x, axis), -1, 0)[trace.size(first) : trace.size(last + 1)]
    low, high = (rows[n - trace.size(first)].astype(dtype) for n in (below, above))
    part = (place - below)[(..., *[None] * (rows.ndim - 1))].astype(dtype)
    # From the nearer end, as NumPy does, so that both ends are exact.
    found: Any = np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
    found = _unless_nan(found, x, axis)
    return np.expand_dims(found, [share.ndim + n for n in axes_of(x, axis)]) if keepdims else found


implements(np.quantile)(partial(_quantile, 1))
implements(np.percentile)(partial(_quantile, 100))


@implements(np.cov)
def _cov(
    trace: Trace, m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None
) -> Any:
    given = [lift(trace, x, float) for x in (m, y) if x is not None]
    rows = np.vstack([x if rowvar or x.ndim < 2 else x.T for x in given])
    deviation = rows - rows.mean(1, keepdims=True)
    freedom = max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return np.squeeze(deviation @ deviation.T / freedom)


@implements(np.corrcoef)
def _corrcoef(trace: Trace, x: Any, y: Any = None, rowvar: bool = True) -> Any:
    if not (products := _cov(trace, x, y, rowvar)).ndim:
        return products / products
    spread = np.sqrt(np.diag(products))
    return np.clip(products / spread[:, None] / spread, -1, 1)
