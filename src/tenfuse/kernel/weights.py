"""Lay out a constant factor in the order in which its contraction reads it.

    w[k, n], with n on the lanes   ->   packed[n // 64, k, n % 64], filled up with zeros

It is done by NumPy while compiling, so a weight is held only in packed form.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record
from tenfuse.expr import Index, Var, constant
from tenfuse.ir.stages import flatten
from tenfuse.ir.weights import strided
from tenfuse.kernel.region import Runs
from tenfuse.runtime.artifact import aligned_empty


@record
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

    def plain(self, flat: Array) -> Array:
        """The weight as it lies in its constant, with a dim for each of `axes`."""
        view = strided(flat, self.offset, [run for each in self.runs for run in each])
        return view.reshape(self.lengths)

    def pack(self, flat: Array) -> Array:
        plain = np.moveaxis(self.plain(flat), self.lane, -1)
        packed = aligned_empty(self.shape, self.element.numpy)
        if self.group > 1:
            plain = np.ascontiguousarray(np.swapaxes(plain, -1, -2)).view(np.int32).swapaxes(-1, -2)
        for number, panel in enumerate(np.moveaxis(packed, self.lane, 0)):
            part = plain[..., number * self.width :][..., : self.width]
            panel[..., : part.shape[-1]], panel[..., part.shape[-1] :] = part, 0
        return packed.reshape(-1)
