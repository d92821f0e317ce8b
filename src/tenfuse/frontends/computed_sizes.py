"""Sizes that the model computes from its data. Reading one cuts the program in two.

A symbol is never negative, so a number that may be is the difference of two symbols.
"""

from __future__ import annotations

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Index, Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.primitives import cast, concat, elementwise
from tenfuse.ir.control import LARGEST_SIZE, ReadSizes


def read_sizes(x: Tensor) -> list[Index]:
    """The elements of an integer tensor of fixed shape, with 0 for those that are negative."""
    builder, count = x.builder, expr.product(x.shape).value
    assert count is not None
    x = views.reshape(cast(x, DType.INT64), [count])
    if x.node not in builder.read:
        builder.read[x.node] = symbols = tuple(builder.computed_size() for _ in range(count))
        builder.add(ReadSizes(symbols), [x], DType.BOOL, ())
    return [builder.resolve(symbol.index) for symbol in builder.read[x.node]]


def read_signed(x: Tensor) -> list[tuple[Index, Index]]:
    """For each element, how far it is above 0 and how far below."""
    x = views.reshape(cast(x, DType.INT64), [expr.product(x.shape)])
    sizes = read_sizes(concat([x, -elementwise(Op.MAX, x, -LARGEST_SIZE)], 0))
    return list(zip(sizes, sizes[len(sizes) // 2 :], strict=False))
