"""Two products of bfloat16 in each lane and step, by AVX-512's `vdpbf16ps`.

    total[r][v] += row[r][k] * panel[k][v] + row[r][k + 1] * panel[k + 1][v]

From Zen 4 on that is twice the rate of float32, so more than one term would not pay.
"""

from __future__ import annotations

from tenfuse.backends.cpu.cycles import PRODUCT
from tenfuse.backends.cpu.microkernels.matrix_unit import MatrixUnit, forms
from tenfuse.backends.cpu.microkernels.microkernel import Operands, panel_vectors
from tenfuse.base.records import record


@record
class BFloat16Dot(MatrixUnit):
    @property
    def feature(self) -> str:
        return "avx512_bf16"

    def tile(self, needed: int) -> tuple[int, int]:
        return 24, panel_vectors(24, needed)

    def cycles(self, plain: float) -> float:
        return PRODUCT / 2

    @property
    def headers(self) -> tuple[str, ...]:
        return "matrix_unit.h", "bfloat16_dot.h"


def offer(operands: Operands) -> list[BFloat16Dot]:
    found = forms(operands, split=False) if "avx512_bf16" in operands.cpu.features else ()
    return [BFloat16Dot(operands.cpu, form) for form in found if form.rows.is_float]
