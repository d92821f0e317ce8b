"""What stands for each NumPy function in a trace, and what to write in place of the others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tenfuse.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])

# Keys are NumPy's functions, `np.ufunc` for every ufunc, and `operator.getitem` and `setitem`.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}

_BY_MASK = "its result's size depends on values; keep the size, and mask with np.where(mask, x, 0)"
_REMEDIES = {
    **dict.fromkeys(("nonzero", "flatnonzero", "argwhere", "extract", "compress"), _BY_MASK),
    "unique": "its result's size depends on values; np.sort and np.diff find the repeats",
    "partition": "np.sort gives a result that is also partitioned",
    "argpartition": "np.argsort gives a result that is also partitioned",
    "apply_along_axis": "write the function for whole arrays, with axis=",
    "allclose": "np.all(np.isclose(a, b)) gives the answer as an array",
    "array_equal": "np.all(a == b) gives the answer as an array",
}


def implements(*functions: Any) -> Callable[[Function], Function]:
    """The implementation takes the trace, then NumPy's parameters. `out` is handled for it."""

    def register(implementation: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def unsupported(name: str, remedy: str | None = None) -> UnsupportedError:
    remedy = remedy or _REMEDIES.get(
        name.rpartition(".")[2],
        "write it with operators, ufuncs, reductions and indexing,"
        " or call it outside the jit function and pass in its result",
    )
    return UnsupportedError(f"{name} cannot be compiled: {remedy}")
