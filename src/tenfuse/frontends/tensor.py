"""A value of a graph under construction, with Python's arithmetic operators.

Operands broadcast as in NumPy. They must have one dtype, which a Python number or a size takes on.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tenfuse.dtypes import DType, Scalar
from tenfuse.expr import Index, Op, Shape
from tenfuse.ir.graph import Node

if TYPE_CHECKING:
    from tenfuse.frontends.builder import Builder


def _binary(op: Op, *, swap: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        return _apply(op, other, self) if swap else _apply(op, self, other)

    return method


def _apply(op: Op, *operands: Operand) -> Tensor:
    from tenfuse.frontends.primitives import elementwise  # which is written over this class

    return elementwise(op, *operands)


@dataclass(frozen=True, eq=False)
class Tensor:
    builder: Builder
    node: Node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def shape(self) -> Shape:
        return tuple(map(self.builder.resolve, self.node.shape))

    @property
    def rank(self) -> int:
        return len(self.node.shape)

    __add__, __radd__ = _binary(Op.ADD), _binary(Op.ADD, swap=True)
    __sub__, __rsub__ = _binary(Op.SUB), _binary(Op.SUB, swap=True)
    __mul__, __rmul__ = _binary(Op.MUL), _binary(Op.MUL, swap=True)
    __truediv__, __rtruediv__ = _binary(Op.DIV), _binary(Op.DIV, swap=True)
    __lt__, __gt__ = _binary(Op.LT), _binary(Op.LT, swap=True)
    __le__, __ge__ = _binary(Op.LE), _binary(Op.LE, swap=True)
    __and__, __or__, __xor__ = _binary(Op.AND), _binary(Op.OR), _binary(Op.XOR)

    def __neg__(self) -> Tensor:
        return _apply(Op.NEG, self)

    def __invert__(self) -> Tensor:
        return _apply(Op.NOT, self)

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no value until the model runs")


Operand = Tensor | Index | Scalar
