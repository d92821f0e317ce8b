"""Turn the flags about shapes into the `shapes=` of a compile.

    x[n, 4] in the file, --shape x:2x4 --max-shape x:8x_   ->   (Dim("n", max=8, typical=2), 4)

What a flag says of a named dimension holds for every input that has it.
"""

from __future__ import annotations

import argparse
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tenfuse.base.errors import InputError
from tenfuse.base.options import Dim

if TYPE_CHECKING:
    from tenfuse.frontends.builder import DimSpec

# None is a dimension of which the flag says nothing.
Shape = tuple[int | None, ...]
Given = Sequence[tuple[str, Shape]]

_TYPICAL, _FIXED, _MOST = "--shape", "--fixed-shape", "--max-shape"
_HELP = {
    _TYPICAL: "an input's typical shape, which the compile tunes for",
    _FIXED: "fix an input's dims; _ leaves one free",
    _MOST: "refuse larger inputs, or bound a size that depends on values; _ is no limit",
}


def add_shape_flags(parser: argparse.ArgumentParser) -> None:
    for flag, text in _HELP.items():
        parser.add_argument(
            flag,
            action="append",
            default=[],
            type=partial(parse_shape, gaps=flag != _TYPICAL),
            metavar="NAME:1x128",
            help=f"{text}; may be repeated",
        )


def parse_shape(text: str, gaps: bool = False) -> tuple[str, Shape]:
    """`x:1x128`, or `x:` for a scalar. The name may itself hold a colon."""
    size = "(?:[0-9]+|_)" if gaps else "[0-9]+"
    if not (match := re.fullmatch(f"(.+):({size}(?:x{size})*)?", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as input_ids:1x128")
    sizes = match[2].split("x") if match[2] else []
    return match[1], tuple(None if size == "_" else int(size) for size in sizes)


def format_shape(shape: Sequence[int | None]) -> str:
    return "x".join("_" if size is None else str(size) for size in shape) or "scalar"


def shapes_option(
    path: str, typical: Given = (), fixed: Given = (), most: Given = ()
) -> dict[str, tuple[DimSpec, ...]] | None:
    if not (typical or fixed or most):
        return None
    declared = _declared_shapes(path)
    forms: dict[str, list[int | str]] = {}
    computed: dict[str, tuple[DimSpec, ...]] = {}
    said: dict[Any, dict[str, int]] = defaultdict(dict)
    for flag, given in ((_TYPICAL, typical), (_FIXED, fixed), (_MOST, most)):
        for name, shape in given:
            if sum(name == other for other, _ in given) > 1:
                raise InputError(f"{flag} names {name!r} twice. Leave one out.")
            if name in declared:
                form = forms.setdefault(name, _form(name, declared[name], len(shape)))
                _check_fit(flag, name, shape, form)
                for dim, size in zip(form, shape, strict=True):
                    if size is not None:
                        said[dim].setdefault(flag, size)  # The first that is given counts.
            elif flag == _MOST:
                computed[name] = tuple(
                    None if size is None else Dim(f"{name}[{axis}]", max=size)
                    for axis, size in enumerate(shape)
                )
            else:
                raise InputError(
                    f"{flag} names {name!r}, but the inputs are {', '.join(declared)}."
                )
    inputs = {name: tuple(_dim(dim, said[dim]) for dim in form) for name, form in forms.items()}
    return inputs | computed


def _form(name: str, dims: Sequence[DimSpec] | None, rank: int) -> list[int | str]:
    """With a name of its own for each dimension that the file says nothing about."""
    return [
        dim if isinstance(dim, int | str) else f"{name}[{axis}]"
        for axis, dim in enumerate([None] * rank if dims is None else dims)
    ]


def _check_fit(flag: str, name: str, shape: Shape, form: Sequence[int | str]) -> None:
    if len(form) != len(shape) or any(
        isinstance(dim, int) and size is not None and (dim > size if flag == _MOST else dim != size)
        for dim, size in zip(form, shape, strict=True)
    ):
        raise InputError(
            f"{flag} gives {format_shape(shape)} for {name!r}, "
            f"but the model takes [{', '.join(map(str, form))}]."
        )


def _dim(dim: int | str, sizes: dict[str, int]) -> DimSpec:
    if isinstance(dim, int) or _FIXED in sizes:
        return dim if isinstance(dim, int) else sizes[_FIXED]
    typical = sizes.get(_TYPICAL)
    # Nothing is tuned for an empty dimension.
    return Dim(dim, max=sizes.get(_MOST), typical=None if typical is None else typical or 1)


def _declared_shapes(path: str) -> dict[str, list[DimSpec] | None]:
    """None stands for an input whose rank the file leaves open."""
    # Imported here, since the commands that read no model should not wait for them.
    from tenfuse.frontends.onnx.model_file import ModelFile
    from tenfuse.frontends.onnx.ports import declared_dims

    graph = ModelFile(path).proto.graph
    weights = {weight.name for weight in graph.initializer}
    return {port.name: declared_dims(port) for port in graph.input if port.name not in weights}
