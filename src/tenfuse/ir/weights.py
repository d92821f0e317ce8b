"""Find the constant that a contraction multiplies by, which can be laid out anew when compiling."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Var, substitute
from tenfuse.expr.value import Load, unconverted
from tenfuse.ir.graph import Quantized
from tenfuse.ir.stages import Constants, Stage, Stages, extent


@record
class Weight:
    """`load` reads at `offset` plus a multiple of each axis, whose extent is a number."""

    load: Load
    offset: int
    strides: dict[Var, int]
    quantized: Quantized | None  # and then the constant does not hold these elements

    @property
    def size(self) -> int:
        return math.prod(extent(axis).value or 0 for axis in self.strides)

    def array(self, constants: Constants, axes: Sequence[Var]) -> Array:
        assert not self.quantized
        runs = [(extent(axis).value or 0, self.strides[axis]) for axis in axes]
        return strided(np.asarray(constants[self.load.buffer]), self.offset, runs)


def strided(flat: Array, offset: int, runs: Sequence[tuple[int, int]]) -> Array:
    """A view with an axis for each pair of a length and a stride."""
    lengths, strides = (
        [length for length, _ in runs],
        [stride * flat.itemsize for _, stride in runs],
    )
    return np.lib.stride_tricks.as_strided(flat[offset:], lengths, strides, writeable=False)


def weight_of(stage: Stage, program: Stages) -> Weight | None:
    for factor in reversed(stage.factors):
        load = unconverted(factor)
        if isinstance(load, Load) and (found := regular_read(load, stage, program)):
            return found
    return None


def regular_read(load: Load, stage: Stage, program: Stages) -> Weight | None:
    if load.buffer in program.constants:
        address = load.index[0]
        axes = [axis for axis in (*stage.axes, *stage.inner_axes) if axis in load.variables]
        steps = {axis: address.stride(axis) for axis in axes if extent(axis).value}
        strides = {a: x.value for a, x in steps.items() if x is not None and x.value is not None}
        offset = substitute(address, dict.fromkeys(axes, ZERO)).value
        regular = load.guard is ONE and len(strides) == len(axes)
        if regular and offset is not None and not set(axes).isdisjoint(stage.axes):
            return Weight(load, offset, strides, program.quantized.get(load.buffer))
    return None
