"""What operators and accesses cost, in cycles for one vector, on a core that is kept busy.

arithmetic_cycles(exp(x - m), lanes=16)   ->   7.6
"""

from __future__ import annotations

from enum import Enum

from tenfuse.base.dtypes import DType
from tenfuse.expr import Op, walk
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Apply, Convert, FromIndex, Value

SIMPLE = 0.6
PRODUCT = 0.7  # one term of a full register tile, with its loads
STORE = 1.0
LATENCY = 4.0
ACROSS_LANES = 8.0
TRANSPOSE = 5.0
SHUFFLED_LOAD = 1.5
LOOP = 1.5
# Of weights, in a cycle that no arithmetic hides.
FETCHED_BYTES = 12
# For each key of a row that is sorted, and of one whose first few are selected.
SORT, SELECT_FIRST = 20.0, 2.0

# For float32 and for float64.
_VECTOR_ROUTINES = {
    Op.EXP: (7, 32),
    Op.LOG: (13, 36),
    Op.TANH: (16, 40),
    Op.ERF: (8, 97),
    Op.SIN: (11, 38),
    Op.COS: (11, 38),
    Op.TAN: (20, 48),
    Op.EXPM1: (15, 33),
    Op.LOG1P: (16, 39),
    Op.POW: (66, 150),
    Op.ATAN: (12, 45),
    Op.ATAN2: (17, 58),
    Op.ASIN: (10, 29),
    Op.ACOS: (11, 32),
    Op.SINH: (19, 47),
    Op.COSH: (13, 33),
    Op.ASINH: (30, 72),
    Op.ACOSH: (28, 64),
    Op.ATANH: (24, 56),
}
_THROUGH_FLOATS = 13
_DIVIDER = {Op.DIV: 6, Op.SQRT: 9}
_INSTRUCTIONS = {
    *(Op.NEG, Op.ABS, Op.ADD, Op.SUB, Op.MUL, Op.FMA, Op.MAX, Op.MIN, Op.SELECT),
    *(Op.EQ, Op.NE, Op.LT, Op.LE, Op.NOT, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR),
    *(Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND),
}
_LIBRARY_CALL = 30


class Access(Enum):
    """How an address moves from lane to lane."""

    SAME = "same"
    DENSE = "dense"
    STRIDED = "strided"
    SCATTERED = "scattered"

    def cycles(self, lanes: int) -> float:
        return {Access.STRIDED: 1.5 * lanes, Access.SCATTERED: 1.5 * lanes}.get(self, 0.5)


def gather(dtype: DType, lanes: int) -> float:
    """At indices that are data. Only AVX-512's words need no load and insertion for each lane."""
    return (1.5 if lanes == 16 and dtype.bytes >= 4 else 4) * lanes


def picks_from_vectors(step: int, dtype: DType, lanes: int) -> bool:
    """Whether elements `step` apart are read by shuffling that many whole vectors."""
    words = dtype is DType.FLOAT32 or (dtype.is_integer and dtype.bytes <= 4)
    return words and 1 < step <= lanes // 2


def spreads_over_vectors(step: int, dtype: DType, lanes: int) -> bool:
    """Whether they are written likewise. Only AVX-512 has masked stores that are always quick."""
    return lanes == 16 and picks_from_vectors(step, dtype, lanes)


@remembered
def arithmetic_cycles(value: Value, lanes: int) -> float:
    total = 0.0
    for node in walk(value):
        if isinstance(node, Apply):
            total += _operator_cycles(node.op, node.operands[-1].dtype, lanes)
        elif isinstance(node, Convert | FromIndex):
            total += SIMPLE * registers(node.dtype)
    return total


def is_instruction(op: Op) -> bool:
    return op in _INSTRUCTIONS


def registers(dtype: DType) -> int:
    """How many of them one vector takes."""
    return 2 if dtype.bytes == 8 else 1


def _operator_cycles(op: Op, dtype: DType, lanes: int) -> float:
    if op in _INSTRUCTIONS:
        return SIMPLE * registers(dtype)
    if op in _DIVIDER and dtype.is_float:
        return _DIVIDER[op] * registers(dtype) ** 2
    if op in _VECTOR_ROUTINES and dtype.is_float:
        return _VECTOR_ROUTINES[op][dtype is DType.FLOAT64]
    if op in (Op.DIV, Op.REM) and (dtype.is_float or dtype.bytes <= 4):
        return _THROUGH_FLOATS * registers(dtype) ** 2
    return _LIBRARY_CALL * lanes
