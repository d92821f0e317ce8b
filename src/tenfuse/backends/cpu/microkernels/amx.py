"""Intel's tiles: 32 rows by 32 columns at a time, in bfloat16 or bytes.

    total[16 x 16] += rows[16 x 64 bytes] @ panel[64 bytes x 16]     four such for each step

The cost is that of hand-written trials: a fifth of float32's, and half of that for bytes.
"""

from __future__ import annotations

from tenfuse.backends.cpu.microkernels.matrix_unit import MatrixUnit, forms
from tenfuse.backends.cpu.microkernels.microkernel import Operands
from tenfuse.base.records import record


@record
class Amx(MatrixUnit):
    row_granule = strip_columns = 16

    @property
    def feature(self) -> str:
        return "amx_bf16" if self.form.rows.is_float else "amx_int8"

    def tile(self, needed: int) -> tuple[int, int]:
        vectors = 32 // self.cpu.lanes
        return 32 * vectors, vectors

    def cycles(self, plain: float) -> float:
        return 0.07 * self.form.rows.bytes * self.form.products

    @property
    def headers(self) -> tuple[str, ...]:
        return "matrix_unit.h", "tiles.h", "amx.h"


def offer(operands: Operands) -> list[Amx]:
    found = forms(operands, split=True) if "amx_bf16" in operands.cpu.features else ()
    return [Amx(operands.cpu, form) for form in found]
