"""Check what a caller passes, and bring it into the form that generated code reads."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import InputError
from tenfuse.runtime.artifact import OPEN_RANK, TensorInfo

Shape = tuple[int, ...]

# More than any address space holds, and few enough that sizes do not overflow 64 bits.
_MOST_ELEMENTS = 1 << 48


def check_names(given: object, ports: Sequence[TensorInfo], kind: str, *, all_needed: bool) -> None:
    names = [port.name for port in ports]
    if not isinstance(given, Mapping):
        raise InputError(
            f"expected a dict keyed by {kind} name ({_listed(names)}), not {type(given).__name__}"
        )
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"the model has no {kind} {_listed(unknown)}; it has {_listed(names)}")
    if all_needed and (missing := [name for name in names if name not in given]):
        raise InputError(f"the {kind} {_listed(missing)} is missing; give {_listed(names)}")


def as_input(value: Any, port: TensorInfo) -> Array:
    """A plain, dense, aligned array. Only Python's own numbers, which have no width, convert."""
    try:
        array = np.asarray(value)
        if isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic):
            kinds = "biuf" if DType.of(port.dtype).is_float else "biu"
            if array.size == 0 or array.dtype.kind in ("b" if port.dtype == bool else kinds):
                array = np.array(value, port.dtype)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(f"the input {port.name!r} is no array of {port.dtype}: {error}") from error
    if array.dtype != port.dtype and array.dtype.newbyteorder() != port.dtype:
        raise InputError(
            f"the input {port.name!r} must be {port.dtype}, not {array.dtype}. "
            f"Convert it with .astype({port.dtype.name!r})"
        )
    return np.require(array, port.dtype, ["C", "A", "E"])


def is_on_cuda(value: Any) -> bool:
    """Whether DLPack would give the array as a CUDA device's own memory, or as managed memory."""
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (2, 13)


def as_shape(value: Any, port: TensorInfo) -> Shape:
    """Checks the rank and the fixed dims."""
    try:
        shape = tuple(map(operator.index, value))
    except TypeError as error:
        raise InputError(f"the shape of {port.name!r} must be whole numbers: {value!r}") from error
    if min(shape, default=0) < 0 or math.prod(dim or 1 for dim in shape) > _MOST_ELEMENTS:
        raise InputError(f"no array has the shape {list(shape)} given for {port.name!r}")
    if port.shape == OPEN_RANK:
        return shape
    wanted = f"the model takes [{', '.join(map(str, port.shape))}]"
    if len(shape) != len(port.shape):
        raise InputError(
            f"the input {port.name!r} has rank {len(shape)} and shape {list(shape)}, but {wanted}"
        )
    for axis, (dim, declared) in enumerate(zip(shape, port.shape, strict=True)):
        if isinstance(declared, int) and dim != declared:
            raise InputError(f"axis {axis} of the input {port.name!r} is {dim}, but {wanted}")
    return shape


def packed(shapes: Iterable[Shape]) -> bytes:
    """All their dims, as int64."""
    return np.array([dim for shape in shapes for dim in shape], np.int64).tobytes()


def check_destination(array: object, port: TensorInfo, shape: Shape) -> None:
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise InputError(f"out[{port.name!r}] must be a writable NumPy array")
    if array.dtype != port.dtype or array.shape != shape:
        raise InputError(
            f"out[{port.name!r}] must be {port.dtype} of shape {list(shape)}, "
            f"not {array.dtype} of shape {list(array.shape)}"
        )


def complete_shapes(
    given: Mapping[str, Any] | None, ports: Sequence[TensorInfo], typical: Mapping[str, Shape]
) -> dict[str, Shape]:
    """An input left out takes a named dim from those given, and else its typical size."""
    given = {} if given is None else given
    check_names(given, ports, "input", all_needed=False)
    shapes = {port.name: as_shape(given[port.name], port) for port in ports if port.name in given}
    if unknown := [x.name for x in ports if x.name not in shapes and x.name not in typical]:
        raise InputError(f"the model leaves the rank of {_listed(unknown)} open, so give a shape")
    named = {
        label: dim
        for port in reversed(ports)
        if port.name in shapes and port.shape != OPEN_RANK
        for label, dim in zip(port.shape, shapes[port.name], strict=True)
    }
    return {
        port.name: shapes[port.name]
        if port.name in shapes
        else tuple(map(named.get, port.shape, typical[port.name]))
        for port in ports
    }


def _listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def seeded_array(random: np.random.Generator, shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Normal floats. Other types get 0 and 1, which are valid as an index and as a mask."""
    try:
        if DType.of(dtype).is_float:
            values: Array = random.standard_normal(shape, dtype=np.float32)
        else:
            values = random.integers(0, 2, shape, dtype=np.uint8)
    except ValueError as error:
        raise InputError(
            f"cannot make an input of shape {tuple(shape)} ({error}). Give a smaller --shape."
        ) from error
    return values.astype(dtype, copy=False)
