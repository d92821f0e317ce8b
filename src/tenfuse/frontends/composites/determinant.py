"""Determinants of small matrices, by Gaussian elimination with one unrolled step for each row."""

from __future__ import annotations

from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Op
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.activations import rounded_once
from tenfuse.frontends.composites.indexing import take_along_axis
from tenfuse.frontends.composites.reductions import arg_extreme
from tenfuse.frontends.primitives import elementwise, where

MAX_ORDER = 32


@rounded_once
def determinant(x: Tensor) -> Tensor:
    """Of the last two axes."""
    builder = x.builder
    x = views.conform(x, x.rank - 1, x.shape[views.axis_of(x, -2)], "{} rows, but {} columns")
    batch, order = x.shape[:-2], known.fixed(builder, x.shape[-1], "the order of a matrix")
    if order > MAX_ORDER:
        raise UnsupportedError(f"a determinant of more than {MAX_ORDER} rows is not supported")
    result = views.broadcast_to(builder.constant(1, x.dtype), (*batch, 1, 1))
    for rest in reversed(range(order)):
        # Swap the row whose first element is the largest to the top.
        sizes = elementwise(Op.ABS, views.slice_axis(x, -1, 0, 1))
        best = arg_extreme(Op.MAX, sizes, -2, keepdims=True)
        row = views.positions(builder, x.shape, x.rank - 2)
        source = where(row < 1, best, where(elementwise(Op.EQ, row, best), 0, row))
        x = take_along_axis(x, source, -2)
        (pivot, top), (left, inner) = (
            _first_and_rest(y, -1, rest) for y in _first_and_rest(x, -2, rest)
        )
        result = result * where(best > 0, -pivot, pivot)
        # Under a pivot of 0 the whole column is 0, and so is the result.
        x = inner - left / where(elementwise(Op.EQ, pivot, 0), 1, pivot) * top
    return views.reshape(result, batch)


def _first_and_rest(x: Tensor, axis: int, rest: int) -> tuple[Tensor, Tensor]:
    return views.slice_axis(x, axis, 0, 1), views.slice_axis(x, axis, 1, rest)
