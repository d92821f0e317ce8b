"""Operands on which implementations of the scalar operators tend to differ."""

from functools import cache

import numpy as np

from tenfuse.base.dtypes import DType
from tenfuse.expr.operators import COMPARISONS, Op

COUNT = 2048
EXACT = {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM, Op.SQRT, Op.NEG, Op.ABS, Op.SELECT}
EXACT |= {Op.MAX, Op.MIN, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND}
BINARY = {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM, Op.POW, Op.MAX, Op.MIN, Op.ATAN2}
BINARY |= {Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, *COMPARISONS}


@cache
def samples(dtype):
    """Three arrays; the first two hold every pair of edge values."""
    random = np.random.default_rng(0)
    if dtype is DType.BOOL:
        arrays = random.random((3, COUNT)) < np.repeat(random.random(COUNT // 16) * 1.4 - 0.2, 16)
        return tuple(arrays)
    if dtype.is_integer:
        width = 8 * dtype.bytes
        edges = [0, 1, 2, 3, 7, -1, -2, -3, -7, width - 1, width, width + 1, 100, 200, 2**53 + 1]
        edges += [2 ** (width - 1) + step for step in (-1, 0, 1)] + [2**60 + 2**36 + 1]
        edges = np.array([value % 2**64 for value in edges], np.uint64)
        arrays = random.integers(0, 2**64, (3, COUNT), np.uint64)
        arrays >>= random.integers(0, 64, (3, COUNT), np.uint64)
    else:
        edges = [0, 0.5, 1, 1.5, 2.5, 1e-40, 6e-8, 300.7, 65519.9, 3e9, 2.0**40, 3e38, np.inf]
        edges = [*edges, *(-value for value in edges), -0.0, np.nan, 1e19, 1 + 2**-11 + 2**-40]
        arrays = random.normal(size=(3, COUNT)) * 10 ** random.uniform(-6, 5, (3, COUNT))
    for array, grid in zip(arrays, np.meshgrid(edges, edges), strict=False):
        array[: grid.size] = grid.ravel()
    return tuple(arrays.astype(dtype.numpy))
