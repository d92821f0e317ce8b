"""How a tensor lies in a tile's scratch.

t[m, n], written with m on the lanes   ->   stored as [n, m], with m padded to whole vectors
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tenfuse.backends.cpu.microkernels.microkernel import round_up
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.kernel.region import Task


@record
class Layout:
    """If `padded`, the last stored axis is a whole number of vectors.

    Each element of rows that are `prepared` for a product is a record of its microkernel's. Where
    an operand is `packed` for one, the last axis is in panels.
    """

    dtype: DType
    axes: tuple[Var, ...]
    stored: tuple[Var, ...]
    padded: bool
    prepared: VectorNest | None = None
    packed: VectorNest | None = None

    @staticmethod
    def of(task: Task, nest: VectorNest) -> Layout:
        if product := nest.prepares:
            stored = sorted(task.axes, key=lambda axis: axis is product.row)
            return Layout(DType.UINT8, task.axes, tuple(stored), False, product)
        stored = sorted(task.axes, key=lambda axis: axis is nest.lane)
        if nest.packs:
            return Layout(DType.UINT8, task.axes, tuple(stored), False, None, nest.packs)
        return Layout(task.body.dtype, task.axes, tuple(stored), nest.lane in task.axes)

    def shape(self, length: Callable[[Var], Any], lanes: int) -> list[Any]:
        """As numbers or as formulas, whichever `length` gives."""
        shape = [length(axis) for axis in self.stored]
        if self.padded:
            shape[-1] = (shape[-1] + lanes - 1) // lanes * lanes
        if self.prepared and self.prepared.routine:
            depth = math.prod(map(length, self.prepared.inner))
            rows, routine = shape.pop() if self.prepared.row else 1, self.prepared.routine
            shape += [round_up(rows, routine.row_granule), routine.row_bytes(depth)]
        if self.packed and self.packed.routine:
            width, depth = self.packed.vectors * lanes, length(self.packed.inner[0])
            shape[-1:] = (
                (shape[-1] + width - 1) // width,
                self.packed.routine.panel_bytes(depth, width),
            )
        return shape
