"""The stand-in for a captured array that is to be an input, and is read where it lies.

NumPy computes `w.T` or `w[0, 0] > 0` from a real array without a word, so only a stand-in in the
array's own place proves that nothing else was built in. To other threads it is the real array.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.frontends.numpy import trees
from tenfuse.frontends.numpy.array import TracedArray, View
from tenfuse.frontends.numpy.trace import current_trace


def _elsewhere(name: str) -> Any:
    """A method that is the real array's outside the trace."""

    def method(self: Borrowed, *arguments: Any, **options: Any) -> Any:
        if current_trace() is self._trace:
            return getattr(TracedArray, name)(self, *arguments, **options)
        arguments, options = trees.mapped(real, (arguments, options))
        return getattr(self.array, name)(*arguments, **options)

    return method


class Borrowed(TracedArray):
    def __init__(self, stand_in: TracedArray, array: Array) -> None:
        whole = View(stand_in, lambda base: base, lambda _, value: value, keeps_order=True)
        super().__init__(stand_in._trace, stand_in.tensor, whole)
        self.array = array

    def _call(self, function: Any, *arguments: Any, **options: Any) -> Any:
        if current_trace() is self._trace:
            return super()._call(function, *arguments, **options)
        arguments, options = trees.mapped(real, (arguments, options))
        return function(*arguments, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if current_trace() is self._trace:
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        inputs, options = trees.mapped(real, (inputs, options))
        return getattr(ufunc, method)(*inputs, **options)

    def __getattr__(self, name: str) -> Any:
        in_trace = current_trace() is self._trace
        return super().__getattr__(name) if in_trace else getattr(self.array, name)

    def for_trace(self) -> Any:
        return self if current_trace() is self._trace else self.array

    __array__, __bool__, __index__ = map(_elsewhere, ("__array__", "__bool__", "__index__"))
    __int__, __float__, __repr__ = map(_elsewhere, ("__int__", "__float__", "__repr__"))
    __format__, __reduce_ex__ = map(_elsewhere, ("__format__", "__reduce_ex__"))


def real(value: Any) -> Any:
    return value.array if type(value) is Borrowed else value


def holds_arrays(value: Any) -> bool:
    """Whether it is an array, or a tuple with one somewhere in it."""
    kind = type(value)
    return any(map(holds_arrays, value)) if issubclass(kind, tuple) else kind in _ARRAYS


_ARRAYS = (np.ndarray, np.memmap, Borrowed)
