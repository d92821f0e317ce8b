"""Turn `--shape` flags into the `shapes=` of a compile.

    x[batch, 4] in the file, --shape x:2x4   ->   {"x": (Dim("batch", typical=2), 4)}

A free dimension stays free, so the compiled model still takes every shape that the file allows.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tenfuse.errors import InputError
from tenfuse.options import Dim

if TYPE_CHECKING:
    from tenfuse.frontends.builder import DimSpec

Shape = tuple[int, ...]


def parse_shape(text: str) -> tuple[str, Shape]:
    """`x:1x128`, or `x:` for a scalar. The name may itself hold a colon."""
    match = re.fullmatch(r"(.+):([0-9]+(?:x[0-9]+)*)?", text, re.DOTALL)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as input_ids:1x128")
    return match[1], tuple(map(int, match[2].split("x"))) if match[2] else ()


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def typical_shapes(
    path: str, given: Sequence[tuple[str, Shape]]
) -> dict[str, tuple[int | Dim, ...]]:
    declared = _declared_shapes(path)
    shapes: dict[str, tuple[int | Dim, ...]] = {}
    typical: dict[str, int] = {}
    for name, shape in given:
        if name not in declared:
            raise InputError(f"--shape names {name!r}, but the inputs are {', '.join(declared)}.")
        if name in shapes:
            raise InputError(f"--shape names {name!r} twice. Leave one out.")
        dims = declared[name]
        form = [
            dim if isinstance(dim, int | str) else f"{name}[{axis}]"
            for axis, dim in enumerate([None] * len(shape) if dims is None else dims)
        ]
        if len(form) != len(shape) or any(
            isinstance(dim, int) and dim != size for dim, size in zip(form, shape, strict=True)
        ):
            raise InputError(
                f"--shape gives {format_shape(shape)} for {name!r}, "
                f"but the model takes [{', '.join(map(str, form))}]."
            )
        # A dimension has one typical size, the first given, and nothing is tuned for an empty one.
        shapes[name] = tuple(
            dim if isinstance(dim, int) else Dim(dim, typical=typical.setdefault(dim, size or 1))
            for dim, size in zip(form, shape, strict=True)
        )
    return shapes


def _declared_shapes(path: str) -> dict[str, list[DimSpec] | None]:
    """None stands for an input whose rank the file leaves open."""
    # Imported here, since the commands that read no model should not wait for them.
    from tenfuse.frontends.onnx.model_file import ModelFile
    from tenfuse.frontends.onnx.ports import declared_dims

    graph = ModelFile(path).proto.graph
    weights = {weight.name for weight in graph.initializer}
    return {port.name: declared_dims(port) for port in graph.input if port.name not in weights}
