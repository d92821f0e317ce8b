"""Control flow that is decided while importing."""

from __future__ import annotations

from tenfuse.frontends import known
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.onnx.values import Subgraph, Value
from tenfuse.frontends.tensor import Tensor


@operator("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    return then_branch() if known.integer(condition, "the condition") else else_branch()
