"""What an ONNX name can stand for besides a tensor. All of it is resolved while importing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import onnx

from tenfuse.frontends.tensor import Tensor


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence."""

    items: tuple[Tensor, ...]


@dataclass(frozen=True)
class Nothing:
    """An empty optional. One that holds a value is just that value."""


Value = Tensor | TensorList | Nothing


class Subgraph(Protocol):
    """A graph attribute. Calling it adds its nodes to the builder, in the scope of its operator."""

    @property
    def proto(self) -> onnx.GraphProto: ...

    def __call__(self, *inputs: Value) -> list[Value]: ...
