"""What the microkernels of matrix units share: the operands that they take, in bfloat16 or bytes.

    x == high + middle + low     each term in bfloat16, the later ones optional

A float32 operand has one to three terms, and the products of terms that matter are summed. Rows of
several terms are first scaled by a power of two, since these units take subnormals for zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from tenfuse.backends.cpu.microkernels.microkernel import (
    Operands,
    Placement,
    Routine,
    as_panels,
    round_up,
)
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record

# With less, preparing the rows costs more than the unit saves.
LEAST_SIDE = 16
# Weights within this factor of 1 keep the products of scaled terms far from both ends of the range.
_WIDEST = 2.0**40


@record
class Form:
    """The types that the unit takes, and the number of terms of each side."""

    rows: DType
    weights: DType
    row_terms: int = 1
    weight_terms: int = 1

    @property
    def products(self) -> int:
        """Low terms do not meet each other."""
        return self.row_terms + self.weight_terms - 1


@record
class MatrixUnit(Routine):
    """A record and a panel have their terms in turn, each filled up with zeros to whole lines.

    A record starts with a line of facts. `group_bytes` of a column lie together in a panel.
    With `strip_columns`, a term is cut into strips of so many, which follow each other.
    """

    form: Form
    group_bytes: ClassVar[int] = 4
    strip_columns: ClassVar[int] = 0
    preparing_cycles = 1.5

    @property
    def note(self) -> str:
        form = self.form
        terms = f" as {form.products} products" * (form.products > 1)
        return f"{form.weights.numpy}{terms} by {self.feature}"

    @property
    def parameters(self) -> dict[str, int]:
        form = self.form
        kind = 0 if form.rows.is_float else 1 + 2 * form.rows.is_signed + form.weights.is_signed
        return {
            "TF_KIND": kind,
            "TF_GROUP": self.group_bytes,
            "TF_STRIP_COLUMNS": self.strip_columns,
            "TF_ROW_TERMS": form.row_terms,
            "TF_WEIGHT_TERMS": form.weight_terms,
        }

    @property
    def weight_bytes(self) -> float:
        return self.form.weights.bytes * self.form.weight_terms

    def suits(self, placement: Placement) -> bool:
        packs = self.form == Form(DType.BFLOAT16, DType.BFLOAT16)
        return (placement.packed or packs) and placement.whole and placement.copies

    def row_bytes(self, depth: Any) -> Any:
        return 64 + self.form.row_terms * round_up(depth * self.form.rows.bytes, 64)

    def panel_bytes(self, depth: Any, width: int) -> Any:
        return self.form.weight_terms * round_up(depth * self.form.weights.bytes, 64) * width

    def pack(self, matrix: Array, width: int, head: Array, panels: Array) -> None:
        dtype, count = self.form.weights, self.form.weight_terms
        for number, term in enumerate(np.split(panels.view(dtype.numpy), count, 1)):
            if number:
                matrix = matrix.astype(np.float32) - matrix.astype(dtype.numpy).astype(np.float32)
            columns = self.strip_columns or width
            strips = (x for panel in term for x in panel.reshape(width // columns, -1))
            as_panels(matrix, columns, strips, self.group_bytes // dtype.bytes)


def forms(operands: Operands, *, split: bool) -> Iterator[Form]:
    """Those that the precision allows. With `split`, also those of several terms."""
    half = DType.BFLOAT16
    if not operands.weight and operands.stage.dtype is DType.FLOAT32:
        yield from [Form(half, half)] * (operands.allows == "bfloat16")
    if not operands.weight or min(operands.shape[1:]) < LEAST_SIDE:
        return
    if types := operands.byte_types:
        yield Form(*types)
    if not operands.is_float32:
        return
    is_exact = operands.exact_type is half
    if operands.allows == "bfloat16":
        yield Form(half, half)
    elif split and (is_exact or operands.allows == "bfloat16x3") and _is_tame(operands.matrices):
        # With three, the result is that of float32, but for the order of the sum.
        yield Form(half, half, 2 if operands.allows == "bfloat16x3" else 3, 2 - is_exact)


def _is_tame(weights: Array) -> bool:
    sizes = abs(weights.astype(np.float32, copy=False))
    return bool(sizes.max() < _WIDEST and sizes.min(initial=1, where=sizes > 0) > 1 / _WIDEST)
