"""One multiply-add for each term, with three quarters of the registers as accumulators.

    total[r][v] += broadcast(row[r][k]) * panel[k][v]

It takes any factors of any type, so it is always on offer. Weights of 16 bits stay narrow, and
widen in registers.
"""

from __future__ import annotations

from tenfuse.backends.cpu.cycles import registers
from tenfuse.backends.cpu.microkernels.microkernel import Operands, Placement, Step, panel_vectors
from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import Op
from tenfuse.expr.value import Value, call


@record
class MultiplyAdd(Step):
    dtype: DType

    def suits(self, placement: Placement) -> bool:
        return True

    def tile(self, needed: int) -> tuple[int, int]:
        accumulators = self.cpu.registers * 3 // 4 // registers(self.dtype)
        return accumulators, panel_vectors(accumulators, needed)

    def cycles(self, plain: float) -> float:
        return plain

    def accumulate(self, total: Value, row: Value, panel: Value) -> Value:
        return call(Op.FMA, row, panel, total)


def offer(operands: Operands) -> list[MultiplyAdd]:
    return [MultiplyAdd(operands.cpu, operands.stage.dtype)]
