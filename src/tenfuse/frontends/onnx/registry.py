"""Which function gives an ONNX operator its meaning, at each opset.

    @operator("LeakyRelu", since=6)
    def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor: ...

Inputs arrive by position, and one that is left out is None. Attributes arrive by keyword, as
numbers, str, arrays, `Subgraph`, or tuples of those. A node with an attribute that the function
does not name is refused, since ignoring it could run wrong. A keyword named `call` receives the
`Call`. An input's annotation says what it may be: kinds of `Value`, any `Value`, or `None`.

The function returns a tensor or a sequence of them. Results beyond the node's outputs are
dropped, and one that `call.wants` does not ask for may be None.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, TypeVar

import onnx

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.base.records import record
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.onnx import operators
from tenfuse.frontends.onnx.values import NEEDS_LENGTH, Appended, OpenList

Function = TypeVar("Function", bound=Callable[..., Any])


@record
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


@record
class Definition:
    since: int
    function: Callable[..., Any]

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def takes(self, count: int) -> bool:
        """Whether the function has a meaning for so many inputs."""
        parameters = self._signature.parameters.values()
        named = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        return count <= named or any(p.kind is p.VAR_POSITIONAL for p in parameters)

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
            parameter = parameters[name]
            if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
                continue
            accepted = re.findall(r"\w+", str(parameter.annotation))
            for value in argument if parameter.kind is parameter.VAR_POSITIONAL else [argument]:
                if value is None and "None" not in accepted:
                    raise call.builder.error(f"the input {name!r} is missing")
                if value is not None and {type(value).__name__, "Value"}.isdisjoint(accepted):
                    if "TensorList" in accepted and isinstance(value, OpenList | Appended):
                        raise UnsupportedError(NEEDS_LENGTH)
                    raise call.builder.error(f"the input {name!r} is the wrong kind of value")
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
    if code == onnx.TensorProto.STRING:
        raise UnsupportedError("strings are not supported")
    try:
        return DType.of(onnx.helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, TypeError) as error:
        raise UnsupportedError(f"the element type number {code} is not supported") from error
