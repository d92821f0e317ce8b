"""The stand-in for `x[mask]`, whose size depends on values.

It keeps every element beside the mask, and picks them out only once its size shows:

    x[mask] *= 2       np.where(mask, x * 2, x)
    x[mask].mean()     x.mean(where=mask)
    x[mask][0]         x[np.nonzero(mask)][0]
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfuse import expr
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.composites.selection import true_positions
from tenfuse.frontends.numpy.array import TracedArray, lift
from tenfuse.frontends.numpy.trace import Trace, users_frame

_REDUCTIONS = (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all)


class Selection(TracedArray):
    """The leading axes of `whole` are the mask's, and stand for the first axis of the result."""

    def __init__(self, trace: Trace, whole: Any, mask: TracedArray) -> None:
        self._trace, self._whole, self._mask = trace, whole.copy(), mask.copy()
        self._written: Tensor | None = None
        self.view_of, self.is_scalar, self.scope = None, False, trace.scopes[-1]
        self.row_major, self._name = trace.row_major, f"getitem@{users_frame().f_lineno}"

    @property
    def _tensor(self) -> Tensor:
        if self._written is not None:
            return self._written
        whole, mask = self._whole.tensor, self._mask.tensor
        rows = views.reshape(whole, (expr.product(mask.shape), *whole.shape[mask.rank :]))
        with whole.builder.operator(self._name, "getitem"):
            return take(rows, true_positions(mask), 0)

    @_tensor.setter
    def _tensor(self, value: Tensor) -> None:
        self._written = value

    @property
    def dtype(self) -> Any:
        return self._whole.dtype

    @property
    def ndim(self) -> int:
        return int(self._whole.ndim - self._mask.ndim + 1)

    def astype(self, dtype: Any, **options: Any) -> Any:
        if options or self._written is not None:
            return super().astype(dtype, **options)
        return Selection(self._trace, self._whole.astype(dtype), self._mask)

    def under(self, mask: TracedArray, ndim: int) -> Any:
        """Every element, if this is still what that mask selected and has this rank, or None."""
        same = mask.tensor.node is self._mask.tensor.node and ndim == self.ndim
        return self._whole if same and self._written is None else None

    def _operand(self, value: Any) -> Any:
        if isinstance(value, Selection):
            return value.under(self._mask, self.ndim)
        return value if lift(self._trace, value).ndim < self.ndim else None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.get("out", ())
        by_element = method == "__call__" and ufunc.signature is None and ufunc.nout == 1
        own = all(isinstance(x, Selection) and x.scope is self._trace.scopes[-1] for x in out)
        operands = [self._operand(x) for x in (*inputs, *out)] if by_element and own else [None]
        if "where" in options or any(x is None for x in operands):
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        options |= {"out": operands.pop()} if out else {}
        result = ufunc(*operands, **options)
        return out[0] if out else Selection(self._trace, result, self._mask)

    def _call(self, function: Any, *arguments: Any, **options: Any) -> Any:
        simple = 0 < len(arguments) <= 2 and not options.keys() - {"axis", "dtype", "ddof"}
        if function in _REDUCTIONS and simple and arguments[0] is self and self._written is None:
            axis = arguments[1] if len(arguments) > 1 else options.get("axis")
            axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
            if 0 in axes:
                first = self._mask.ndim
                options["axis"] = (*range(first), *(first + axis - 1 for axis in axes if axis))
                chosen = self._mask[(..., *[None] * (self.ndim - 1))]
                return function(self._whole, where=chosen, **options)
        return super()._call(function, *arguments, **options)
