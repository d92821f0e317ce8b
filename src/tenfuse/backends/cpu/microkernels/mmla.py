"""Arm's BFMMLA and I8MM: two rows by two columns in one instruction.

    total[2 x 2] += rows[2 x 8 bytes] @ panel[8 bytes x 2]

Each does four or eight times the multiplications of a float32 one. The cost counts on less.
"""

from __future__ import annotations

from tenfuse.backends.cpu.microkernels.matrix_unit import MatrixUnit, forms
from tenfuse.backends.cpu.microkernels.microkernel import Operands
from tenfuse.base.records import record


@record
class Mmla(MatrixUnit):
    group_bytes, row_granule = 8, 2

    @property
    def feature(self) -> str:
        return "bf16" if self.form.rows.is_float else "i8mm"

    def tile(self, needed: int) -> tuple[int, int]:
        return 16, 2

    def cycles(self, plain: float) -> float:
        return 0.13 * self.form.rows.bytes

    @property
    def headers(self) -> tuple[str, ...]:
        return "matrix_unit.h", "mmla.h"


def offer(operands: Operands) -> list[Mmla]:
    found = forms(operands, split=False) if "i8mm" in operands.cpu.features else ()
    return [Mmla(operands.cpu, form) for form in found]
