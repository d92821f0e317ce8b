"""Hold weights in 16 bits and multiply in float32, for half the bytes that few rows wait for.

    total[r][v] += row[r][k] * widen(panel[k][v])

It serves weights that are exact in 16 bits, as many float32 files hold, and under "bfloat16" any.
A few rows widen each weight in a register. More share a piece of the panel, widened to the stack.
"""

from __future__ import annotations

from typing import Any

from tenfuse.backends.cpu.cycles import PRODUCT
from tenfuse.backends.cpu.microkernels.microkernel import (
    Operands,
    Routine,
    as_panels,
    narrowed,
    panel_vectors,
    round_up,
    type_number,
)
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record

# A smaller matrix stays in the cache anyway.
LEAST_WEIGHTS = 1 << 14


@record
class NarrowWeights(Routine):
    stored: DType
    preparing_cycles, widening_cycles = 1.0, 1.5

    @property
    def headers(self) -> tuple[str, ...]:
        return ("narrow_weights.h",)

    @property
    def note(self) -> str:
        return f"weights in {self.stored.numpy}"

    @property
    def parameters(self) -> dict[str, int]:
        return {"TF_STORED": type_number(self.stored)}

    @property
    def weight_bytes(self) -> float:
        return 2

    def tile(self, needed: int) -> tuple[int, int]:
        accumulators = self.cpu.registers * 3 // 4
        return accumulators, narrowed(panel_vectors(accumulators, needed), needed)

    def cycles(self, plain: float) -> float:
        return PRODUCT

    def row_bytes(self, depth: Any) -> Any:
        """With a line more, so that a tile's rows do not all fall into one set of the cache."""
        return round_up(depth, 16) * 4 + 64

    def panel_bytes(self, depth: int, width: int) -> int:
        return int(round_up(depth, 8)) * width * 2

    def pack(self, matrix: Array, width: int, head: Array, panels: Array) -> None:
        as_panels(matrix, width, panels.view(self.stored.numpy))


def offer(operands: Operands) -> list[NarrowWeights]:
    if not operands.is_float32 or not operands.weight or operands.weight.size < LEAST_WEIGHTS:
        return []
    stored = operands.exact_type or (DType.BFLOAT16 if operands.allows == "bfloat16" else None)
    slow = stored is DType.FLOAT16 and operands.cpu.name == "x86-64"  # which widens it by hand
    return [NarrowWeights(operands.cpu, stored)] if stored and not slow else []
