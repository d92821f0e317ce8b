"""The stand-in for an ndarray. NumPy hands it every function that meets it.

The graph has only values, so a write replaces the value of the array that owns the memory, and a
view reads its base again each time:

    row = x[0]; row += 1     x now holds concat(x[:1] + 1, x[1:])
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import EllipsisType, NoneType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import Error, InputError, ResourceError, UnsupportedError
from tenfuse.expr import Index
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.numpy import trees
from tenfuse.frontends.numpy.registry import FUNCTIONS, checked_call, unsupported
from tenfuse.frontends.numpy.trace import Number, Trace, Traced
from tenfuse.frontends.primitives import cast, concat

_AS_FUNCTIONS = frozenset(
    "all any argmax argmin argpartition argsort choose clip cumprod cumsum diagonal dot max"  # noqa: SIM905
    " mean min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take"
    " trace var".split()
)
_INERT = (
    Traced,
    Number,
    int,
    float,
    str,
    slice,
    type,
    NoneType,
    EllipsisType,
    np.generic,
    np.dtype,
)
_NEEDS_NUMBER = (
    "this needs an array's value as a Python number, but values are not known while the function is"
    " compiled; keep computing with the array, or convert the function's result. An array to assign"
    " to comes from np.zeros_like(x, shape=...)"
)
_BRANCHES = (
    "this branches on an array's values, which are unknown while the function is compiled;"
    " write np.where(condition, a, b), np.maximum for max, & and | for `and` and `or`, and"
    " tenfuse.while_loop for `while`"
)
_NEEDS_ARRAY = (
    "this needs the values of an array that is being compiled. Drop np.asarray and np.array"
    " (write np.stack([a, b]), x.astype or x.copy), make arrays to assign to with"
    " np.zeros_like(x, shape=...), and pass a table that is indexed as an argument"
)
_ESCAPED = (
    "this uses a value from inside a loop's step after the step has ended; keep it in the loop's"
    " state, or return it from the step of scan"
)
_OUTSIDE_STATE = "a loop's step writes into an array from outside it; put that in the loop's state"
_MAYBE_A_COPY = (
    "this write may or may not show through a reshape, which NumPy decides from the memory layout;"
    " write np.reshape(x, shape).copy() to keep the two apart"
)


@dataclass(frozen=True)
class View:
    """`write(base, value)` is the base with the viewed part replaced; None for a read-only view.

    One that is not `certain` may be a copy in NumPy, so no write may cross it either way. One that
    `keeps_order` is contiguous if its base is.
    """

    base: TracedArray
    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], Tensor] | None
    certain: bool = True
    keeps_order: bool = False


class TracedArray(NDArrayOperatorsMixin, Traced):
    def __init__(self, trace: Trace, tensor: Tensor, view: View | None = None) -> None:
        self._trace, self._tensor, self.view_of = trace, tensor, view
        self._base_seen = view.base.tensor.node if view else None
        # NumPy gives scalars for results of rank 0, and `+=` on one makes another.
        self.is_scalar = tensor.rank == 0 and view is None
        self.row_major = trace.row_major or tensor.rank < 2
        self.scope = trace.scopes[-1]

    @property
    def tensor(self) -> Tensor:
        if self.scope.ended:
            self._trace.refuse(UnsupportedError(_ESCAPED))
        if (view := self.view_of) and (base := view.base.tensor).node is not self._base_seen:
            if not view.certain:
                raise UnsupportedError(_MAYBE_A_COPY)
            if self.scope is not self._trace.scopes[-1]:  # What a body builds is gone after it.
                return view.read(base)
            self._tensor, self._base_seen = view.read(base), base.node
        return self._tensor

    @property
    def is_contiguous(self) -> bool:
        """Whether NumPy's array would surely be, so that every reshape of it is a view."""
        view = self.view_of
        return view.keeps_order and view.base.is_contiguous if view else self.row_major

    def store(self, value: Tensor) -> None:
        """self[...] = value."""
        self._trace.wrote = True
        while value.rank > self.ndim and self._trace.size(value.shape[0]) == 1:
            value = views.reshape(value, value.shape[1:])
        value = views.broadcast_to(cast(value, self._tensor.dtype), self._tensor.shape)
        if (view := self.view_of) is None:
            if self.scope is not self._trace.scopes[-1]:
                raise UnsupportedError(_OUTSIDE_STATE)
            self._tensor = value
        elif not view.certain:
            raise UnsupportedError(_MAYBE_A_COPY)
        elif view.write is None:
            raise InputError("this view is read-only; write to a .copy() of it")
        else:
            view.base.store(view.write(view.base.tensor, value))

    def viewed(
        self,
        read: Callable[[Tensor], Tensor],
        write: Callable[[Tensor, Tensor], Tensor] | None,
        *,
        certain: bool = True,
        keeps_order: bool = False,
    ) -> TracedArray:
        view = None if self.is_scalar else View(self, read, write, certain, keeps_order)
        return TracedArray(self._trace, read(self.tensor), view)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Code that asks `isinstance(x, np.ndarray)` must go the way it goes without a trace."""
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype.numpy

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self._trace.size, self._tensor.shape))

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._trace.refuse(unsupported("assigning to .shape", "write x = x.reshape(shape)"))

    @property
    def ndim(self) -> int:
        return self._tensor.rank

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def real(self) -> Any:
        return self

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return self._call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self._call(np.astype, self, dtype, **options)

    def copy(self, order: str = "C") -> Any:
        return self._call(np.copy, self, order)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def conj(self) -> Any:
        return self

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *arguments: Any, **options: Any) -> None:
        self[...] = self._call(np.sort, self, *arguments, **options)

    def compress(self, condition: Any, *arguments: Any, **options: Any) -> Any:
        return self._call(np.compress, condition, self, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name in _AS_FUNCTIONS:
            return partial(self._call, getattr(np, name), self)
        if name in ("item", "tolist"):
            self._needs_value()
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        self._trace.refuse(unsupported(f"ndarray.{name}"))

    def __getitem__(self, key: Any) -> Any:
        return self._call(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call(operator.setitem, self, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __pow__(self, exponent: Any) -> Any:
        # As in ndarray, where it shows in the type of a squared bool and in the root of -inf.
        if self.is_scalar and self.dtype.kind == "f" and np.ndim(exponent) == 0:
            return self._call(operator.pow, self, exponent)
        if not self.is_scalar and number_class(exponent) is int and exponent == 2:
            return np.square(self)
        if self.dtype.kind == "f" and number_class(exponent) is float and exponent == 0.5:
            return np.sqrt(self)
        return np.power(self, exponent)

    def __round__(self, digits: int | None = None) -> Any:
        return self._needs_value() if digits is None else np.round(self, digits)

    def __format__(self, specification: str) -> str:
        return self._needs_value() if specification else repr(self)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self._tensor.shape)}>"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        compute = partial(FUNCTIONS[np.ufunc], self._trace, ufunc, method, *inputs, **options)
        return self._step(ufunc.__name__, compute, getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self._call(function, *arguments, **options)

    def _call(self, function: Any, *arguments: Any, **options: Any) -> Any:
        def compute() -> Any:
            implementation, out = checked_call(function, self._trace, arguments, options)
            result = implementation()
            result = TracedArray(self._trace, result) if isinstance(result, Tensor) else result
            if out is None:
                return result
            if result.shape != out.shape:
                raise InputError(f"out= has the shape {out.shape}, and the result {result.shape}")
            return write_out(out, result.tensor)

        return self._step(function.__name__, compute, function, arguments, options)

    def _step(
        self, name: str, compute: Callable[[], Any], plain: Any, arguments: Any, options: Any
    ) -> Any:
        """The code may catch an error, so it gets NumPy's own, or else the trace is refused."""
        trace = self._trace
        if trace.in_operator:
            return compute()
        try:
            with _unobserved((arguments, options)), trace.operator(name):
                result = compute()
        except (UnsupportedError, ResourceError) as error:
            trace.refuse(error)
        except Exception as error:
            if theirs := _error_of_numpy(trace, plain, arguments, options):
                trace.mistakes[theirs] = error
                raise theirs from None
            reason = f"{name} with these arguments ({type(error).__name__}: {error})"
            trace.refuse(error if isinstance(error, Error) else unsupported(reason))
        trace.steps.append((name, arguments, options, result))
        return result

    def as_size(self) -> Index:
        """Reading it cuts the program in two."""
        if self.ndim or self.dtype.kind not in "iu":
            raise InputError(f"a size or a bound must be one whole number, and not {self!r}")
        return known.size(self.tensor, "a size")

    def for_trace(self) -> Any:
        """What the current trace is to compute with."""
        return self

    def _needs_value(self) -> NoReturn:
        self._trace.refuse(UnsupportedError(_NEEDS_NUMBER))

    __int__ = __float__ = __complex__ = __index__ = _needs_value

    def __bool__(self) -> bool:
        self._trace.refuse(UnsupportedError(_BRANCHES))

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._trace.refuse(UnsupportedError(_NEEDS_ARRAY))


@contextmanager
def _unobserved(operands: Any) -> Iterator[None]:
    """A trace runs under a profiling hook, which only costs time where no user's code can run."""
    leaves: list[Any] = []
    trees.flatten(operands, leaves, type)
    hook = sys.getprofile()
    if all(issubclass(type(leaf), _INERT) or type(leaf) is np.ndarray for leaf in leaves):
        sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(hook)


def _error_of_numpy(trace: Trace, function: Any, arguments: Any, options: Any) -> Exception | None:
    """What it raises for zeros of the same shapes, if those are the same in every call."""

    def plain(value: Any) -> Any:
        if isinstance(value, Number):
            return value.pin()
        if isinstance(value, TracedArray):
            zeros = np.zeros(value.shape, value.dtype)
            return zeros[()] if value.is_scalar else zeros
        return value.copy() if type(value) is np.ndarray else value

    leaves: list[Any] = []
    trees.flatten((arguments, options), leaves, type)
    shapes = [port.shape for port in trace.builder.inputs]
    shapes += [x._tensor.shape for x in leaves if isinstance(x, TracedArray)]
    if trace.refusal or any(dim.variables for shape in shapes for dim in shape):
        return None
    try:
        arguments, options = trees.mapped(plain, (arguments, options))
        with np.errstate(all="ignore"):
            function(*arguments, **options)
    except (Error, MemoryError):
        return None
    except Exception as error:
        return error.with_traceback(None)
    return None


def writable(out: Any) -> TracedArray:
    if not isinstance(out, TracedArray):
        raise UnsupportedError(
            "this writes into an array that is not being compiled; write `a = a + b` for `a += b`,"
            " or make the array with np.zeros_like(x, shape=...)"
        )
    return out


def write_out(out: Any, value: Tensor) -> TracedArray:
    if (array := writable(out)).is_scalar:
        return TracedArray(array._trace, value)
    array.store(value)
    return array


def lift(trace: Trace, value: Any, dtype: Any = None) -> TracedArray:
    """As np.asarray. An array from outside is copied, and so a constant from now on."""
    wanted = None if dtype is None else DType.of(_refuse_complex(np.dtype(dtype)))
    if isinstance(value, TracedArray):
        value = value.for_trace()
    elif isinstance(value, Number) and value.trace.finished:
        value = value.example
    if isinstance(value, TracedArray | Number):
        if (value.trace if isinstance(value, Number) else value._trace) is not trace:
            raise UnsupportedError("this mixes values of two jit calls; pass them as arguments")
        if isinstance(value, Number):
            own = DType.of(np.asarray(value.example).dtype)
            return TracedArray(trace, value.tensor(wanted or own))
        if value.__class__ in (bool, int, float):  # As an array it has a type of its own.
            value = TracedArray(trace, value.tensor)
        if wanted is None or wanted is value.tensor.dtype:
            return value
        return TracedArray(trace, cast(value.tensor, DType.of(dtype)))
    if isinstance(value, list | tuple) and _holds_traced(value):
        common = np.result_type(*(lift(trace, x).dtype for x in value)) if dtype is None else dtype
        parts = [lift(trace, x, common).tensor for x in value]
        return TracedArray(trace, concat([views.reshape(x, (1, *x.shape)) for x in parts], 0))
    if isinstance(value, np.ma.MaskedArray | np.matrix):
        raise unsupported(type(value).__name__, "use a plain ndarray")
    array = np.asarray(value, dtype)
    _refuse_complex(array.dtype)
    trace.row_major &= array.flags.c_contiguous
    native = DType.of(array.dtype).numpy
    try:
        copy = np.array(array, native, order="C")
    except MemoryError as error:
        raise ResourceError(f"cannot copy an array into the program: {error}") from error
    return TracedArray(trace, trace.builder.constant(copy))


def weak_type(trace: Trace, value: Any) -> Any:
    """What takes part in promotion: `int` or `float` for a Python number, or else a dtype."""
    return value.__class__ if value.__class__ in (int, float) else lift(trace, value).dtype


def number_class(value: Any) -> Any:
    """The class of a value that Python can compare, and None for one that the program computes."""
    return None if isinstance(value, Traced) else value.__class__


def _refuse_complex(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "c":
        raise unsupported("complex numbers")
    return dtype


def result_type(trace: Trace, *values: Any) -> np.dtype[Any]:
    kinds = (weak_type(trace, value) for value in values)
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def _holds_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_traced, value))
    return isinstance(value, TracedArray | Number)
