"""Which function gives an ONNX operator its meaning, at each opset.

    @operator("LeakyRelu", since=6)
    def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor: ...

Inputs arrive by position, and one that is left out is None. Attributes arrive by keyword, as
numbers, str, tuples of those, or arrays. A node with an attribute that the function does not name
is refused, since ignoring it could run wrong. A keyword named `call` receives the `Call`.

The function returns a tensor or a sequence of them. Results beyond the node's outputs are
dropped, and one that `call.wants` does not ask for may be None.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import onnx_ir

from tenfuse.dtypes import DType
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.onnx import operators

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """What a node says besides its inputs and attributes. `opset` is that of its own domain."""

    builder: Builder
    op_type: str
    opset: int
    wanted: tuple[bool, ...]

    @property
    def outputs(self) -> int:
        return len(self.wanted)

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]


@dataclass(frozen=True)
class Definition:
    since: int
    function: Callable[..., Any]

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def unknown(self, attributes: Sequence[str]) -> list[str]:
        """Those of the attributes that the function has no meaning for."""
        parameters = self._signature.parameters.values()
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            return []
        named = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} - {"call"}
        return [name for name in attributes if name not in named]

    def apply(self, call: Call, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
        parameters = self._signature.parameters
        keywords = {**attributes, "call": call} if "call" in parameters else attributes
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        try:
            bound = self._signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise call.builder.error(f"the inputs or attributes do not fit: {error}") from error
        for name, argument in bound.arguments.items():
            if argument is None and "None" not in str(parameters[name].annotation):
                raise call.builder.error(f"the input {name!r} is missing")
        results = self.function(*inputs, **keywords)
        return list(results) if isinstance(results, list | tuple) else [results]


_definitions: dict[tuple[str, str], list[Definition]] = {}


def operator(*op_types: str, domain: str = "", since: int = 1) -> Callable[[Function], Function]:
    """The function holds from opset `since`, until another for the same operator takes over."""

    def register(function: Function) -> Function:
        for op_type in op_types:
            _definitions.setdefault((domain, op_type), []).append(Definition(since, function))
        return function

    return register


@cache
def definitions() -> Mapping[tuple[str, str], Sequence[Definition]]:
    """Every definition, by domain and operator."""
    for module in pkgutil.iter_modules(operators.__path__):
        importlib.import_module(f"{operators.__name__}.{module.name}")
    return _definitions


def find(domain: str, op_type: str, opset: int) -> Definition | None:
    older = [d for d in definitions().get((domain, op_type), ()) if d.since <= opset]
    return max(older, key=lambda definition: definition.since, default=None)


def element_type(code: int) -> DType:
    """The type that an attribute such as Cast's `to` stands for."""
    try:
        return DType.of(onnx_ir.DataType(code).numpy())
    except (ValueError, TypeError) as error:
        raise UnsupportedError(f"the element type number {code} is not supported") from error
