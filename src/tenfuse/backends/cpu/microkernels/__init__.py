"""The ways to multiply matrices, one to a file. The scheduler takes the cheapest that suits.

microkernels_for(x @ w in float32)   ->   (MultiplyAdd(), Pairs())
"""

from __future__ import annotations

from tenfuse.backends.cpu.cycles import PRODUCT
from tenfuse.backends.cpu.microkernels import (
    amx,
    bfloat16_dot,
    byte_dot,
    mmla,
    multiply_add,
    narrow_weights,
    pairs,
    quantized_bytes,
    quantized_floats,
)
from tenfuse.backends.cpu.microkernels.matrix_unit import Form
from tenfuse.backends.cpu.microkernels.microkernel import Microkernel, Operands, permission
from tenfuse.base.dtypes import DType
from tenfuse.ir.stages import Stage
from tenfuse.system.target import Cpu

_FOR_ARRAYS = (multiply_add, byte_dot, pairs, narrow_weights, bfloat16_dot, amx, mmla)
_FOR_QUANTIZED = (quantized_floats, quantized_bytes)


def microkernels_for(operands: Operands) -> tuple[Microkernel, ...]:
    modules = _FOR_QUANTIZED if operands.quantized else _FOR_ARRAYS
    return tuple(each for module in modules for each in module.offer(operands))


def cost_of_rounded(cpu: Cpu, precision: str | None, stage: Stage) -> float:
    """The time of a large product that makes use of `precision`, over that of a float32 one."""
    if permission(stage, precision) != "bfloat16":
        return 1
    form = Form(DType.BFLOAT16, DType.BFLOAT16)
    units = (x(cpu, form) for x in (bfloat16_dot.BFloat16Dot, amx.Amx, mmla.Mmla))
    return min((x.cycles(PRODUCT) / PRODUCT for x in units if x.feature in cpu.features), default=1)
