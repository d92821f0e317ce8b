"""Multiply by a quantized matrix in bytes, where the file allows rows to be rounded to int8.

    total[r][v] += (dot(bytes[r][block], fields[block][v]) - zero[v] * sum[r]) * scale[r] * scale[v]

Each block of a row is scaled so that its largest element is 127. The sum over a block is exact.
With AMX, rows take their dots from the tiles, 16 at a time.
"""

from __future__ import annotations

from typing import Any

from tenfuse.backends.cpu.cycles import PRODUCT
from tenfuse.backends.cpu.microkernels.microkernel import Operands
from tenfuse.backends.cpu.microkernels.quantized_floats import QuantizedFloats
from tenfuse.base.records import record
from tenfuse.ir.quantized import GROUP


@record
class QuantizedBytes(QuantizedFloats):
    """A record has the row's bytes, then each block's scale, then each block's sum."""

    preparing_cycles = 5.0

    @property
    def headers(self) -> tuple[str, ...]:
        return "quantized.h", *["tiles.h"] * bool(self.feature), "quantized_bytes.h"

    @property
    def feature(self) -> str | None:
        return "amx_int8" if "amx_int8" in self.cpu.features else None

    @property
    def parameters(self) -> dict[str, int]:
        return super().parameters | {"TF_TILES": int(bool(self.feature))}

    @property
    def note(self) -> str:
        return f"{self.layout.bits}-bit weights, rows in int8"

    def tile(self, needed: int) -> tuple[int, int]:
        """A total is a float and an integer."""
        if self.feature:
            return 16 * 32 // self.cpu.lanes, 32 // self.cpu.lanes
        return self.cpu.registers * 3 // 8, max(2, GROUP // self.cpu.lanes)

    def cycles(self, plain: float) -> float:
        return PRODUCT * (0.3 if self.cpu.byte_dot else 0.55)

    def row_bytes(self, depth: Any) -> int:
        blocks = self.layout.blocks
        return -(-blocks * self.layout.block // 64) * 64 + 2 * -(-blocks // 16) * 64


def offer(operands: Operands) -> list[QuantizedBytes]:
    """Without a dot product or AVX2, floats are as fast."""
    quantized, cpu = operands.quantized, operands.cpu
    allowed = quantized and quantized.rounds_rows and operands.precision != "float32"
    if quantized and allowed and (cpu.byte_dot or cpu.lanes > 4):
        return [QuantizedBytes(cpu, quantized.matrix.format)]
    return []
