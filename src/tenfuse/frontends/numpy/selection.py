"""The stand-in for `x[mask]`, whose size depends on values.

It keeps every element beside the mask, which serves as long as the size never shows:

    x[mask] *= 2       np.where(mask, x * 2, x)
    x[mask].mean()     x.mean(where=mask)
"""

from __future__ import annotations

from functools import partial
from types import TracebackType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from tenfuse.base.errors import UnsupportedError
from tenfuse.frontends.numpy.array import TracedArray, lift
from tenfuse.frontends.numpy.registry import unsupported
from tenfuse.frontends.numpy.trace import Trace, Traced, users_frame

_REDUCTIONS = {x.__name__: x for x in (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all)}


def size_shows() -> UnsupportedError:
    return unsupported(
        "this use of indexing with a mask, whose result's size depends on values,",
        "keep the size with np.where(mask, x, 0), or reduce with where=mask",
    )


class Selection(NDArrayOperatorsMixin, Traced):
    """The leading axes of `whole` are the mask's, and stand for the first axis of the result."""

    def __init__(self, trace: Trace, whole: Any, mask: TracedArray) -> None:
        self._trace, self._whole, self._mask = trace, whole.copy(), mask.copy()
        frame = users_frame()
        self._origin = TracebackType(None, frame, frame.f_lasti, frame.f_lineno)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.ndarray

    @property
    def dtype(self) -> Any:
        return self._whole.dtype

    @property
    def ndim(self) -> int:
        return int(self._whole.ndim - self._mask.ndim + 1)

    def astype(self, dtype: Any) -> Selection:
        return Selection(self._trace, self._whole.astype(dtype), self._mask)

    def under(self, mask: TracedArray, ndim: int) -> Any:
        """Every element, if this was selected by that mask and has this rank."""
        if mask.tensor.node is not self._mask.tensor.node or ndim != self.ndim:
            self._refuse()
        return self._whole

    def _operand(self, value: Any) -> Any:
        if isinstance(value, Selection):
            return value.under(self._mask, self.ndim)
        if lift(self._trace, value).ndim >= self.ndim:
            self._refuse()
        return value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.get("out", ())
        by_element = method == "__call__" and ufunc.signature is None and ufunc.nout == 1
        if not by_element or "where" in options or not all(isinstance(x, Selection) for x in out):
            self._refuse()
        if out:
            options["out"] = self._operand(out[0])
        result = ufunc(*map(self._operand, inputs), **options)
        return out[0] if out else Selection(self._trace, result, self._mask)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _REDUCTIONS.values() or not arguments or arguments[0] is not self:
            self._refuse()
        return self._reduce(function, *arguments[1:], **options)

    def _reduce(self, function: Any, axis: Any = None, *more: Any, **options: Any) -> Any:
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        if 0 not in axes or more or options.keys() - {"dtype", "ddof"}:
            self._refuse()
        first = self._mask.ndim
        axes = (*range(first), *(first + axis - 1 for axis in axes if axis))
        chosen = self._mask[(..., *[None] * (self.ndim - 1))]
        return function(self._whole, axes, where=chosen, **options)

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return partial(self._reduce, _REDUCTIONS[name])
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        """The error points at the line that made the selection."""
        self._trace.refuse(size_shows().with_traceback(self._origin))

    __array__ = __len__ = __iter__ = __getitem__ = __setitem__ = _refuse
    __bool__ = __int__ = __float__ = __index__ = _refuse
