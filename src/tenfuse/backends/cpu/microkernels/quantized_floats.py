"""Multiply by a quantized matrix in float32, unpacking its weights on the way.

    total[r][v] += row[r][k] * ((field[k][v] - zero[v]) * scale[v])

A few rows take each weight from a register. More share a piece of the panel that is unpacked to
the stack. Both sum in the same order, so a row's result does not depend on how many there are.
"""

from __future__ import annotations

from typing import Any

from tenfuse.backends.cpu.cycles import PRODUCT
from tenfuse.backends.cpu.microkernels.microkernel import Operands, Routine, type_number
from tenfuse.base.records import record
from tenfuse.ir.quantized import GROUP, BlockFormat


@record
class QuantizedFloats(Routine):
    """A record is the row, filled up with zeros to whole blocks."""

    layout: BlockFormat
    preparing_cycles = 1.0

    @property
    def headers(self) -> tuple[str, ...]:
        return "quantized.h", "quantized_floats.h"

    @property
    def note(self) -> str:
        return f"{self.layout.bits}-bit weights"

    @property
    def weight_bytes(self) -> float:
        return self.layout.group_bytes / (GROUP * self.layout.depth)

    @property
    def format(self) -> BlockFormat:
        return self.layout

    @property
    def parameters(self) -> dict[str, int]:
        form = self.layout
        types = {"TF_SCALES": type_number(form.scales), "TF_ZEROS": type_number(form.zeros)}
        return {"TF_BITS": form.bits, "TF_BLOCK": form.block, **types}

    def tile(self, needed: int) -> tuple[int, int]:
        vectors = max(self.cpu.registers // 8, GROUP // self.cpu.lanes)
        return self.cpu.registers * 3 // 4, vectors

    def cycles(self, plain: float) -> float:
        return 1.1 * PRODUCT

    def row_bytes(self, depth: Any) -> int:
        return self.layout.blocks * self.layout.block * 4


def offer(operands: Operands) -> list[QuantizedFloats]:
    assert operands.quantized
    return [QuantizedFloats(operands.cpu, operands.quantized.matrix.format)]
