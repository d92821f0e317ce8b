"""A nest, with how it runs on vector registers.

t[m, n] = sum over k of x[m, k] * w[k, n]   ->   lanes along n; 6 rows along m, by 4 vectors
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tenfuse.backends.cpu import cycles
from tenfuse.backends.cpu.microkernels.microkernel import Microkernel, Routine
from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.expr.value import Value
from tenfuse.ir.stages import Reduce, extent
from tenfuse.kernel.nests import Nest


@record(eq=False)
class VectorNest(Nest):
    """`lane` is the axis on the vector lanes.

    A reduction with its lanes on an axis of the result holds `rows` by `vectors` accumulators, the
    rows along `row`. A nest that `transposes` is a copy whose operand is dense along `row`. Any
    other map with a `row` unrolls its `rows`, since what it computes depends on the position there.
    """

    lane: Var | None = None
    row: Var | None = None
    rows: int = 1
    vectors: int = 1
    transposes: bool = False
    # How many steps of the innermost sum lie between rows, if those are overlapping windows.
    slides: int = 0
    microkernel: Microkernel | None = None  # of a nest that multiplies matrices
    # For a nest that prepares each row of an operand: the product that it does so for.
    prepares: VectorNest | None = None
    packs: VectorNest | None = None  # likewise for the panels of an operand that is no constant
    # Modelled cycles for one vector of the prologue and anchor, and for one of the epilogue.
    cycles: tuple[float, float] = (0, 0)

    @staticmethod
    def of(nest: Nest, lane: Var | None, **how: Any) -> VectorNest:
        parts = nest.axes, nest.inner, nest.prologue, nest.anchor, nest.epilogue
        return VectorNest(*parts, lane, **how)

    @property
    def register_tiled(self) -> bool:
        reduces = self.anchor is not None and isinstance(self.anchor.kind, Reduce)
        return reduces and self.lane not in self.inner and not self.packs

    @property
    def unrolled(self) -> bool:
        return self.anchor is None and self.row is not None and not self.transposes

    @property
    def multiplies_matrices(self) -> bool:
        """Whether one factor is reused along the lanes and the other along the rows."""
        factors = self.anchor.factors if self.anchor and self.register_tiled else ()
        return sum(self.lane in factor.variables for factor in factors) == 1 and not self.slides

    @property
    def factors(self) -> list[Value]:
        """Of a product of matrices: the rows' first, then the panel's, which is on the lanes."""
        assert self.anchor
        return sorted(self.anchor.factors, key=lambda factor: self.lane in factor.variables)

    @property
    def row_axes(self) -> tuple[Var, ...]:
        """Of a product by a routine: those along which it needs other prepared rows.

        Several axes of columns are one matrix, unless a ragged panel would lie between them.
        """
        assert self.routine and self.lane
        width, rows = self.vectors * self.routine.cpu.lanes, self.factors[0].variables | {self.row}
        ragged = not self.routine.format and (extent(self.lane).value or 0) % width
        return tuple(x for x in self.axes if x is not self.lane and (ragged or x in rows))

    @property
    def reads(self) -> set[str]:
        return {load.buffer for load in self.loads}

    @property
    def routine(self) -> Routine | None:
        return self.microkernel if isinstance(self.microkernel, Routine) else None

    @property
    def terms(self) -> int:
        """How many of the innermost sum one step takes."""
        return self.microkernel.terms if self.microkernel else 1


def nest_cycles(nest: VectorNest, lengths: Mapping[Var, float], lanes: int) -> float:
    """The time of the nest over these lengths of its axes."""
    counts = {axis: lengths[axis] for axis in (*nest.axes, *nest.inner)}
    if nest.lane:
        counts[nest.lane] = math.ceil(counts[nest.lane] / lanes)
    inner, outer = nest.cycles
    if nest.register_tiled and not nest.routine:
        # Rows that do not fill a register tile go in a pass for each power of two.
        full, left = divmod(rows := math.ceil(counts[nest.row]) if nest.row else 1, nest.rows)
        chains = rows / max(full + left.bit_count(), 1)
        chains *= min(nest.vectors, counts[nest.lane]) if nest.lane else 1
        inner = max(inner, cycles.LATENCY / max(chains, 1) / nest.terms)
    results = math.prod(counts[axis] for axis in nest.axes)
    starts = math.prod(counts[axis] for axis in nest.axes if axis is not nest.lane)
    starts /= nest.rows if nest.unrolled else 1
    steps = math.prod(counts[axis] for axis in nest.inner)
    return results * (outer + inner * steps) + starts * cycles.LOOP
