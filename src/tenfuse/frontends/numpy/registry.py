"""What stands for each NumPy function in a trace, and what to write in place of the others."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from tenfuse.base.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])

# Keys are NumPy's functions, `np.ufunc` for every ufunc, and `operator.getitem` and `setitem`.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}

COMPLEX = "compute with the real and the imaginary part as two arrays"
_REMEDIES = {
    "complex numbers": COMPLEX,
    "partition": "write x = np.partition(x, k)",
    "insert": "np.concatenate the part before, the new elements and the part after",
    "piecewise": "np.select takes the conditions, and the pieces as arrays",
    "apply_along_axis": "write the function for whole arrays, with axis=",
}


def implements(*functions: Any) -> Callable[[Function], Function]:
    """The implementation takes the trace, then NumPy's parameters. `out` is handled for it."""

    def register(implementation: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def checked_call(
    function: Any, trace: Any, arguments: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Callable[[], Any], Any]:
    """The implementation, ready to call, and the `out` argument.

    It gets NumPy's optional parameters by name and only if they were changed, so it need not list
    those that it cannot honor.
    """
    name = f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1)
    if (implementation := FUNCTIONS.get(function)) is None:
        raise unsupported(name)
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Before NumPy 2.4, those written in C have no signature.
        parameters = inspect.Signature().parameters
    arguments, options = list(arguments), dict(options)
    leading = [x for x in parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
    while 0 < len(arguments) <= len(leading):
        last = leading[len(arguments) - 1]
        if last.kind is last.POSITIONAL_ONLY or last.default is last.empty:
            break
        options[last.name] = arguments.pop()
    for key in options.keys() & parameters.keys():
        if options[key] is parameters[key].default:
            del options[key]
    out = options.pop("out", None)
    try:
        inspect.signature(implementation).bind(trace, *arguments, **options)
    except TypeError as error:
        raise unsupported(f"{name} with these arguments", f"{error}; do without it") from None
    return partial(implementation, trace, *arguments, **options), out


def unsupported(name: str, remedy: str | None = None) -> UnsupportedError:
    remedy = remedy or _REMEDIES.get(
        name.rpartition(".")[2],
        "write it with operators, ufuncs, reductions and indexing,"
        " or call it outside the jit function and pass in its result",
    )
    return UnsupportedError(f"{name} cannot be compiled: {remedy}")
