"""What an ONNX name can stand for besides a tensor. All of it is resolved while importing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import onnx

from tenfuse.base.records import record
from tenfuse.expr import Index
from tenfuse.frontends.builder import Tensor


@record
class TensorList:
    """An ONNX sequence. `item` reads at a position that is no number, if there is a cheap way."""

    items: tuple[Tensor, ...]
    item: Callable[[Index], Tensor] | None = None


@record
class OpenList:
    """A sequence whose length is no number yet. `joined` takes an axis, and whether it is new."""

    length: Index
    item: Callable[[Index], Tensor]
    joined: Callable[[int, bool], Tensor]


@record
class Appended:
    """A sequence that a compiled loop carries. Its body sees only what it has added itself."""

    items: tuple[Tensor, ...]


@record
class Nothing:
    """An empty optional. One that holds a value is just that value."""


Value = Tensor | TensorList | OpenList | Appended | Nothing

NEEDS_LENGTH = "the length of this sequence must be known when compiling"


class Subgraph(Protocol):
    """A graph attribute. Calling it adds its nodes to the builder, in the scope of its operator."""

    @property
    def proto(self) -> onnx.GraphProto: ...

    def __call__(self, *inputs: Value) -> list[Value]: ...
