"""Check the `shapes=`, `outputs=` and `constants=` that a user gives, for any frontend."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import InputError
from tenfuse.base.options import Dim
from tenfuse.frontends.builder import DimSpec


def require_dicts(shapes: object, constants: object) -> None:
    for option, given in (("shapes=", shapes), ("constants=", constants)):
        if not isinstance(given, Mapping | None):
            raise InputError(f"{option} must be a dict by input name, not {type(given).__name__}")


def require_names(option: str, names: Iterable[str], inputs: Sequence[str]) -> None:
    for name in names:
        if name not in inputs:
            listed = ", ".join(map(repr, inputs[:20])) or "none"
            raise InputError(f"{option} names {name!r}, but the inputs are {listed}")


def given_dims(name: str, given: object) -> list[DimSpec]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        dims = [int(dim) if isinstance(dim, Integral) else dim for dim in given]
        if all(d >= 0 if isinstance(d, int) else isinstance(d, str | Dim | None) for d in dims):
            return dims
    raise InputError(
        f"shapes= gives {given!r} for {name!r}. Give a tuple of sizes, names and tenfuse.Dim."
    )


def given_outputs(outputs: object) -> list[str]:
    listed = list(outputs) if isinstance(outputs, list | tuple) else []
    if not listed or not all(isinstance(name, str) for name in listed):
        raise InputError(f"outputs= must be a list of one or more names, not {outputs!r}")
    return listed


def given_constant(name: str, given: ArrayLike, dtype: DType) -> Array:
    """A private copy in this type, which may round a float and nothing else."""
    what = f"constants= for {name!r}"
    try:
        value = np.asarray(given)
        with np.errstate(all="ignore"):
            array = value.astype(dtype.numpy)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(f"{what} is not an array of {dtype.numpy}") from error
    if value.dtype.kind in "USOc" or not (dtype.is_float or np.array_equal(array, value)):
        raise InputError(f"{what} has values that {dtype.numpy} cannot hold")
    return array
