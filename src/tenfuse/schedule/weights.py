"""Lay out a constant factor in the order in which its contraction reads it.

w[k, n], with n on the lanes   ->   packed[n // 64, k, n % 64], filled up with zeros
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from tenfuse.artifact import ALIGNMENT, aligned_empty
from tenfuse.dtypes import Array, DType
from tenfuse.expr import Index, Var, constant
from tenfuse.ir.stages import flatten
from tenfuse.ir.weights import strided
from tenfuse.schedule.nests import Nest
from tenfuse.schedule.region import WeightView

Runs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Packing:
    """The weight of the group's stage number `stage`, as [*outer, panel, *inner, lane in panel].

    `lane` is the position in `axes` of the axis that is cut into panels of `width`.
    """

    stage: int
    dtype: DType
    offset: int
    axes: tuple[Var, ...]
    runs: tuple[Runs, ...]
    lane: int
    width: int

    @property
    def lengths(self) -> list[int]:
        return [math.prod(length for length, _ in runs) for runs in self.runs]

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.lengths
        shape[self.lane] = -(-shape[self.lane] // self.width)
        return *shape, self.width

    def address(self, at: Mapping[Any, Index]) -> Index:
        index = [at[axis] for axis in self.axes]
        index[self.lane], within = index[self.lane] // self.width, index[self.lane] % self.width
        return flatten((*index, within), tuple(map(constant, self.shape)))

    def pack(self, flat: Array, into: Array) -> None:
        view = strided(flat, self.offset, [run for each in self.runs for run in each])
        plain = np.moveaxis(view.reshape(self.lengths), self.lane, -1)
        packed = into.reshape(self.shape)
        for number, panel in enumerate(np.moveaxis(packed, self.lane, 0)):
            part = plain[..., number * self.width :][..., : self.width]
            panel[..., : part.shape[-1]], panel[..., part.shape[-1] :] = part, 0


def lay_out(
    layouts: Mapping[str, tuple[str, Packing | None]], constants: Mapping[str, Array]
) -> dict[str, Array]:
    """Each weight from its constant. They share one allocation, which can then have huge pages."""
    sizes = [
        constants[name].itemsize * (math.prod(packing.shape) if packing else constants[name].size)
        for name, packing in layouts.values()
    ]
    starts = list(accumulate((size + -size % ALIGNMENT for size in sizes), initial=0))
    memory, weights = aligned_empty((starts[-1],), np.dtype(np.uint8)), {}
    for (weight, (name, packing)), start, size in zip(layouts.items(), starts, sizes, strict=False):
        weights[weight] = memory[start : start + size].view(constants[name].dtype)
        if packing:
            packing.pack(constants[name], weights[weight])
        else:
            weights[weight][:] = constants[name]
    return weights


def packing_for(view: WeightView, nest: Nest, lanes: int) -> Packing:
    order = [*(axis for axis in nest.axes if axis is not nest.lane), *nest.inner]
    if nest.lane in nest.axes:
        order.insert(len(nest.axes) - 1, nest.lane)
    elif nest.lane:
        order.append(order.pop(order.index(nest.lane)))
    axes = tuple(axis for axis in order if axis in view.axes)
    runs = tuple(view.axes[axis] for axis in axes)
    if nest.lane not in axes:
        return Packing(view.stage, view.dtype, view.offset, axes, runs, 0, 1)
    width = lanes * (nest.vectors if nest.register_tiled else 1)
    return Packing(view.stage, view.dtype, view.offset, axes, runs, axes.index(nest.lane), width)
