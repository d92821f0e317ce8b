"""Choose the layout of a weight from the nest that reads it.

    w[k, n] under a tile of 4 vectors of 16   ->   panels of 64 columns

A routine lays out each matrix itself, as bytes that only it reads.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tenfuse.backends.cpu.microkernels.microkernel import Routine
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record
from tenfuse.kernel.region import WeightView
from tenfuse.kernel.weights import Packing
from tenfuse.runtime.artifact import aligned_empty


@record(kw_only=True)
class RoutinePacking(Packing):
    """The first `batch` axes number the matrices, and those after `lane` are the depth."""

    routine: Routine
    batch: int

    @property
    def element(self) -> DType:
        return DType.UINT8

    @property
    def depth(self) -> int:
        return math.prod(self.lengths[self.lane + 1 :])

    @property
    def columns(self) -> int:
        return math.prod(self.lengths[self.batch : self.lane + 1])

    @property
    def matrix_bytes(self) -> int:
        return int(self.panel_offset(-(-self.columns // self.width)))

    def panel_offset(self, number: Any) -> Any:
        head = self.routine.head_bytes(self.depth)
        return head + number * self.routine.panel_bytes(self.depth, self.width)

    def pack(self, flat: Array) -> Array:
        matrices = self.plain(flat).reshape(-1, self.columns, self.depth)
        packed = aligned_empty((len(matrices), self.matrix_bytes), np.dtype(np.uint8))
        head, size = self.panel_offset(0), self.routine.panel_bytes(self.depth, self.width)
        for matrix, place in zip(matrices, packed, strict=True):
            self.routine.pack(matrix.T, self.width, place[:head], place[head:].reshape(-1, size))
        return packed.reshape(-1)


@record
class AsItIs(Packing):
    """A quantized matrix, which has one layout for all its readers."""

    @property
    def element(self) -> DType:
        return DType.UINT8

    def pack(self, flat: Array) -> Array:
        return flat


def packing_for(view: WeightView, nest: VectorNest, lanes: int) -> Packing:
    if nest.routine and nest.routine.format:
        return AsItIs(view.stage, view.dtype, 0, (), (), 0, 1)
    order = [*(axis for axis in nest.axes if axis is not nest.lane), *nest.inner]
    order.sort(key=lambda axis: not (nest.routine and axis in nest.row_axes))
    if nest.lane in nest.axes:
        order.insert(len(nest.axes) - 1, nest.lane)
    elif nest.lane:
        order.append(order.pop(order.index(nest.lane)))
    axes = tuple(axis for axis in order if axis in view.axes)
    runs = tuple(view.axes[axis] for axis in axes)
    plain = Packing(view.stage, view.dtype, view.offset, axes, runs, 0, 1)
    if nest.lane not in axes:
        return plain
    width = lanes * (nest.vectors if nest.register_tiled else 1)
    panels = replace(plain, lane=axes.index(nest.lane), width=width)
    if nest.routine:
        return RoutinePacking(
            **vars(panels), routine=nest.routine, batch=sum(x in nest.row_axes for x in axes)
        )
    return replace(panels, group=nest.terms)
