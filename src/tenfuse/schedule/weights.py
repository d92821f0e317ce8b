"""Lay out a constant factor in the order in which its contraction reads it.

w[k, n], with n on the lanes   ->   packed[n // 64, k, n % 64], filled up with zeros
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.expr import Index, Var, constant
from tenfuse.ir.stages import flatten
from tenfuse.ir.weights import strided
from tenfuse.runtime.artifact import aligned_empty
from tenfuse.schedule.balance import Matrix, Runs
from tenfuse.schedule.nests import Nest
from tenfuse.schedule.region import WeightView


@dataclass(frozen=True)
class Packing:
    """The weight of the group's stage number `stage`, as [*outer, panel, *inner, lane in panel].

    `lane` is the position in `axes` of the axis that is cut into panels of `width`. Each lane holds
    `group` neighbors along the last axis, and is then read as one int32.
    """

    stage: int
    dtype: DType
    offset: int
    axes: tuple[Var, ...]
    runs: tuple[Runs, ...]
    lane: int
    width: int
    group: int = 1
    balanced: Matrix | None = None  # as in `WeightView`

    @property
    def lengths(self) -> list[int]:
        return [math.prod(length for length, _ in runs) for runs in self.runs]

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.lengths
        shape[self.lane] = -(-shape[self.lane] // self.width)
        shape[-1] //= self.group
        return *shape, self.width

    @property
    def element(self) -> DType:
        return self.dtype if self.group == 1 else DType.INT32

    def address(self, at: Mapping[Any, Index]) -> Index:
        index = [at[axis] for axis in self.axes]
        index[self.lane], within = index[self.lane] // self.width, index[self.lane] % self.width
        index[-1] //= self.group
        return flatten((*index, within), tuple(map(constant, self.shape)))

    def pack(self, flat: Array) -> Array:
        view = strided(flat, self.offset, [run for each in self.runs for run in each])
        plain = np.moveaxis(view.reshape(self.lengths), self.lane, -1)
        packed = aligned_empty(self.shape, self.element.numpy)
        if self.group > 1:
            plain = np.ascontiguousarray(np.swapaxes(plain, -1, -2)).view(np.int32).swapaxes(-1, -2)
        for number, panel in enumerate(np.moveaxis(packed, self.lane, 0)):
            part = plain[..., number * self.width :][..., : self.width]
            panel[..., : part.shape[-1]], panel[..., part.shape[-1] :] = part, 0
        return packed.reshape(-1)


def packing_for(view: WeightView, nest: Nest, lanes: int) -> Packing:
    order = [*(axis for axis in nest.axes if axis is not nest.lane), *nest.inner]
    if nest.lane in nest.axes:
        order.insert(len(nest.axes) - 1, nest.lane)
    elif nest.lane:
        order.append(order.pop(order.index(nest.lane)))
    axes = tuple(axis for axis in order if axis in view.axes)
    runs = tuple(view.axes[axis] for axis in axes)
    plain = Packing(view.stage, view.dtype, view.offset, axes, runs, 0, 1, 1, view.balanced)
    if nest.lane not in axes:
        return plain
    width = lanes * (nest.vectors if nest.register_tiled else 1)
    return replace(plain, lane=axes.index(nest.lane), width=width, group=nest.group)
