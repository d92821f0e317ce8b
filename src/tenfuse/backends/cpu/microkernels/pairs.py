"""Give a third of a product's multiplications to the adders (Winograd's inner product).

    x0*w0 + x1*w1 == (x0 + w1) * (x1 + w0) - x0*x1 - w0*w1

Of three terms, two go so and one as it is: two multiply-adds and two additions, which AMD's cores
issue together. The *cross terms* are summed once for each row and, when packing, for each column.

A sum of x and w loses the smaller. So the weights' rows and columns are scaled by powers of two to
be near 1 in size, and each row of activations likewise. Errors are then like those of a plain sum.
A row that one element dominates, or that has no usable size, is summed plainly.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.backends.cpu.microkernels.microkernel import Operands, Routine, panel_vectors
from tenfuse.base.dtypes import Array, DType

# With less than these, preparing the rows costs about what the pairs save.
LEAST_DEPTH, LEAST_WIDTH, LEAST_ROWS = 192, 128, 24
# Beyond this, a scale could take a product out of the range of float32.
_WIDEST_SCALE = 2.0**48
# A balanced weight below this is as good as absent. Of normal draws, 1 in 1,300 is.
_TINY = 2.0**-10
_MOST_TINY, _MOST_TINY_SHARE = 8, 0.02


@dataclass(frozen=True)
class Pairs(Routine):
    """A step takes the terms k, t + k and 2t + k, where t is a third of the depth.

    The head has the rows' scales. A panel has its columns' scales, their cross terms, and the
    balanced weights step by step. A record has a line of three numbers, then the scaled row.
    """

    headers, preparing_cycles = ("pairs.h",), 4.0

    @property
    def note(self) -> str:
        return "sums in pairs"

    def tile(self, needed: int) -> tuple[int, int]:
        vectors = panel_vectors(self.cpu.registers * 3 // 4, needed)
        # Two rows of the panel, two elements and their two sums stay at hand.
        return self.cpu.registers - 2 * vectors - 4, vectors

    def cycles(self, plain: float) -> float:
        return 0.75 * plain

    def row_bytes(self, depth: Any) -> Any:
        return 64 + self.head_bytes(depth)

    def head_bytes(self, depth: Any) -> Any:
        return (depth + 15) // 16 * 64

    def panel_bytes(self, depth: int, width: int) -> int:
        return (2 + depth) * width * 4

    def pack(self, matrix: Array, width: int, head: Array, panels: Array) -> None:
        depth, third = len(matrix), len(matrix) // 3
        rows, columns = (np.exp2(np.rint(np.log2(x) / 2)) for x in _mean_squares(np.square(matrix)))
        # Signs in no pattern keep the cross terms small where all of either factor is positive.
        rows[:third] *= np.sign(np.sin(np.arange(1.0, third + 1) ** 2))
        head[:] = 0
        head.view(np.float32)[:depth] = rows
        order = np.r_[np.arange(3 * third).reshape(3, third).T.ravel(), 3 * third : depth]
        inverse = (1 / rows)[order, None]
        for number, panel in enumerate(panels.view(np.float32).reshape(len(panels), -1, width)):
            scales = columns[number * width :][:width]
            panel[:, len(scales) :], panel = 0, panel[:, : len(scales)]
            np.multiply(matrix[order, number * width : (number + 1) * width], inverse, panel[2:])
            panel[2:] *= 1 / scales
            first, second = panel[2::3][:third], panel[3::3][:third]
            panel[0], panel[1] = scales, (first * second).sum(0, np.float64)


def offer(operands: Operands) -> list[Pairs]:
    """For many rows and a large, dense matrix of float32."""
    weight = operands.weight
    if not operands.cpu.spare_adders or not weight or weight.load.dtype is not DType.FLOAT32:
        return []
    if operands.stage.dtype is not DType.FLOAT32 or weight.load not in operands.stage.factors:
        return []
    if operands.rows < LEAST_ROWS or len(operands.stage.inner_axes) > 2:
        return []
    count, depth, width = operands.matrices.shape
    if count > 1 or depth < LEAST_DEPTH or width < LEAST_WIDTH:
        return []
    # Plain sums of whole numbers are exact, and those who count in floats rely on that.
    suitable = (operands.matrices[0, 0] % 1).any() and is_dense(operands.matrices[0])
    return [Pairs(operands.cpu)] if suitable else []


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


def _mean_squares(squares: Array) -> tuple[Array, Array]:
    """Of the rows, the largest of which is 1, and of the columns when the rows are scaled."""
    rows = np.einsum("kn,n->k", squares, 1 / squares.mean(0))
    rows /= rows.max()
    return rows, np.einsum("kn,k->n", squares, 1 / rows) / len(rows)
