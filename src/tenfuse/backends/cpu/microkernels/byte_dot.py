"""Four products of bytes in one step, summed exactly in int32.

    total[r][v] += dot(broadcast(row[r][k : k + 4]), panel[k : k + 4][v])

That is one instruction with VNNI or the Arm dot product. Without, the bytes widen so that no sum
saturates, unless the weights lie from -64 to 64 and none can. See `prelude/byte_dot.h`.
"""

from __future__ import annotations

import numpy as np

from tenfuse.backends.cpu.cycles import SIMPLE
from tenfuse.backends.cpu.microkernels.microkernel import Operands, Placement, Step, panel_vectors
from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr.value import Value
from tenfuse.ir.loops import Intrinsic

_SMALL = "dot_u8_small"


@record
class ByteDot(Step):
    function: str

    @property
    def terms(self) -> int:
        return 4

    def suits(self, placement: Placement) -> bool:
        return placement.packed and (placement.run or 1) % 4 == 0

    def tile(self, needed: int) -> tuple[int, int]:
        accumulators = self.cpu.registers * 3 // 4
        sixths = 6 if self.cpu.byte_dot else 5 if self.function == _SMALL else 4
        # Widened bytes need registers too.
        return accumulators * sixths // 6, panel_vectors(accumulators, needed)

    def cycles(self, plain: float) -> float:
        return SIMPLE * (1.3 if self.cpu.byte_dot else 4) / self.terms

    def accumulate(self, total: Value, row: Value, panel: Value) -> Value:
        return Intrinsic(DType.INT32, self.function, (total, row, panel))


def offer(operands: Operands) -> list[ByteDot]:
    if not operands.weight or not operands.byte_types:
        return []
    row, panel = operands.byte_types
    flat = np.asarray(operands.program.constants[operands.weight.load.buffer])
    # As a quantizer's "reduced range" makes them.
    small = panel is DType.INT8 and flat.min(initial=0) >= -64 and flat.max(initial=0) <= 64
    name = _SMALL if small and row is DType.UINT8 else f"dot_{row.value}_{panel.value}"
    return [ByteDot(operands.cpu, name)]
