"""Scale a matrix of weights by powers of two, so that each row and each column is near 1 in size.

    w[k, n] == rows[k] * balanced[k, n] * columns[n]     exactly

A paired product (`pair_products.py`) adds weights to activations, so the two must be of one size.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.ir.weights import strided

Runs = tuple[tuple[int, int], ...]

# Beyond this, a scale could take a product out of the range of float32.
_WIDEST_SCALE = 2.0**48
# A balanced weight below this is as good as absent. Of normal draws, 1 in 1,300 is.
_TINY = 2.0**-10
_MOST_TINY, _MOST_TINY_SHARE = 8, 0.02


@dataclass(frozen=True)
class Matrix:
    """Where a matrix lies in a constant. Rows and columns are runs of (extent, stride) pairs."""

    offset: int
    rows: Runs
    columns: Runs

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(length for length, _ in runs) for runs in (self.rows, self.columns))

    def array(self, flat: Array) -> Array:
        return strided(flat, self.offset, self.rows + self.columns).reshape(self.shape)


def is_dense(weights: Array) -> bool:
    """Whether, once balanced, nearly every input counts in every result.

    Otherwise a large input could spoil results that it has no part in.
    """
    with np.errstate(all="ignore"):
        squares = np.square(weights)
        rows, columns = _mean_squares(squares)
        if not all(np.all(abs(np.log2(x)) < 2 * math.log2(_WIDEST_SCALE)) for x in (rows, columns)):
            return False
        squares /= rows[:, None]
    tiny = np.unravel_index(np.flatnonzero(squares < columns * _TINY**2), weights.shape)
    return all(
        np.bincount(places).max(initial=0) <= _MOST_TINY + _MOST_TINY_SHARE * length
        for places, length in zip(tiny, reversed(weights.shape), strict=True)
    )


def balance(weights: Array) -> Array:
    """Flat: the balanced rows, the columns' scales, their cross terms, and the rows' scales.

    With t a third of the rows, they come in the order 0, t, 2t, 1, t + 1, 2t + 1, ...
    """
    (depth, width), third = weights.shape, len(weights) // 3
    rows, columns = (np.exp2(np.rint(np.log2(x) / 2)) for x in _mean_squares(np.square(weights)))
    # Signs in no pattern keep the cross terms small where all activations or weights are positive.
    rows[:third] *= np.sign(np.sin(np.arange(1.0, third + 1) ** 2))
    flat = np.empty((depth + 2) * width + depth, np.float32)
    table = flat[:-depth].reshape(-1, width)
    for n in range(3):
        part = slice(n * third, (n + 1) * third)
        np.divide(weights[part], rows[part, None], out=table[n : 3 * third : 3])
    np.divide(weights[3 * third :], rows[3 * third :, None], out=table[3 * third : depth])
    table[:depth] /= columns
    table[depth], flat[-depth:] = columns, rows
    first, second = table[0 : 3 * third : 3], table[1 : 3 * third : 3]
    table[depth + 1] = (first * second).sum(0, np.float64)
    return flat


def _mean_squares(squares: Array) -> tuple[Array, Array]:
    """Of the rows, the largest of which is 1, and of the columns when the rows are scaled."""
    rows = np.einsum("kn,n->k", squares, 1 / squares.mean(0))
    rows /= rows.max()
    return rows, np.einsum("kn,k->n", squares, 1 / rows) / len(rows)
