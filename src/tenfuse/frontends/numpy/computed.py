"""The stand-in for a Python number that is known only as the program runs.

That is a loop's index, a number in its state, or the size of `x[mask]`. It is a scalar in the graph
that gives way to an array's type, as a Python number does. Arithmetic on sizes also keeps their
formula, so that `x[i : i + 3]` has three elements.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index
from tenfuse.frontends import known
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.numpy.array import TracedArray, lift
from tenfuse.frontends.numpy.trace import ON_SIZES, Trace, to_size

_CLASSES = {DType.BOOL: bool, DType.INT64: int, DType.FLOAT64: float}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ON_BOOLS = ("and", "or", "xor")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift")
_UNKNOWN = (
    "this needs a loop's index, or a size that depends on values, as a Python number; compute with"
    " it as with an array: x.size for len(x), np.where for `if`, np.minimum for min. An array that"
    " it indexes must be an argument"
)
_TOO_FEW = "this cannot be done with so few elements as a mask or a slice has left"


class ComputedNumber(TracedArray):
    """`spell` gives its formula, if it has one. Only then are the numbers in that pinned."""

    def __init__(
        self, trace: Trace, tensor: Tensor, spell: Callable[[], Index] | None = None
    ) -> None:
        super().__init__(trace, tensor)
        self._spell = spell

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _CLASSES[self._tensor.dtype]

    @property
    def index(self) -> Index | None:
        return self._spell() if self._spell else None

    def as_size(self) -> Index:
        _ = self.tensor  # which is refused after the end of its loop
        return super().as_size() if self._spell is None else self._spell()

    def __bool__(self) -> bool:
        """tenfuse's own functions may take it that there are some elements, under a check."""
        if (index := self.index) is not None:
            builder = self._trace.builder
            test = builder.resolve(index if self.dtype == bool else 1 - expr.equal(index, 0))
            if test.value is not None:
                return bool(test.value)
            usual = expr.substitute(test, {x: x.index + 2 for x in test.variables}).value
            if usual is not None and self._trace.in_operator:
                builder.require(test if usual else 1 - test, _TOO_FEW)
                return bool(usual)
        self._needs_value()

    def __copy__(self, memo: Any = None) -> Any:
        return self

    __deepcopy__ = __copy__

    def _needs_value(self) -> NoReturn:
        self._trace.refuse(UnsupportedError(_UNKNOWN))

    __int__ = __float__ = __index__ = __hash__ = _needs_value

    def _combine(self, name: str, *operands: Any) -> Any:
        trace, function = self._trace, getattr(operator, f"__{name}__")
        classes = {x.__class__ for x in operands}
        kind = (
            float if float in classes else bool if classes == {bool} and name in _ON_BOOLS else int
        )
        if name == "pow" and kind is int and not _is_natural(trace, operands[1]):
            message = "the type of this power depends on its exponent's sign; make the base a float"
            trace.refuse(UnsupportedError(message))
        arrays = [TracedArray(trace, lift(trace, x, kind).tensor) for x in operands]
        trace.steps.append((operands, arrays))
        result = function(*arrays)
        spelled = all(type(x) is not ComputedNumber or x._spell for x in operands)
        divides = name in ("floordiv", "mod") and not (type(operands[1]) is int and operands[1] > 0)
        exact = spelled and classes == {int} and function in ON_SIZES and not divides
        spell = (lambda: ON_SIZES[function](*map(to_size, operands))) if exact else None
        trace.steps.append((result, number := ComputedNumber(trace, result.tensor, spell)))
        return number


def _is_natural(trace: Trace, number: Any) -> bool:
    if type(number) is not ComputedNumber:
        return bool(number >= 0)
    return number.index is not None and trace.never_negative(number.index)


def _method(name: str, *, swap: bool = False) -> Callable[..., Any]:
    on_arrays = getattr(TracedArray, f"__{'r' * swap}{name}__")

    def method(self: ComputedNumber, *others: Any) -> Any:
        if all(x.__class__ in (bool, int, float) for x in others):
            return self._combine(name, *((*others, self) if swap else (self, *others)))
        return on_arrays(self, *others)

    return method


for _name in (*_COMPARISONS, *_ON_BOOLS, *_ARITHMETIC, "neg", "pos", "abs", "invert"):
    setattr(ComputedNumber, f"__{_name}__", _method(_name))
for _name in (*_ON_BOOLS, *_ARITHMETIC):
    setattr(ComputedNumber, f"__r{_name}__", _method(_name, swap=True))
    setattr(ComputedNumber, f"__i{_name}__", _method(_name))


def computed_size(trace: Trace, index: Index) -> ComputedNumber:
    return ComputedNumber(trace, trace.builder.sizes(index), lambda: index)


def require(trace: Trace, holds: Any, message: str) -> None:
    """Fail each call in which the scalar is false, as NumPy would raise for those values."""
    flag = known.count(lift(trace, holds, int).tensor, "a check")
    trace.builder.require(expr.less(0, flag), message)
