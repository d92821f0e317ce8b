"""The ways to multiply matrices, one to a file. The scheduler takes the cheapest that suits.

microkernels_for(x @ w in float32)   ->   (MultiplyAdd(), Pairs())
"""

from __future__ import annotations

from tenfuse.backends.cpu.microkernels import (
    byte_dot,
    multiply_add,
    pairs,
    quantized_bytes,
    quantized_floats,
)
from tenfuse.backends.cpu.microkernels.microkernel import Microkernel, Operands

_FOR_ARRAYS = (multiply_add.offer, byte_dot.offer, pairs.offer)
_FOR_QUANTIZED = (quantized_floats.offer, quantized_bytes.offer)


def microkernels_for(operands: Operands) -> tuple[Microkernel, ...]:
    offers = _FOR_QUANTIZED if operands.quantized else _FOR_ARRAYS
    return tuple(each for offer in offers for each in offer(operands))
