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
from typing import Any

import numpy as np

from tenfuse.backends.cpu.cycles import PRODUCT
from tenfuse.backends.cpu.microkernels.microkernel import (
    Operands,
    Routine,
    panel_vectors,
    round_up,
    type_number,
)
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record

# With less than these, preparing the rows costs about what the pairs save.
LEAST_DEPTH, LEAST_WIDTH, LEAST_ROWS = 192, 128, 24
# Beyond this, a scale could take a product out of the range of float32.
_WIDEST_SCALE = 2.0**48
# A balanced weight below this is as good as absent. Of normal draws, 1 in 1,300 is.
_TINY = 2.0**-10
_MOST_TINY, _MOST_TINY_SHARE = 8, 0.02


@record
class Pairs(Routine):
    """A step takes the terms k, t + k and 2t + k, where t is a third of the depth.

    The head has the rows' scales. A panel has its columns' scales, their cross terms, and the
    balanced weights step by step. A record has a line of three numbers, then the scaled row.
    """

    stored: DType
    preparing_cycles = 4.0

    @property
    def headers(self) -> tuple[str, ...]:
        return ("pairs.h",)

    @property
    def parameters(self) -> dict[str, int]:
        return {"TF_STORED": type_number(self.stored)}

    @property
    def weight_bytes(self) -> float:
        return self.stored.bytes

    @property
    def note(self) -> str:
        return "sums in pairs"

    def tile(self, needed: int) -> tuple[int, int]:
        vectors = panel_vectors(self.cpu.registers * 3 // 4, needed)
        # Two rows of the panel, two elements and their two sums stay at hand.
        return self.cpu.registers - 2 * vectors - 4, vectors

    def cycles(self, plain: float) -> float:
        return 0.75 * PRODUCT

    def row_bytes(self, depth: Any) -> Any:
        return 64 + self.head_bytes(depth)

    def head_bytes(self, depth: Any) -> Any:
        return (depth + 15) // 16 * 64

    def panel_bytes(self, depth: int, width: int) -> int:
        return int(round_up((8 + depth * self.stored.bytes) * width, 64))

    def pack(self, matrix: Array, width: int, head: Array, panels: Array) -> None:
        matrix = matrix.astype(np.float32, copy=False)
        depth, third = len(matrix), len(matrix) // 3
        rows, columns = (np.exp2(np.rint(np.log2(x) / 2)) for x in _mean_squares(np.square(matrix)))
        # Signs in no pattern keep the cross terms small where all of either factor is positive.
        rows[:third] *= np.sign(np.sin(np.arange(1.0, third + 1) ** 2))
        head[:] = 0
        head.view(np.float32)[:depth] = rows
        order = np.r_[np.arange(3 * third).reshape(3, third).T.ravel(), 3 * third : depth]
        inverse = (1 / rows)[order, None]
        for number, panel in enumerate(panels):
            part, panel[:] = slice(number * width, (number + 1) * width), 0
            facts = panel[: 8 * width].view(np.float32).reshape(2, width)
            weights = (
                panel[8 * width :].view(self.stored.numpy)[: depth * width].reshape(depth, width)
            )
            balanced, count = (
                matrix[order, part] * inverse * (1 / columns[part]),
                len(columns[part]),
            )
            crosses = (balanced[0::3][:third] * balanced[1::3][:third]).sum(0, np.float64)
            facts[:, :count], weights[:, :count] = (columns[part], crosses), balanced


def offer(operands: Operands) -> list[Pairs]:
    """For many rows and a large, dense matrix of float32."""
    if not operands.cpu.spare_adders or not operands.is_float32 or operands.rows < LEAST_ROWS:
        return []
    count, depth, width = operands.shape
    if count > 1 or depth < LEAST_DEPTH or width < LEAST_WIDTH:
        return []
    # Plain sums of whole numbers are exact, and those who count in floats rely on that.
    matrix = operands.matrices[0].astype(np.float32, copy=False)
    # Scaled by powers of two, a bfloat16 stays one.
    stored = DType.BFLOAT16 if operands.exact_type is DType.BFLOAT16 else DType.FLOAT32
    return [Pairs(operands.cpu, stored)] if (matrix[0] % 1).any() and is_dense(matrix) else []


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
