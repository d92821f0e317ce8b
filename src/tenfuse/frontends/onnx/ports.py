"""A model's inputs, as the file declares them and as `shapes=` and `constants=` amend them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx
from numpy.typing import ArrayLike

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import InputError, UnsupportedError
from tenfuse.base.options import Dim
from tenfuse.frontends.builder import DimSpec, Tensor
from tenfuse.frontends.given import given_constant, given_dims
from tenfuse.frontends.onnx.registry import element_type

Shapes = Mapping[str, Sequence[DimSpec]]

# Exporters write these for a dimension that they know nothing about.
_ANONYMOUS = ("", "?", "None")


def declared_dims(port: onnx.ValueInfoProto) -> list[DimSpec] | None:
    """None if the file leaves the rank open."""
    if not port.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (None if dim.dim_param in _ANONYMOUS else str(dim.dim_param))
        for dim in port.type.tensor_type.shape.dim
    ]


def declared_type(port: onnx.ValueInfoProto) -> DType:
    if (kind := port.type.WhichOneof("value")) != "tensor_type":
        kind = (kind or "unknown_type").replace("_", " ")
        raise UnsupportedError(f"the input {port.name!r} is of {kind}, and only tensors can be fed")
    try:
        return element_type(port.type.tensor_type.elem_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"the input {port.name!r}: {error}") from error


def input_dims(
    ports: Sequence[onnx.ValueInfoProto], shapes: Shapes
) -> dict[str, list[DimSpec] | None]:
    """What `shapes` says of a named dimension holds for the inputs that it leaves out, too."""
    dims = {port.name: declared_dims(port) for port in ports}
    renamed: dict[DimSpec, DimSpec] = {}
    for name, given in shapes.items():
        if name not in dims:  # a value that the model computes
            continue
        declared, dims[name] = dims[name], (specs := _checked(name, given))
        if declared is None:
            continue
        if len(declared) != len(specs) or any(
            isinstance(old, int) and isinstance(new, int) and old != new
            for old, new in zip(declared, specs, strict=True)
        ):
            raise InputError(f"shapes= gives {specs} for {name!r}, but the model takes {declared}")
        for axis, old in enumerate(declared):
            if specs[axis] is None:
                specs[axis] = old
            elif isinstance(old, str):
                renamed.setdefault(old, specs[axis])
    described: dict[DimSpec, DimSpec] = {
        dim.name: dim for specs in dims.values() for dim in specs or () if isinstance(dim, Dim)
    }
    for name, listed in dims.items():
        if listed is not None:
            listed = listed if name in shapes else [renamed.get(dim, dim) for dim in listed]
            dims[name] = [described.get(dim, dim) for dim in listed]
    return dims


def declare_computed(name: str, value: object, given: Sequence[DimSpec]) -> None:
    """What `shapes=` says of a value that is no input: a `Dim` for each size that it bounds."""
    specs = _checked(name, given)
    if not isinstance(value, Tensor) or value.rank != len(specs):
        raise InputError(f"shapes= gives {specs} for {name!r}, which is unused or of another rank")
    for axis, (size, spec) in enumerate(zip(value.shape, specs, strict=True)):
        place = f"axis {axis} of {name!r}"
        if isinstance(spec, Dim) and size.variable and value.builder.is_computed(size):
            value.builder.declare(size, spec, place)
        elif isinstance(spec, Dim) and size.value is not None and size.value <= (spec.max or -1):
            pass  # A fixed size is within its bound.
        elif spec is not None and spec != size.value:
            raise InputError(
                f"shapes= gives {spec!r} for {place}. Beside the inputs, only a size that is read "
                "as the model runs, such as NonZero's count, takes a Dim. Give None for the others"
            )


def constant_input(port: onnx.ValueInfoProto, given: ArrayLike) -> Array:
    """A private copy of `given`, in the input's type."""
    array = given_constant(port.name, given, declared_type(port))
    if (dims := declared_dims(port)) is None:
        return array
    if array.ndim == 0 and all(dim == 1 for dim in dims):
        return array.reshape((1,) * len(dims))
    if len(dims) != array.ndim or any(
        isinstance(dim, int) and dim != size for dim, size in zip(dims, array.shape, strict=True)
    ):
        raise InputError(
            f"constants= for {port.name!r} has the shape {list(array.shape)}, "
            f"but the model takes {dims}"
        )
    return array


def _checked(name: str, given: object) -> list[DimSpec]:
    return [None if dim in _ANONYMOUS else dim for dim in given_dims(name, given)]
