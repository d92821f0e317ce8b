"""Einsum."""

from __future__ import annotations

from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.einsum import einsum
from tenfuse.frontends.onnx.registry import operator


@operator("Einsum", since=12)
def einstein_sum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    return einsum(equation, [first, *others])
