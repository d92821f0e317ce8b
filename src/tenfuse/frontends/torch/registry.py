"""The table of ATen operators, and what an operator's implementation is given.

    @implements("relu.default")
    def _relu(call, x): ...

An implementation takes every argument of the operator's schema, by position. Its result is cast
to the type, and shaped to the sizes, that torch inferred, so it need not keep reduced axes.
It raises `UnsupportedError` for arguments that it cannot take.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.base.records import record
from tenfuse.expr import Index, Shape
from tenfuse.frontends import views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.primitives import cast
from tenfuse.frontends.torch.sizes import Sizes
from tenfuse.frontends.torch.tensors import dtype_of
from tenfuse.ir.graph import Node

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATORS: dict[Any, Callable[..., Any]] = {}


def implements(*names: str) -> Callable[[Function], Function]:
    """A name is `operator.overload` in ATen, or has a namespace before that."""

    def register(implementation: Function) -> Function:
        for name in names:
            space, packet, overload = ["aten", *name.split(".")][-3:]
            OPERATORS[getattr(getattr(getattr(torch.ops, space), packet), overload)] = (
                implementation
            )
        return implementation

    return register


@record
class Call:
    """`dtype` and `shape` are those of the first result."""

    node: torch.fx.Node
    sizes: Sizes
    # For each softmax whose masked rows were set to zero: which rows, and the plain softmax.
    blanked: dict[Node, tuple[Tensor, Tensor]]

    @property
    def builder(self) -> Builder:
        return self.sizes.builder

    @property
    def results(self) -> Sequence[torch.Tensor]:
        value = self.node.meta["val"]
        return value if isinstance(value, list | tuple) else [value]

    @property
    def dtype(self) -> DType:
        return dtype_of(self.results[0].dtype)

    @property
    def shape(self) -> Shape:
        return tuple(map(self.sizes.of, self.results[0].shape))

    def tensor(self, value: Any, dtype: DType | None = None) -> Tensor:
        """A tensor or a number, in `dtype` or else in the result's type."""
        dtype = dtype or self.dtype
        return (
            cast(value, dtype) if isinstance(value, Tensor) else self.builder.constant(value, dtype)
        )

    def operand(self, value: Any) -> Tensor:
        """Rounded to the result's type, and then in the type that computes the result."""
        return cast(self.tensor(value), self.dtype.arithmetic)

    def factor(self, value: Any) -> Tensor:
        """As an operand, but a scalar that torch multiplies or divides by keeps all its bits."""
        is_scalar = not isinstance(value, Tensor) or not value.rank
        return self.tensor(value, self.dtype.arithmetic) if is_scalar else self.operand(value)

    def filled(self, value: Any) -> Tensor:
        return views.broadcast_to(self.tensor(value), self.shape)


def numbers(values: Sequence[Any], count: int = 0) -> list[Any]:
    """Settings that cannot be symbolic. A single one stands for `count` of them."""
    fixed = [x.value if isinstance(x, Index) else x for x in values]
    if not all(isinstance(x, int | float) for x in fixed):
        raise UnsupportedError("one of its settings is symbolic")
    return fixed * count if len(fixed) == 1 and count else fixed


def vector(x: Tensor) -> Tensor:
    """Torch lets a tensor of rank 0 have an axis 0."""
    return x if x.rank else views.reshape(x, [1])
