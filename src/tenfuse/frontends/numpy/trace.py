"""The state of one trace: the graph so far, and what the Python code learned of the call.

Sizes are symbolic, and so are number arguments that change from call to call. Python sees each
as a `Number`, which stays symbolic through arithmetic:

    x.sum() / (x.size - 1)     one program for every size
    if x.shape[0] > 4: ...     goes as it does for this call, under a guard
    range(x.shape[0])          a guard pins the size

A call that fails a guard is traced anew.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import Error, UnsupportedError
from tenfuse.expr import ZERO, Index, Size, as_index
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.numpy.unrolling import Unrolling
from tenfuse.frontends.primitives import cast

# One call's values: of each size by its variable, and of each number argument by its name.
# Formulas keep their results there too.
Values = dict[Any, Any]
Formula = Callable[[Values], Any]

_GUARD = "the function was traced for other sizes"

_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
current_trace = _current.get


@dataclass(eq=False)
class Scope:
    """The function, or the body of a loop whose `iteration` runs up to `count`."""

    iteration: Index = ZERO
    count: Index = ZERO
    ended: bool = False


class Trace:
    def __init__(self) -> None:
        self.builder = Builder()
        self.values: dict[Any, Any] = {}
        # What must be true of a call, beside the graph's checks on its sizes.
        self.guards: list[Formula] = []
        # Inputs of the graph that Python computes for each call.
        self.scalars: dict[str, tuple[Formula, DType]] = {}
        # Whether NumPy would have laid out every array so far in row-major order.
        self.row_major = True
        # Only a write can show whether a reshape was a view, and so the arguments' layout.
        self.wrote = False
        self.finished = False
        self.refusal: Exception | None = None
        # For each error that NumPy gave in place of one of tenfuse's: that one.
        self.mistakes: dict[BaseException, Exception] = {}
        # Each function that the user's code called, with its arguments and its result.
        self.steps: list[Any] = []
        self.in_operator = False
        self.scopes, self.unrolling = [Scope()], Unrolling()
        self._float_errors = np.geterr()

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            self.finished = True
            _current.reset(token)

    @contextmanager
    def operator(self, kind: str) -> Iterator[None]:
        """What is built inside belongs to the outermost NumPy function, at the user's line."""
        if self.finished:
            raise UnsupportedError(
                "an array from inside a jit function was used after the function ended;"
                " return it instead of storing it"
            )
        if self.in_operator:
            yield
            return
        if "raise" in (now := np.geterr()).values() and now != self._float_errors:
            raise UnsupportedError(
                "compiled code raises no floating-point error, as this np.errstate asks it to;"
                " test the result with np.isfinite"
            )
        self.unrolling.count(_users_frames())
        self.in_operator = True
        try:
            with self.builder.operator(f"{kind}@{users_frame().f_lineno}", kind):
                yield
        finally:
            self.in_operator = False

    @contextmanager
    def loop_body(self, iteration: Index, count: Index) -> Iterator[None]:
        """What it learns of the call's sizes guards the whole trace."""
        self.scopes.append(Scope(iteration, count))
        try:
            yield
        finally:
            self.scopes.pop().ended = True
            early = (test for test in self.builder.tests if not self.builder.is_computed(test))
            self.guards += [test.evaluate for test in early]

    def never_negative(self, index: Index) -> bool:
        """In any step of the loops around, if need be under a guard. False may mean unknown."""
        for scope in reversed(self.scopes[1:]):
            index, variable = self.builder.resolve(index), scope.iteration.variable
            if variable and (stride := index.stride(variable)) is not None:
                least = ZERO if expr.at_most(0, stride) else scope.count - 1
                if least is ZERO or expr.at_most(stride, 0):
                    index = expr.substitute(index, {variable: least})
        index = self.builder.resolve(index)
        return expr.at_most(0, index) or (
            not self.builder.is_computed(index) and bool(self.size(index) >= 0)
        )

    def refuse(self, error: Error) -> NoReturn:
        """Code that catches this would go another way than in NumPy, so the trace fails anyhow."""
        self.refusal = error
        raise error

    def example(self, size: Index) -> int:
        """In this call and under no guard, to choose between ways that agree. 0 if computed."""
        return 0 if self.builder.is_computed(size) else size.evaluate(self.values)

    def size(self, index: Size) -> Any:
        """An int, or a `Number` that passes for one."""
        from tenfuse.frontends.numpy.computed import computed_size  # which is written over this

        index = self.builder.resolve(index)
        if index.value is None and self.builder.is_computed(index):
            return computed_size(self, index)
        return Number(self, index.evaluate, index) if index.value is None else index.value


def users_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and is_library(frame.f_globals):
        frame = frame.f_back
    return frame


def _users_frames() -> list[FrameType]:
    """Within the traced function, innermost first."""
    frames, frame = list[FrameType](), sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") != f"{__package__}.recording":
        frames += [] if is_library(frame.f_globals) else [frame]
        frame = frame.f_back
    return frames


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether a frame with these globals is not the user's."""
    return str(namespace.get("__name__")).partition(".")[0] in ("tenfuse", "numpy", "contextlib")


def to_size(value: Any) -> Index:
    """A whole number of the user's, kept symbolic if it is a size."""
    if isinstance(value, Number) and value.index is not None:
        return value.index
    return value.as_size() if isinstance(value, Traced) else as_index(operator.index(value))


def _arithmetic(function: Callable[..., Any], *, swap: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if all(isinstance(x, Number) or type(x) in (bool, int, float) for x in others):
            return self.combine(function, *((*others, self) if swap else (self, *others)))
        if any(isinstance(x, Traced | np.ndarray | np.generic) for x in others):
            return NotImplemented
        return function(*others, self.pin()) if swap else function(self.pin(), *others)

    return method


def _pinned(function: Any) -> Callable[..., Any]:
    return lambda *operands: function(*(x.pin() if isinstance(x, Number) else x for x in operands))


ON_SIZES: dict[Callable[..., Any], Callable[..., Index]] = {
    operator.neg: operator.neg,
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    operator.eq: expr.equal,
    operator.ne: lambda a, b: 1 - expr.equal(a, b),
    operator.lt: expr.less,
    operator.gt: lambda a, b: expr.less(b, a),
    operator.le: lambda a, b: expr.less(a, b + 1),
    operator.ge: lambda a, b: expr.less(b, a + 1),
}


# Whether these fail, and the type of a power, depends on values: 2 ** -1 is 0.5.
_FALLIBLE = (
    pow,
    operator.truediv,
    operator.floordiv,
    operator.mod,
    operator.lshift,
    operator.rshift,
)


@dataclass(frozen=True, eq=False, repr=False)
class Number:
    """A Python or NumPy scalar that depends on the call. `index` spells it if it is a size.

    It does all that its value does. What it has no formula for pins it, as does the trace's end.
    """

    trace: Trace
    formula: Formula
    index: Index | None = None

    @property
    def example(self) -> Any:
        return self.formula(self.trace.values)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Code that asks `isinstance(n, int)` must go the way that it goes without a trace."""
        return type(self.example)

    def pin(self) -> Any:
        """The value in this call, to which the trace is held from now on."""
        value, formula = self.example, self.formula
        if self.trace.finished:
            return value
        if self.index is not None:
            self.trace.builder.same(value, self.index, _GUARD, assumption=True)
        else:
            # Text tells -0.0 from 0.0, and makes NaN equal to itself.
            self.trace.guards.append(lambda values: repr(formula(values)) == repr(value))
        return value

    def tensor(self, dtype: DType) -> Tensor:
        trace = self.trace
        if self.index is None:
            name = f"number {len(trace.scalars)}"
            trace.scalars[name] = self.formula, dtype
            return trace.builder.input(name, dtype, ())
        if dtype.is_integer and dtype is not DType.INT64:
            # NumPy refuses a Python int that does not fit, as does a trace with fixed sizes.
            fits = expr.less(int(dtype.lowest) - 1, self.index)
            fits *= expr.less(self.index, min(int(dtype.highest), 1 << 62) + 1)
            trace.builder.require(fits, _GUARD, assumption=True)
        return cast(trace.builder.sizes(self.index), dtype)

    def combine(self, function: Callable[..., Any], *operands: Any) -> Any:
        if any(isinstance(x, Number) and x.trace.finished for x in operands):
            return _pinned(function)(*operands)

        def formula(values: Values) -> Any:
            if formula not in values:  # A number that is used twice is computed once.
                known = (x.formula(values) if isinstance(x, Number) else x for x in operands)
                values[formula] = function(*known)
            return values[formula]

        try:
            example = formula(self.trace.values)
        except (ArithmeticError, ValueError):  # The code may catch it, and go on for these alone.
            return _pinned(function)(*operands)
        if function in _FALLIBLE:
            self.trace.guards.append(lambda values: type(formula(values)) is type(example))
        index = self._as_size(function, operands)
        if index is None:
            result = Number(self.trace, formula)
            return result if type(example) in (int, float) or _is_real(example) else result.pin()
        if not isinstance(example, bool):
            return self.trace.size(index)
        self.trace.builder.require(index if example else 1 - index, _GUARD, assumption=True)
        return example

    def _as_size(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Index | None:
        exact = (x.index is not None if isinstance(x, Number) else type(x) is int for x in operands)
        if function not in ON_SIZES or not all(exact):
            return None
        if function in (operator.floordiv, operator.mod) and not operands[1] > 0:
            return None
        return ON_SIZES[function](*map(to_size, operands))

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, swap=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swap=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, swap=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, swap=True)
    __pow__, __rpow__ = _arithmetic(pow), _arithmetic(pow, swap=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, swap=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, swap=True)
    __neg__, __pos__ = _arithmetic(operator.neg), _arithmetic(operator.pos)
    __abs__ = _arithmetic(abs)
    __lt__, __le__, __eq__ = map(_arithmetic, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_arithmetic, (operator.gt, operator.ge, operator.ne))

    __and__, __rand__ = _arithmetic(operator.and_), _arithmetic(operator.and_, swap=True)
    __or__, __ror__ = _arithmetic(operator.or_), _arithmetic(operator.or_, swap=True)
    __xor__, __rxor__ = _arithmetic(operator.xor), _arithmetic(operator.xor, swap=True)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift), _arithmetic(operator.lshift, swap=True)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift), _arithmetic(operator.rshift, swap=True)
    __divmod__, __rdivmod__ = _arithmetic(divmod), _arithmetic(divmod, swap=True)
    __invert__ = _arithmetic(operator.invert)
    __index__, __int__, __float__ = map(_pinned, (operator.index, int, float))
    __trunc__, __floor__, __ceil__ = map(_pinned, (math.trunc, math.floor, math.ceil))
    __round__, __hash__, __repr__, __str__ = map(_pinned, (round, hash, repr, str))
    __format__ = _pinned(format)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(value := self.pin()), (value,)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.example, name):
            raise AttributeError(
                f"{type(self.example).__name__!r} object has no attribute {name!r}"
            )
        return getattr(self.pin(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pin(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, Traced) for x in inputs):
            return NotImplemented
        scalars = all(isinstance(x, Number) or np.isscalar(x) for x in inputs)
        if method == "__call__" and scalars and not options:
            return self.combine(ufunc, *inputs)
        return _pinned(partial(getattr(ufunc, method), **options))(*inputs)


class Traced:
    """The base of the stand-ins for arrays, which are written over this module."""

    def as_size(self) -> Index:
        raise NotImplementedError


def _is_real(value: Any) -> bool:
    return isinstance(value, np.integer | np.floating)
