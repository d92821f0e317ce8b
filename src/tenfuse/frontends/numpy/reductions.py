"""Reductions, scans, norms and sorting."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tenfuse import expr
from tenfuse.base.errors import InputError
from tenfuse.expr import Op
from tenfuse.expr.operators import identity
from tenfuse.frontends import views
from tenfuse.frontends.composites.indexing import take_along_axis
from tenfuse.frontends.composites.reductions import arg_extreme
from tenfuse.frontends.composites.shaping import move_axis
from tenfuse.frontends.numpy.array import TracedArray, lift
from tenfuse.frontends.numpy.computed import require
from tenfuse.frontends.numpy.registry import implements, unsupported
from tenfuse.frontends.numpy.trace import Trace
from tenfuse.frontends.primitives import argsort, concat, elementwise, reduce, scan

COMBINERS: dict[Any, Op] = {
    np.add: Op.ADD,
    np.multiply: Op.MUL,
    np.maximum: Op.MAX,
    np.minimum: Op.MIN,
    np.logical_or: Op.MAX,
    np.logical_and: Op.MIN,
}
_BLOCK = 1024
_ON_BOOLS = {Op.ADD: Op.MAX, Op.MUL: Op.MIN}


def _prepared(ufunc: Any, trace: Trace, a: Any, dtype: Any) -> tuple[Op, TracedArray]:
    """The combiner, and the operand in the type that NumPy combines in."""
    x = lift(trace, a)
    x = lift(trace, x, ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype)
    combiner = COMBINERS[ufunc]
    return _ON_BOOLS.get(combiner, combiner) if x.dtype == bool else combiner, x


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    if axis is None or (x.ndim == 0 and axis in (0, -1)):
        return tuple(range(x.ndim))
    return normalize_axis_tuple(axis, x.ndim)


def combine(
    ufunc: Any,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    combiner, x = _prepared(ufunc, trace, a, dtype)
    axes, values = axes_of(x, axis), x.tensor
    if where is not True:
        chosen = views.broadcast_to(lift(trace, where, bool).tensor, values.shape)
        values = elementwise(Op.SELECT, chosen, values, identity(combiner, values.dtype))
    needs_element = ufunc.identity is None and initial is None
    if needs_element and (where is not True or any(x.shape[axis] == 0 for axis in axes)):
        raise InputError(f"np.{ufunc.__name__} of no elements has no value; give initial=")
    result = TracedArray(trace, reduce(combiner, values, axes, keepdims=keepdims))
    return result if initial is None else ufunc(result, lift(trace, initial, x.dtype))


def accumulate(ufunc: Any, trace: Trace, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    combiner, x = _prepared(ufunc, trace, a, dtype)
    x = x.ravel() if axis is None or x.ndim == 0 else x
    return TracedArray(trace, scan(combiner, x.tensor, normalize_axis_index(axis or 0, x.ndim)))


implements(np.sum)(partial(combine, np.add))
implements(np.prod)(partial(combine, np.multiply))
implements(np.max, np.amax)(partial(combine, np.maximum))
implements(np.min, np.amin)(partial(combine, np.minimum))
implements(np.any)(partial(combine, np.logical_or))
implements(np.all)(partial(combine, np.logical_and))
implements(np.cumsum)(partial(accumulate, np.add))
implements(np.cumprod)(partial(accumulate, np.multiply))


@implements(np.count_nonzero)
def _count_nonzero(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(bool).sum(axis, np.intp, keepdims=keepdims)


@implements(np.ptp)
def _ptp(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.trace)
def _trace(trace: Trace, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)


def _skipping_nan(function: Any, trace: Trace, a: Any, *arguments: Any, **options: Any) -> Any:
    return function(a, *arguments, where=(a == a) & options.pop("where", True), **options)


for _plain in (np.sum, np.prod, np.mean, np.var, np.std):
    implements(getattr(np, f"nan{_plain.__name__}"))(partial(_skipping_nan, _plain))


def _nan_extreme(
    function: Any, trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    if a.dtype.kind != "f":
        return function(a, axis, keepdims=keepdims)
    present = np.where(a == a, a, -np.inf if function is np.max else np.inf)
    found = function(present, axis, keepdims=keepdims)
    return np.where(np.any(a == a, axis, keepdims=keepdims), found, np.nan)


implements(np.nanmax)(partial(_nan_extreme, np.max))
implements(np.nanmin)(partial(_nan_extreme, np.min))


def _position(
    combiner: Op, trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    if axis is None or a.ndim == 0:
        flat = _position(combiner, trace, a.ravel(), 0)
        return views.reshape(flat, [1] * a.ndim) if keepdims else flat
    axis, x = normalize_axis_index(axis, a.ndim), a.tensor
    if axis < a.ndim - 1 or trace.example(x.shape[axis]) < 16 * _BLOCK:
        return arg_extreme(combiner, x, axis, keepdims=keepdims)
    # A long row is read once, for the extreme of each block. Only the best block is searched.
    *rows, size = x.shape
    trace.builder.require(expr.less(0, size), "an axis of size {} has no extreme element", size)
    whole = size // _BLOCK * _BLOCK
    blocks = views.reshape(views.slice_axis(x, -1, 0, whole), (*rows, size // _BLOCK, _BLOCK))
    rest = reduce(combiner, views.slice_axis(x, -1, whole, size - whole), [-1], keepdims=True)
    peaks = concat([reduce(combiner, blocks, [-1]), rest], -1)
    start = arg_extreme(combiner, peaks, -1, keepdims=True) * _BLOCK
    places = elementwise(Op.MIN, start + trace.builder.iota(_BLOCK), size - 1)
    found = start + arg_extreme(combiner, take_along_axis(x, places, -1), -1, keepdims=True)
    return found if keepdims else views.reshape(found, rows)


implements(np.argmax)(partial(_position, Op.MAX))
implements(np.argmin)(partial(_position, Op.MIN))


def _nan_position(function: Any, trace: Trace, a: Any, axis: Any = None, **options: Any) -> Any:
    if a.dtype.kind == "f":
        require(trace, np.all(np.any(a == a, axis)), "a slice holds nothing but NaN")
        a = np.where(a == a, a, -np.inf if function is np.argmax else np.inf)
    return function(a, axis, **options)


implements(np.nanargmax)(partial(_nan_position, np.argmax))
implements(np.nanargmin)(partial(_nan_position, np.argmin))


def _nan_accumulate(ufunc: Any, trace: Trace, a: Any, **options: Any) -> Any:
    return accumulate(ufunc, trace, np.where(a == a, a, a.dtype.type(ufunc.identity)), **options)


implements(np.nancumsum)(partial(_nan_accumulate, np.add))
implements(np.nancumprod)(partial(_nan_accumulate, np.multiply))


def _sorted(
    part: int, trace: Trace, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    """Every kind of sort is stable here."""
    x = (a.ravel() if axis is None else a).tensor
    axis = normalize_axis_index(axis or 0, x.rank)
    order = argsort(rows := move_axis(x, axis, -1))
    return move_axis(order if part else take_along_axis(rows, order, -1), -1, axis)


implements(np.sort)(partial(_sorted, 0))
implements(np.argsort)(partial(_sorted, 1))


def _partitioned(part: int, trace: Trace, a: Any, kth: Any, axis: Any = -1) -> Any:
    """What is sorted is partitioned too, and only as much is sorted as is read."""
    size, places = a.size if axis is None else a.shape[axis], kth if np.ndim(kth) else [kth]
    for place in places:
        if isinstance(place, TracedArray):
            require(trace, (place >= -size) & (place < size), "kth is out of bounds")
        elif not -size <= place < size:
            raise InputError(f"kth is {place}, out of bounds for a size of {size}")
    return _sorted(part, trace, a, axis)


implements(np.partition)(partial(_partitioned, 0))
implements(np.argpartition)(partial(_partitioned, 1))


@implements(np.lexsort)
def _lexsort(trace: Trace, keys: Any, axis: int = -1) -> Any:
    first, *others = (lift(trace, key) for key in keys)
    order = np.argsort(first, axis)
    for key in others:
        again = np.argsort(np.take_along_axis(key, order, axis), axis)
        order = np.take_along_axis(order, again, axis)
    return order


@implements(np.linalg.norm)
def _norm(trace: Trace, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and len(axes_of(x, axis)) != (2 if ord == "fro" else 1):
        raise unsupported(f"np.linalg.norm with ord={ord!r} over these axes", "spell out its sums")
    return _vector_norm(
        trace, x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord
    )


@implements(np.linalg.vector_norm)
def _vector_norm(
    trace: Trace, x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    if ord == math.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).astype(x.dtype).sum(axis, keepdims=keepdims)
    powers = x * x if ord == 2 else abs(x) ** float(ord)
    return powers.sum(axis, keepdims=keepdims) ** (1 / float(ord))
