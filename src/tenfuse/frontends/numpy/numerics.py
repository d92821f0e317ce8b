"""Searches, interpolation, filters and finite differences, in terms of simpler NumPy functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from tenfuse.base.errors import InputError
from tenfuse.frontends.numpy.array import TracedArray, lift
from tenfuse.frontends.numpy.loops import TracedLoops
from tenfuse.frontends.numpy.reductions import axes_of
from tenfuse.frontends.numpy.registry import implements, unsupported
from tenfuse.frontends.numpy.trace import Trace

# Comparing with every entry of such a table is faster than a search, whose steps are gathers.
_SHORT_TABLE = 128


def _is_short(table: Any) -> bool:
    return not isinstance(table.size, TracedArray) and bool(table.size <= _SHORT_TABLE)


def _vector(trace: Trace, value: Any, dtype: Any = None) -> Any:
    x = lift(trace, value, dtype)
    if x.ndim != 1:
        raise InputError(f"this needs a vector, and not an array of shape {x.shape}")
    return x


@implements(np.searchsorted)
def _searchsorted(trace: Trace, a: Any, v: Any, side: str = "left") -> Any:
    """A binary search, whose number of steps is under a guard."""
    if side not in ("left", "right"):
        raise InputError(f"side must be 'left' or 'right', not {side!r}")
    table, values = _vector(trace, a), lift(trace, v)

    if _is_short(table):
        passed = (np.less if side == "left" else np.less_equal)(table, values[..., None])
        before_nan = (table == table).sum() if side == "left" else table.size
        return np.where(values != values, before_nan, passed.sum(-1, np.int32).astype(np.intp))

    def precedes(x: Any, y: Any) -> Any:
        return (x < y) | (x == x) & (y != y)  # NaN sorts last.

    def advanced(count: Any, stride: Any) -> Any:
        further = count + stride
        entry = table[np.minimum(further, table.size) - 1]
        passed = precedes(entry, values) if side == "left" else ~precedes(values, entry)
        return np.where(passed & (further <= table.size), further, count)

    count: Any = np.zeros_like(values, np.intp)
    if isinstance(table.size, TracedArray):
        bits = (table.size >> np.arange(63) > 0).sum()
        loop = TracedLoops("searchsorted", trace, ())
        return loop.count(0, bits, lambda i, x: advanced(x, 1 << (bits - 1 - i)), count)
    steps = 0
    while 1 << steps <= table.size:
        steps += 1
    for step in reversed(range(steps)):
        count = advanced(count, 1 << step)
    return count


@implements(np.isin)
def _isin(trace: Trace, element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    x, table = lift(trace, element), lift(trace, test_elements).ravel()
    if _is_short(table):
        found = (x[..., None] == table).any(-1)
    else:
        place = np.searchsorted(table := np.sort(table), x)
        found = (np.pad(table, (0, 1))[place] == x) & (place < table.size)
    return ~found if invert else found


@implements(np.interp)
def _interp(trace: Trace, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = lift(trace, x, float), _vector(trace, xp, float), _vector(trace, fp, float)
    if xp.size != fp.size or not xp.size:
        raise InputError("xp and fp must have one length, which is not 0")
    low = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    high = np.minimum(low + 1, xp.size - 1)
    slope = (fp[high] - fp[low]) / (xp[high] - xp[low])
    from_low, from_high = (slope * (x - xp[end]) + fp[end] for end in (low, high))
    between = np.where(from_low == from_low, from_low, from_high)  # One end may be infinite.
    level = (x == xp[low]) | (fp[low] == fp[high]) & (x == x)  # Right for infinities too.
    ends = fp[0] if left is None else left, fp[-1] if right is None else right
    return np.select([x < xp[0], x > xp[-1], level], [*ends, fp[low]], between)


@implements(np.convolve)
def _convolve(trace: Trace, a: Any, v: Any, mode: str = "full") -> Any:
    a, v = _vector(trace, a), _vector(trace, v)
    signal, taps = (v, a) if v.size > a.size else (a, v)
    reach = int(taps.size) - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    if mode not in margins or reach < 0:
        raise InputError("this needs two vectors with elements, and 'full', 'same' or 'valid'")
    (before, after), taps = margins[mode], taps[::-1]
    middle = sliding_window_view(signal, reach + 1) @ taps

    def edge(part: Any, margins: tuple[int, int]) -> Any:
        """Padding takes no part in it, since zero times an infinite tap is NaN."""
        inside = sliding_window_view(np.pad(np.ones_like(part, bool), margins), reach + 1)
        windows = sliding_window_view(np.pad(part, margins), reach + 1)
        return (windows * taps).sum(-1, middle.dtype, where=inside)

    head = [edge(signal[:reach], (before, 0))] if before else []
    tail = [edge(signal[-reach:], (0, after))] if after else []
    return np.concatenate([*head, middle, *tail])


@implements(np.correlate)
def _correlate(trace: Trace, a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _vector(trace, a), _vector(trace, v)
    if v.size > a.size:  # NumPy swaps the two, which shows in the middle that "same" keeps.
        return _convolve(trace, v, a[::-1], mode)[::-1]
    return _convolve(trace, a, v[::-1], mode)


@implements(np.polyval)
def _polyval(trace: Trace, p: Any, x: Any) -> Any:
    x = lift(trace, x)
    total = np.zeros_like(x)
    for coefficient in lift(trace, p):
        total = total * x + coefficient
    return total


@implements(np.gradient)
def _gradient(trace: Trace, f: Any, *spacings: Any, axis: Any = None) -> Any:
    x: Any = lift(trace, f)
    x, axes = x if x.dtype.kind == "f" else x.astype(float), axes_of(x, axis)
    spacings = spacings if len(spacings) > 1 else (spacings or (1.0,)) * len(axes)
    if any(lift(trace, spacing).ndim for spacing in spacings):
        raise unsupported("np.gradient with coordinates", "give it one spacing for each axis")
    slopes = []
    for along, spacing in zip(axes, spacings, strict=True):
        y = np.moveaxis(x, along, 0)
        if y.shape[0] < 2:
            raise InputError("a gradient needs at least 2 elements along each axis")
        parts = y[1:2] - y[:1], (y[2:] - y[:-2]) / 2, y[-1:] - y[-2:-1]
        slopes.append(np.moveaxis(np.concatenate(parts) / spacing, 0, along).astype(x.dtype))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def _trapezoid(trace: Trace, y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = lift(trace, y)
    axis = normalize_axis_index(axis, y.ndim) - y.ndim
    if x is not None:
        x = lift(trace, x)
        dx = np.diff(x[(..., *[None] * (-1 - axis))] if x.ndim == 1 else x, axis=axis)
    after = [slice(None)] * (-1 - axis)
    return (dx * (y[(..., slice(1, None), *after)] + y[(..., slice(-1), *after)]) / 2.0).sum(axis)


@implements(np.vander)
def _vander(trace: Trace, x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = _vector(trace, x, np.promote_types(x.dtype, int))
    powers = np.where(np.arange(x.size if N is None else N, like=x) == 0, 1, x[:, None]).cumprod(1)
    return powers if increasing else powers[:, ::-1]


@implements(np.sinc)
def _sinc(trace: Trace, x: Any) -> Any:
    angle = np.pi * x
    return np.where(angle == 0, 1, np.sin(angle) / angle)
